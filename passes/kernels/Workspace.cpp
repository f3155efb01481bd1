#include "passes/kernels/Workspace.h"

using namespace mlir;

namespace berth::kernels {
namespace {

constexpr int64_t kibibyte = 1 << 10;

int64_t matrixBytes(Value operand) {
  return llvm::product_of(boundsOf(operand).take_back(2)) * elementBytes(operand.getType());
}

/// A large block pays by sparing passes over `lhs`, which cost little while that is short.
int64_t productBytes(Value lhs, int64_t rhsBytes) {
  int64_t rows = boundsOf(lhs).take_back(2).front();
  return std::clamp(2 * (matrixBytes(lhs) + rhsBytes), 64 * kibibyte,
                    (rows < 256 ? 384 : 640) * kibibyte);
}

// Room for packed blocks of the operands, which should stay in a core's second-level cache.
int64_t bytesPerThread(std::monostate) { return 0; }

int64_t bytesPerThread(const graph::Multiplication &work) {
  return productBytes(work.lhs, matrixBytes(work.rhs));
}

int64_t bytesPerThread(const graph::QuantizedMultiplication &work) {
  int64_t weight = boundsOf(work.lhs).back() * boundsOf(work.result).back();
  return productBytes(work.lhs, weight * elementBytes(work.lhs.getType()));
}

int64_t bytesPerThread(const graph::Attending &work) {
  return (64 + boundsOf(work.key).back() + boundsOf(work.value).back()) * kibibyte;
}

/// A block of the weight and, for its gradient, a block of patches that is as deep.
int64_t bytesPerThread(const graph::Convolving &work) {
  ArrayRef<int64_t> shape = boundsOf(work.weight);
  int64_t channels = std::max(shape[0], shape[1]);
  int64_t depth = std::min<int64_t>(channels * shape[2] * shape[3], 576);
  return std::min(64 * kibibyte + depth * (channels + 64) * 4,
                  (work.isForWeight ? 640 : 432) * kibibyte);
}

} // namespace

Provision provisionFor(const graph::Work &work, const Target &target) {
  auto aligned = [&](int64_t bytes) {
    return llvm::divideCeilSigned(bytes, target.alignment()) * target.alignment();
  };
  if (target.kind == TargetKind::Cpu)
    return {target.threads * aligned(std::visit([](auto &w) { return bytesPerThread(w); }, work))};
  Provision provision = provisionOnGpu(work, target);
  provision.workspaceBytes = aligned(provision.workspaceBytes);
  return provision;
}

} // namespace berth::kernels
