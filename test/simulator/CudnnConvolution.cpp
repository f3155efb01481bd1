// cuDNN's convolution and its gradients. As by default on a GPU, f32 factors are rounded to TF32
// unless tensor cores were deselected.

#include "test/simulator/CudnnEngines.h"
#include "test/simulator/Products.h"

namespace berth::simulator {
namespace {

enum Port : uint8_t { Image, Weight, Features };

} // namespace

const char *objectionToConvolution(const Graph &graph) {
  for (const auto &tensor : graph.tensors) {
    const auto &dim = tensor->dim;
    if (tensor->stride !=
        std::vector<int64_t>{dim[1] * dim[2] * dim[3], 1, dim[1] * dim[3], dim[1]})
      return "only dense tensors with their channels last are simulated";
    if (tensor->data_type != graph.io_data_type)
      return "the tensors differ in type";
  }
  const auto &[x, w, y] = std::array{graph.tensors[Image]->dim, graph.tensors[Weight]->dim,
                                     graph.tensors[Features]->dim};
  bool agree = x[1] % w[1] == 0 && w[0] % (x[1] / w[1]) == 0 && y[0] == x[0] && y[1] == w[0];
  for (size_t axis : {0, 1}) {
    const auto &window = graph.window;
    int64_t spare = x[axis + 2] + window.pre_padding[axis] + window.post_padding[axis] -
                    (w[axis + 2] - 1) * window.dilation[axis] - 1;
    agree &= window.pre_padding[axis] >= 0 && window.post_padding[axis] >= 0 && spare >= 0 &&
             y[axis + 2] == spare / window.stride[axis] + 1;
  }
  return agree ? nullptr : "the sizes of the tensors do not agree";
}

void convolve(const Graph &graph, const std::vector<Operand> &operands) {
  const auto &[x, w, y] = std::array{operands[Image].layout.dim, operands[Weight].layout.dim,
                                     operands[Features].layout.dim};
  bool rounds = !graph.unwanted.contains(cudnn_frontend::NumericalNote_t::TENSOR_CORE);
  Totals totals(operands[graph.convolved]);
  auto addProduct = [&](const std::array<Operand::Place, 3> &places) {
    double product = 1;
    for (size_t port : {(graph.convolved + 1) % 3, (graph.convolved + 2) % 3}) {
      float factor = operands[port].at(places[port]);
      product *= rounds ? roundToTf32(factor) : factor;
    }
    totals[places[graph.convolved]] += product;
  };
  auto along = [&](size_t axis, int64_t position, int64_t tap) {
    return position * graph.window.stride[axis] - graph.window.pre_padding[axis] +
           tap * graph.window.dilation[axis];
  };
  int64_t groupFilters = w[0] / (x[1] / w[1]);
  for (int64_t pixel = 0; pixel < y[0] * y[2] * y[3]; ++pixel)
    for (int64_t tap = 0; tap < w[2] * w[3]; ++tap) {
      int64_t n = pixel / y[3] / y[2], i = pixel / y[3] % y[2], j = pixel % y[3];
      int64_t row = along(0, i, tap / w[3]), column = along(1, j, tap % w[3]);
      if (row < 0 || row >= x[2] || column < 0 || column >= x[3])
        continue;
      for (int64_t k = 0; k < w[0]; ++k)
        for (int64_t c = 0; c < w[1]; ++c)
          addProduct({{{n, k / groupFilters * w[1] + c, row, column},
                       {k, c, tap / w[3], tap % w[3]},
                       {n, k, i, j}}});
    }
  totals.store();
}

} // namespace berth::simulator
