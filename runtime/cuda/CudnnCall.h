// CudnnCall: gathers a graph and its addresses from views, and runs it on a device.

#pragma once

#include "runtime/abi/Halves.h"
#include "runtime/abi/cuda/Device.h"
#include "runtime/cuda/Cudnn.h"

#include <climits>

namespace berth::cuda {

class CudnnCall {
public:
  CudnnCall(Device &device, CudnnGraph::Kind kind) : graph{kind}, device(device) {}

  /// `order` has the view's axis for each of cuDNN's. Only a bias may repeat its elements.
  template <typename T>
  void set(CudnnGraph::Port port, const View<T> &view, std::array<int, 4> order = {0, 1, 2, 3}) {
    CudnnGraph::Tensor &tensor = graph.tensors[port];
    tensor.dtype = std::is_same_v<const T, const Bf16>  ? BERTH_BF16
                   : std::is_same_v<const T, const F16> ? BERTH_F16
                                                        : BERTH_F32;
    int64_t span = 1;
    for (int axis = 0; axis < 4; ++axis) {
      tensor.sizes[axis] = view.sizes[order[axis]];
      tensor.strides[axis] = view.strides[order[axis]];
      span += (view.sizes[axis] - 1) * view.strides[axis];
      isExpressible &= view.strides[axis] > 0 || port == CudnnGraph::Bias;
    }
    // cuDNN counts in 32 bits, and takes its tensors to be aligned.
    isExpressible &= span <= INT_MAX && reinterpret_cast<uintptr_t>(view.data) % 16 == 0;
    addresses[port] = const_cast<std::remove_const_t<T> *>(view.data);
  }

  bool isAccepted(Workspace room) {
    workspace = room.data;
    graph.workspaceBytes = room.bytes;
    if (!device.cudnn || device.failed() || !isExpressible)
      return false;
    return (!device.mayHaveNewSizes() || device.cudnn->knows(graph)) &&
           device.cudnn->accepts(graph);
  }

  /// Once it is accepted. If this is false, the results may hold anything.
  bool run() {
    return !device.starts() || device.cudnn->execute(graph, addresses, workspace, device.stream());
  }

  CudnnGraph graph;

private:
  Device &device;
  CudnnGraph::Addresses addresses = {};
  void *workspace = nullptr;
  bool isExpressible = true;
};

extern const runtime::Backend backendWithCudnn;
/// The factory of a program whose routines may use cuDNN.
runtime::Status createDeviceWithCudnn(const runtime::DeviceOptions &options,
                                      std::unique_ptr<runtime::Device> &outDevice);

} // namespace berth::cuda
