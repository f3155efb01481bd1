// cuDNN, as the routines see it: it takes a graph, or declines, and they then use their own
// kernels.

#pragma once

#include "runtime/abi/AttentionBand.h"
#include "runtime/abi/Status.h"

#include <array>
#include <compare>
#include <cstdint>
#include <memory>

namespace berth::cuda {

/// All that cuDNN's choice of an engine depends on.
struct CudnnGraph {
  enum class Kind : uint8_t {
    Attention,
    AttentionBackward,
    Convolution,
    ConvolutionInputGradient,
    ConvolutionWeightGradient,
  };
  enum Port : uint8_t {
    Query,
    Key,
    Value,
    Bias,
    Kept, ///< 1 for each weight that dropout keeps, and 0 for the others.
    Out,
    LogSumExp,
    DOut,
    DQuery,
    DKey,
    DValue,
    Image,
    Weight,
    Features,
    PortCount,
  };
  using Addresses = std::array<void *, PortCount>;

  /// With its axes in cuDNN's order. One that is absent has no elements.
  struct Tensor {
    berth_dtype dtype = BERTH_F32;
    std::array<int64_t, 4> sizes = {};
    std::array<int64_t, 4> strides = {};

    auto operator<=>(const Tensor &) const = default;
  };

  Kind kind;
  size_t workspaceBytes = 0;
  std::array<Tensor, PortCount> tensors = {};
  float scale = 1;
  float gain = 1; ///< Of the weights that are kept.
  runtime::AttentionBand band = {};
  std::array<int64_t, 2> stride = {}, before = {}, after = {}, dilation = {};
  bool allowsTf32 = false;

  auto operator<=>(const CudnnGraph &) const = default;
};

class Cudnn {
public:
  virtual ~Cudnn() = default;

  /// Whether an engine is deterministic and fits the workspace. The first question about a graph
  /// may compile a kernel.
  virtual bool accepts(const CudnnGraph &graph) = 0;
  /// Whether that question has been asked.
  virtual bool knows(const CudnnGraph &graph) const = 0;
  /// For a graph that it accepts. False if it declines after all, as it then will from now on.
  virtual bool execute(const CudnnGraph &graph, const CudnnGraph::Addresses &addresses,
                       void *workspace, void *stream) = 0;
};

/// Gives null in a program that was built without it.
runtime::Status openCudnn(std::unique_ptr<Cudnn> &outLibrary);

} // namespace berth::cuda
