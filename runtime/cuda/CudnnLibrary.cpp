// cuDNN itself, for programs that were built with it (BERTH_CUDNN): a handle, and each graph's
// plan.
//
// The frontend is a large set of headers, so this is the one file that reads them.

#include "runtime/cuda/Cudnn.h"

#ifndef BERTH_CUDNN

berth::runtime::Status berth::cuda::openCudnn(std::unique_ptr<Cudnn> &) { return {}; }

#else

#include "runtime/cuda/CudnnFrontend.h"

#include <map>
#include <unordered_map>

namespace berth::cuda {
namespace {

class Library final : public Cudnn {
public:
  explicit Library(cudnnHandle_t handle) : handle(handle) {}
  Library(const Library &) = delete;
  Library &operator=(const Library &) = delete;
  ~Library() override {
    plans.clear();
    cudnnDestroy(handle);
  }

  bool accepts(const CudnnGraph &graph) override {
    auto [place, isNew] = plans.try_emplace(graph);
    if (isNew && isTrusted(graph))
      place->second = planFor(graph);
    return place->second != nullptr;
  }

  bool knows(const CudnnGraph &graph) const override { return plans.contains(graph); }

  bool execute(const CudnnGraph &graph, const CudnnGraph::Addresses &addresses, void *workspace,
               void *stream) override {
    std::unique_ptr<Plan> &plan = plans[graph];
    for (int port = 0; port < CudnnGraph::PortCount; ++port)
      if (addresses[port])
        plan->addresses[FrontendGraph::identifierOf(port)] = addresses[port];
    if (cudnnSetStream(handle, static_cast<cudaStream_t>(stream)) != CUDNN_STATUS_SUCCESS ||
        !plan->built.graph.execute(handle, plan->addresses, workspace).is_good())
      declined.push_back(std::move(plan));
    return plan != nullptr;
  }

private:
  struct Plan {
    /// A call whose sizes vary is first executed in a step, which may not allocate.
    explicit Plan(const CudnnGraph &graph) : built(graph) {
      for (int port = 0; port < CudnnGraph::PortCount; ++port)
        if (graph.tensors[port].sizes[0] != 0)
          addresses[FrontendGraph::identifierOf(port)] = nullptr;
    }

    FrontendGraph built;
    std::unordered_map<int64_t, void *> addresses;
  };

  /// Up to cuDNN 9.15, the frontend makes up for a ragged tile of keys by a copy from the host,
  /// which a CUDA graph would repeat from memory that is long gone.
  static bool isTrusted(const CudnnGraph &graph) {
    return cudnnGetVersion() > 91500 || graph.tensors[CudnnGraph::Key].sizes[2] % 128 == 0;
  }

  std::unique_ptr<Plan> planFor(const CudnnGraph &graph) const try {
    auto plan = std::make_unique<Plan>(graph);
    return plan->built.build(handle).is_good() && plan->built.fits() ? std::move(plan) : nullptr;
  } catch (const std::exception &) {
    return nullptr;
  }

  cudnnHandle_t handle;
  std::map<CudnnGraph, std::unique_ptr<Plan>> plans;
  /// An earlier capture may still hold their kernels.
  std::vector<std::unique_ptr<Plan>> declined;
};

} // namespace

runtime::Status openCudnn(std::unique_ptr<Cudnn> &outLibrary) {
  cudnnHandle_t handle = nullptr;
  if (cudnnStatus_t error = cudnnCreate(&handle))
    return runtime::Status::error(error == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED
                                      ? BERTH_OUT_OF_MEMORY
                                      : BERTH_DEVICE_ERROR,
                                  "cudnnCreate failed: %s", cudnnGetErrorString(error));
  outLibrary = std::make_unique<Library>(handle);
  return {};
}

} // namespace berth::cuda

#endif
