// Convolutions on cuDNN.
//
// An algorithm is chosen once for each shape, when its graph is first captured. The choice follows
// cuDNN's heuristics and never a timing, so it is the same in every run. cuDNN wants a filter's
// channels last, as an image's are, so weights pass through the start of the workspace.

#include "runtime/cuda/Cudnn.h"

#ifndef BERTH_CUDNN

namespace berth::cuda {

runtime::Status createConvolvingDevice(const runtime::DeviceOptions &options,
                                       std::unique_ptr<runtime::Device> &outDevice) {
  return createDevice(options, outDevice);
}

bool CudnnConvolution::tryRun(Device &, bool, Workspace) const { return false; }

} // namespace berth::cuda

#else

#include "runtime/cuda/Errors.h"
#include "runtime/cuda/Gemm.h"
#include "runtime/cuda/Strided.h"

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <climits>

namespace berth::cuda {

using runtime::Status;
using Result = CudnnConvolution::Result;

namespace {

Status statusOfCudnn(cudnnStatus_t error, const char *function) {
  if (error == CUDNN_STATUS_SUCCESS)
    return {};
  return Status::error(error == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED
                           ? BERTH_OUT_OF_MEMORY
                           : BERTH_DEVICE_ERROR,
                       "%s failed: %s", function, cudnnGetErrorString(error));
}

#define BERTH_TRY_CUDNN(function, ...) BERTH_TRY(statusOfCudnn(function(__VA_ARGS__), #function))

bool isUnsupported(cudnnStatus_t status) {
  return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
}

/// cuDNN pads both ends alike, counts in 32 bits, and takes its tensors to be aligned.
bool isExpressible(const CudnnConvolution &problem) {
  const runtime::Window &window = problem.window;
  for (int axis : {0, 1}) {
    int64_t span = (window.size[axis] - 1) * window.dilation[axis] + 1;
    int64_t padded = problem.image.sizes[axis + 1] + 2 * window.before[axis];
    if (window.before[axis] < 0 || padded < span ||
        std::max({padded, window.stride[axis], window.dilation[axis]}) > INT_MAX ||
        problem.features.sizes[axis + 1] != (padded - span) / window.stride[axis] + 1)
      return false;
  }
  for (const CudnnConvolution::Tensor &x : {problem.image, problem.weight, problem.features})
    if (x.sizes[0] * x.sizes[1] * x.sizes[2] * x.sizes[3] > INT_MAX)
      return false;
  return startsPack(problem.image.data) && startsPack(problem.features.data);
}

/// The descriptors of one shape, and the algorithm for it.
class Choice {
public:
  Choice() = default;
  Choice(const Choice &) = delete;
  Choice &operator=(const Choice &) = delete;
  ~Choice() {
    for (cudnnTensorDescriptor_t tensor : {image, features})
      if (tensor)
        cudnnDestroyTensorDescriptor(tensor);
    if (filter)
      cudnnDestroyFilterDescriptor(filter);
    if (operation)
      cudnnDestroyConvolutionDescriptor(operation);
  }

