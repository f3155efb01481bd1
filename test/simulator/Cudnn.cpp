// cuDNN's handle, and the life of a graph. A caller falls back without a word when cuDNN declines,
// so a misuse also breaks the machine down.

#include "test/simulator/CudnnEngines.h"
#include "test/simulator/Machine.h"

struct cudnnContext { // NOLINT(readability-identifier-naming): NVIDIA's name.
  cudaStream_t stream = nullptr;
};

using namespace berth::simulator;

size_t cudnnGetVersion() { return machine().cudnnVersion; }

const char *cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_SUCCESS ? "success" : "a cuDNN handle is created during a capture";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  if (refuseDuringCapture(cudnnGetErrorString(CUDNN_STATUS_NOT_INITIALIZED)))
    return CUDNN_STATUS_NOT_INITIALIZED;
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

namespace cudnn_frontend::graph {
namespace {

error_t misuse(const char *reason) {
  breakDown({cudaErrorInvalidValue, reason});
  return {reason};
}

const char *objectionToAddress(const Operand &operand, const char *workspace, size_t bytes) {
  const Numbers &dim = operand.layout.dim;
  const auto *begin = static_cast<const char *>(operand.data);
  size_t size = (operand.offsetOf({dim[0] - 1, dim[1] - 1, dim[2] - 1, dim[3] - 1}) + 1) *
                (operand.isBf16() || operand.isF16() ? 2 : 4);
  if (reinterpret_cast<uintptr_t>(begin) % 16 != 0 || !isDeviceRange(begin, size))
    return "a tensor is misaligned, or reaches outside device memory";
  return begin < workspace + bytes && workspace < begin + size ? "a tensor overlaps the workspace"
                                                               : nullptr;
}

} // namespace

error_t Graph::validate() {
  if (compute_data_type != DataType_t::FLOAT || intermediate_data_type != DataType_t::FLOAT)
    return misuse("sums must be in f32");
  for (const Tensor &tensor : tensors)
    if (tensor->dim.size() != 4 || tensor->stride.size() != 4 || tensor->uid == 0)
      return misuse("a tensor lacks its sizes, strides or identifier");
  const char *reason = attends() ? objectionToAttention(*this) : objectionToConvolution(*this);
  return reason ? misuse(reason) : error_t();
}

/// As in the real frontend, the bound does not cover what attention's node takes for itself.
error_t Graph::check_support() {
  for (auto note : {NumericalNote_t::NONDETERMINISTIC, NumericalNote_t::DOWN_CONVERT_INPUTS,
                    NumericalNote_t::REDUCED_PRECISION_REDUCTION})
    if (!unwanted.contains(note))
      return misuse("the first engine is not deterministic, or loses precision");
  int64_t bytes = 0;
  get_workspace_size(bytes);
  return {machine().hasAlgorithms && (attends() || bytes <= maxWorkspace) ? "" : "no engine fits"};
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): as NVIDIA declares it.
error_t Graph::build_plans() {
  return {refuseDuringCapture("cuDNN loads a kernel during a capture") ? "the capture is spoiled"
                                                                       : ""};
}

error_t Graph::get_workspace_size(int64_t &bytes) const {
  bytes = attends() ? attentionWorkspace(*this) : 1024;
  return {};
}

error_t Graph::execute(cudnnHandle_t handle, std::unordered_map<int64_t, void *> &addresses,
                       void *workspace) const {
  Bookkeeping own;
  int64_t bytes = 0;
  get_workspace_size(bytes);
  if (!isWorkspace(workspace, bytes))
    return misuse("the workspace is misaligned, or smaller than the engine needs");
  std::vector<Tensor> all = tensors;
  for (const Tensor &mask : {attention.bias, attention.kept})
    if (mask)
      all.push_back(mask);
  std::vector<Operand> operands;
  for (const Tensor &tensor : all) {
    operands.push_back(
        {*tensor, addresses.contains(tensor->uid) ? addresses[tensor->uid] : nullptr});
    if (const char *reason =
            objectionToAddress(operands.back(), static_cast<char *>(workspace), bytes))
      return misuse(reason);
  }
  if (!machine().keepsPromises)
    return {"the engine does not work after all"};
  ++machine().cudnnCalls;
  cudaError_t error = enqueue(handle->stream, [=, *this] {
    std::memset(workspace, poison, bytes);
    (attends() ? attend : berth::simulator::convolve)(*this, operands);
    return Outcome();
  });
  return {error ? cudaGetErrorString(error) : ""};
}

} // namespace cudnn_frontend::graph
