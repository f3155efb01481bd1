// How messages spell the roles and types of tensors.

#include "runtime/files/TensorInfo.h"

namespace berth::runtime {

const char *roleName(berth_role role) {
  switch (role) {
  case BERTH_ROLE_FROZEN:
    return "frozen parameter";
  case BERTH_ROLE_TRAINABLE:
    return "trainable parameter";
  case BERTH_ROLE_BUFFER:
    return "buffer";
  case BERTH_ROLE_CONSTANT:
    return "constant";
  case BERTH_ROLE_OPTIMIZER:
    return "optimizer state";
  case BERTH_ROLE_HYPERPARAMETER:
    return "hyperparameter";
  case BERTH_ROLE_INPUT:
    return "input";
  case BERTH_ROLE_OUTPUT:
    return "output";
  case BERTH_ROLE_GRADIENT:
    return "gradient";
  case BERTH_ROLE_ACCUMULATOR:
    return "accumulator";
  case BERTH_ROLE_SAVED:
    return "saved block";
  }
  return "tensor";
}

std::string shapeText(std::span<const int64_t> shape) {
  std::string text = "[";
  for (int64_t size : shape) {
    if (text.size() > 1)
      text += ", ";
    text += std::to_string(size);
  }
  return text + "]";
}

std::string typeText(std::string_view dtype, std::span<const int64_t> shape) {
  return std::string(dtype) + shapeText(shape);
}

std::string typeText(const berth_tensor_info &tensor) {
  std::string axes;
  for (size_t axis = 0; axis < tensor.rank; ++axis) {
    axes += axis ? ", " : "";
    axes +=
        tensor.axes && tensor.axes[axis] ? tensor.axes[axis] : std::to_string(tensor.shape[axis]);
  }
  return dtypeName(tensor.dtype) + ("[" + axes + "]");
}

} // namespace berth::runtime