  Status describe(const CudnnConvolution &problem, bool allowsTf32) {
    auto narrow = [](int64_t value) { return static_cast<int>(value); };
    auto describeTensor = [&](cudnnTensorDescriptor_t &tensor, const int64_t *sizes) {
      BERTH_TRY_CUDNN(cudnnCreateTensorDescriptor, &tensor);
      BERTH_TRY_CUDNN(cudnnSetTensor4dDescriptor, tensor, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT,
                      narrow(sizes[0]), narrow(sizes[3]), narrow(sizes[1]), narrow(sizes[2]));
      return Status();
    };
    BERTH_TRY(describeTensor(image, problem.image.sizes));
    BERTH_TRY(describeTensor(features, problem.features.sizes));
    const int64_t *sizes = problem.weight.sizes;
    BERTH_TRY_CUDNN(cudnnCreateFilterDescriptor, &filter);
    BERTH_TRY_CUDNN(cudnnSetFilter4dDescriptor, filter, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC,
                    narrow(sizes[0]), narrow(sizes[1]), narrow(sizes[2]), narrow(sizes[3]));
    const runtime::Window &window = problem.window;
    BERTH_TRY_CUDNN(cudnnCreateConvolutionDescriptor, &operation);
    BERTH_TRY_CUDNN(cudnnSetConvolution2dDescriptor, operation, narrow(window.before[0]),
                    narrow(window.before[1]), narrow(window.stride[0]), narrow(window.stride[1]),
                    narrow(window.dilation[0]), narrow(window.dilation[1]), CUDNN_CROSS_CORRELATION,
                    CUDNN_DATA_FLOAT);
    BERTH_TRY_CUDNN(cudnnSetConvolutionGroupCount, operation,
                    narrow(problem.image.sizes[3] / sizes[1]));
    // cuDNN's default is TF32.
    BERTH_TRY_CUDNN(cudnnSetConvolutionMathType, operation,
                    allowsTf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH);
    return {};
  }

  Status choose(cudnnHandle_t handle, Result result, size_t room) {
    auto best = [&]<typename Ranked>(auto rank, auto measure, auto... descriptors) {
      std::array<Ranked, 16> ranked = {};
      int count = 0;
      cudnnStatus_t status =
          rank(handle, descriptors..., static_cast<int>(ranked.size()), &count, ranked.data());
      if (status != CUDNN_STATUS_SUCCESS)
        return isUnsupported(status) ? Status() : statusOfCudnn(status, "cuDNN's heuristic");
      for (const Ranked &candidate : std::span(ranked).first(count)) {
        // The ranking covers other kinds of arithmetic than ours, so ask what ours would need.
        size_t bytes = 0;
        if (candidate.status == CUDNN_STATUS_SUCCESS &&
            candidate.determinism == CUDNN_DETERMINISTIC &&
            measure(handle, descriptors..., candidate.algo, &bytes) == CUDNN_STATUS_SUCCESS &&
            bytes <= room) {
          algorithm = candidate.algo;
          break;
        }
      }
      return Status();
    };
    if (result == Result::Features)
      return best.operator()<cudnnConvolutionFwdAlgoPerf_t>(cudnnGetConvolutionForwardAlgorithm_v7,
                                                            cudnnGetConvolutionForwardWorkspaceSize,
                                                            image, filter, operation, features);
    if (result == Result::Image)
      return best.operator()<cudnnConvolutionBwdDataAlgoPerf_t>(
          cudnnGetConvolutionBackwardDataAlgorithm_v7, cudnnGetConvolutionBackwardDataWorkspaceSize,
          filter, features, operation, image);
    return best.operator()<cudnnConvolutionBwdFilterAlgoPerf_t>(
        cudnnGetConvolutionBackwardFilterAlgorithm_v7,
        cudnnGetConvolutionBackwardFilterWorkspaceSize, image, features, operation, filter);
  }

  cudnnStatus_t run(cudnnHandle_t handle, const CudnnConvolution &problem, float *weight,
                    float beta, Workspace room) const {
    float alpha = 1;
    float *x = problem.image.data;
    float *y = problem.features.data;
    if (problem.result == Result::Features)
      return cudnnConvolutionForward(handle, &alpha, image, x, filter, weight, operation,
                                     static_cast<cudnnConvolutionFwdAlgo_t>(*algorithm), room.data,
                                     room.bytes, &beta, features, y);
    if (problem.result == Result::Image)
      return cudnnConvolutionBackwardData(handle, &alpha, filter, weight, features, y, operation,
                                          static_cast<cudnnConvolutionBwdDataAlgo_t>(*algorithm),
                                          room.data, room.bytes, &beta, image, x);
    return cudnnConvolutionBackwardFilter(handle, &alpha, image, x, features, y, operation,
                                          static_cast<cudnnConvolutionBwdFilterAlgo_t>(*algorithm),
                                          room.data, room.bytes, &beta, filter, weight);
  }

