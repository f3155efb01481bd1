#include "passes/kernels/Workspace.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace berth {
namespace {

constexpr int64_t kibibyte = 1 << 10;
constexpr int64_t mebibyte = 1 << 20;
constexpr int64_t leastForCublas = 16 * kibibyte;

int64_t matrixBytes(Value operand) {
  return llvm::product_of(shapeOf(operand).take_back(2)) * elementBytes(operand.getType());
}

/// Room for a block of the weight and, for its gradient, a block of patches that is as deep.
int64_t cpuConvolutionBytes(Value weight, int64_t most) {
  ArrayRef<int64_t> shape = shapeOf(weight);
  int64_t channels = std::max(shape[0], shape[1]);
  int64_t depth = std::min<int64_t>(channels * shape[2] * shape[3], 576);
  return std::min(64 * kibibyte + depth * (channels + 64) * 4, most);
}

/// Patches, a row for each pixel of `features`: at least one row, and as many as fit in 16 MiB.
int64_t cudaConvolutionBytes(Value image, Value weight, Value features) {
  int64_t row = shapeOf(image).back() * matrixBytes(weight);
  int64_t pixels = llvm::product_of(shapeOf(features).drop_back());
  int64_t held = row * std::clamp<int64_t>(14 * mebibyte / row, 1, pixels);
  return held + std::max(leastForCublas, held / 6) + 2 * kibibyte;
}

/// A large block pays by sparing passes over `lhs`, which cost little while that is short.
int64_t cpuProductBytes(Value lhs, int64_t rhsBytes) {
  int64_t rows = shapeOf(lhs).take_back(2).front();
  return std::clamp(2 * (matrixBytes(lhs) + rhsBytes), 64 * kibibyte,
                    (rows < 256 ? 384 : 640) * kibibyte);
}

/// A tile of the weight, for half of the result's columns or as many as fit in 32 MiB, in eights.
int64_t cudaQuantizedBytes(graph::QuantizedGemmOp op) {
  constexpr int64_t unit = 8;
  int64_t depth = llvm::divideCeilSigned(shapeOf(op.getLhs()).back(), unit) * unit;
  int64_t unitBytes = unit * depth * elementBytes(op.getLhs().getType());
  int64_t half = llvm::divideCeilSigned(op.getType().getShape().back(), 2 * unit);
  int64_t held = unitBytes * std::clamp<int64_t>(32 * mebibyte / unitBytes, 1, half);
  return held + std::max(leastForCublas, held / 6) + 2 * kibibyte;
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

/// cuBLAS takes up to the 4 MiB that NVIDIA recommends before sm_90, and up to the 32 MiB
/// for later GPUs where that is small beside its result. Attention also holds blocks of scores:
/// at least a row of them, and two in backward.
int64_t cudaBytes(Operation *routine) {
  auto attending = [](auto op, int64_t copies) {
    // Scores are f32, and for bf16 tensors have a rounded copy.
    int64_t row = copies * shapeOf(op.getKey())[2] * (isBf16(op.getKey()) ? 6 : 4);
    int64_t scores = row * llvm::product_of(shapeOf(op.getQuery()).drop_back());
    int64_t held = std::max(row, std::min(scores, 14 * mebibyte));
    return held + std::max(leastForCublas, held / 6) + 2 * kibibyte;
  };
  return TypeSwitch<Operation *, int64_t>(routine)
      .Case([&](graph::GemmOp op) {
        int64_t most = std::clamp(bytesOf(op.getResult()) / 4, 4 * mebibyte, 32 * mebibyte);
        return std::clamp(bytesOf(op.getLhs()) + bytesOf(op.getRhs()), leastForCublas, most);
      })
      .Case([](graph::QuantizedGemmOp op) { return cudaQuantizedBytes(op); })
      .Case([&](graph::AttentionForwardOp op) { return attending(op, 1); })
      .Case([&](graph::AttentionBackwardOp op) { return attending(op, 2); })
      .Case([](graph::ConvolutionForwardOp op) {
        return cudaConvolutionBytes(op.getInput(), op.getWeight(), op);
      })
      .Case([](graph::ConvolutionInputGradientOp op) {
        return cudaConvolutionBytes(op, op.getWeight(), op.getDOut());
      })
      .Case([](graph::ConvolutionWeightGradientOp op) {
        return cudaConvolutionBytes(op.getInput(), op, op.getDOut());
      })
      .Default(int64_t{0});
}

} // namespace

int64_t workspaceBytes(graph::Routine routine, const Target &target) {
  auto aligned = [&](int64_t bytes) {
    return llvm::divideCeilSigned(bytes, target.alignment()) * target.alignment();
  };
  if (target.kind == TargetKind::Cuda)
    return aligned(cudaBytes(routine));
  return target.threads * aligned(cpuBytesPerThread(routine));
}

} // namespace berth
