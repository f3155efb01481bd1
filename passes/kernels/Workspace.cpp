#include "passes/kernels/Workspace.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace berth::kernels {
namespace {

constexpr int64_t kibibyte = 1 << 10;

int64_t matrixBytes(Value operand) {
  return llvm::product_of(shapeOf(operand).take_back(2)) * elementBytes(operand.getType());
}

/// Room for a block of the weight and, for its gradient, a block of patches that is as deep.
int64_t cpuConvolutionBytes(Value weight, int64_t maximum) {
  ArrayRef<int64_t> shape = shapeOf(weight);
  int64_t channels = std::max(shape[0], shape[1]);
  int64_t depth = std::min<int64_t>(channels * shape[2] * shape[3], 576);
  return std::min(64 * kibibyte + depth * (channels + 64) * 4, maximum);
}

/// A large block pays by sparing passes over `lhs`, which cost little while that is short.
int64_t cpuProductBytes(Value lhs, int64_t rhsBytes) {
  int64_t rows = shapeOf(lhs).take_back(2).front();
  return std::clamp(2 * (matrixBytes(lhs) + rhsBytes), 64 * kibibyte,
                    (rows < 256 ? 384 : 640) * kibibyte);
}

/// Room for packed blocks of the operands, which should stay in a core's second-level cache.
int64_t cpuBytesPerThread(Operation *routine) {
  return TypeSwitch<Operation *, int64_t>(routine)
      .Case([](graph::GemmOp op) { return cpuProductBytes(op.getLhs(), matrixBytes(op.getRhs())); })
      .Case([](graph::QuantizedGemmOp op) {
        int64_t weight = shapeOf(op.getLhs()).back() * op.getType().getShape().back() *
                         elementBytes(op.getLhs().getType());
        return cpuProductBytes(op.getLhs(), weight);
      })
      .Case<graph::AttentionForwardOp, graph::AttentionBackwardOp>([](auto op) {
        return (64 + shapeOf(op.getKey()).back() + shapeOf(op.getValue()).back()) * kibibyte;
      })
      .Case<graph::ConvolutionForwardOp, graph::ConvolutionInputGradientOp>(
          [](auto op) { return cpuConvolutionBytes(op.getWeight(), 432 * kibibyte); })
      .Case([](graph::ConvolutionWeightGradientOp op) {
        return cpuConvolutionBytes(op, 640 * kibibyte);
      })
      .Default(int64_t{0});
}

} // namespace

Provision provisionFor(graph::Routine routine, const Target &target) {
  auto aligned = [&](int64_t bytes) {
    return llvm::divideCeilSigned(bytes, target.alignment()) * target.alignment();
  };
  if (target.kind == TargetKind::Cpu)
    return {target.threads * aligned(cpuBytesPerThread(routine))};
  Provision provision = provisionOnGpu(routine, target);
  provision.workspaceBytes = aligned(provision.workspaceBytes);
  return provision;
}

} // namespace berth::kernels