  std::optional<int> algorithm;

private:
  cudnnTensorDescriptor_t image = nullptr;
  cudnnTensorDescriptor_t features = nullptr;
  cudnnFilterDescriptor_t filter = nullptr;
  cudnnConvolutionDescriptor_t operation = nullptr;
};

struct Cudnn final : Device::Library {
  ~Cudnn() override {
    if (handle)
      cudnnDestroy(handle);
  }

  Choice &choiceFor(Device &device, const CudnnConvolution &problem, size_t room) {
    const runtime::Window &window = problem.window;
    const int64_t *image = problem.image.sizes;
    const int64_t *weight = problem.weight.sizes;
    auto [place, fresh] = choices.try_emplace(
        {static_cast<int64_t>(problem.result), static_cast<int64_t>(room), image[0], image[1],
         image[2], image[3], weight[0], weight[1], weight[2], weight[3], window.stride[0],
         window.stride[1], window.before[0], window.before[1], window.dilation[0],
         window.dilation[1], int64_t{device.allowsTf32()}});
    Choice &choice = place->second;
    if (fresh)
      device.fail(choice.describe(problem, device.allowsTf32()));
    if (fresh && !device.failed())
      device.fail(choice.choose(handle, problem.result, room));
    return choice;
  }

  cudnnHandle_t handle = nullptr;
  std::map<std::array<int64_t, 17>, Choice> choices;
};

} // namespace

Status createConvolvingDevice(const runtime::DeviceOptions &options,
                              std::unique_ptr<runtime::Device> &outDevice) {
  std::unique_ptr<runtime::Device> device;
  BERTH_TRY(createDevice(options, device));
  auto cudnn = std::make_unique<Cudnn>();
  BERTH_TRY(withFreeMemory(statusOfCudnn(cudnnCreate(&cudnn->handle), "cudnnCreate")));
  static_cast<Device &>(*device).convolutions = std::move(cudnn);
  outDevice = std::move(device);
  return {};
}

bool CudnnConvolution::tryRun(Device &device, bool adds, Workspace workspace) const {
  auto *cudnn = static_cast<Cudnn *>(device.convolutions.get());
  int64_t filters = weight.sizes[0];
  int64_t channels = weight.sizes[1];
  int64_t taps = weight.sizes[2] * weight.sizes[3];
  size_t weightBytes = (filters * channels * taps * sizeof(float) + blasAlignment - 1) /
                       blasAlignment * blasAlignment;
  if (!cudnn || device.failed() || !isExpressible(*this) || weightBytes >= workspace.bytes)
    return false;
  Workspace room = {static_cast<char *>(workspace.data) + weightBytes,
                    workspace.bytes - weightBytes};
  Choice &choice = cudnn->choiceFor(device, *this, room.bytes);
  if (!choice.algorithm)
    return false;

  // Each copy goes in the order of its destination.
  auto *permuted = static_cast<float *>(workspace.data);
  auto transpose = [&](const float *from, float *to, int64_t rows, int64_t columns) {
    copyView<float>(device, {from, 3, {filters, rows, columns}, {rows * columns, 1, rows}},
                    {to, 3, {filters, rows, columns}, {rows * columns, columns, 1}});
  };
  if (result != Result::Weight || adds)
    transpose(weight.data, permuted, taps, channels);
  device.fail(statusOfCudnn(cudnnSetStream(cudnn->handle, device.stream()), "cudnnSetStream"));
  if (device.failed())
    return false;
  cudnnStatus_t status = choice.run(cudnn->handle, *this, permuted, adds ? 1.0F : 0.0F, room);
  if (isUnsupported(status)) { // A heuristic is no promise.
    choice.algorithm.reset();
    return false;
  }
  device.fail(statusOfCudnn(status, "cuDNN's convolution"));
  if (result == Result::Weight)
    transpose(permuted, weight.data, channels, taps);
  return true;
}

} // namespace berth::cuda

#endif
