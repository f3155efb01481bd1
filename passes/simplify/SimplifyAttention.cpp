// SimplifyAttention: gives attention back what tracing spelled out around it.
//
// Expects: indices folded, which only makes the proofs shorter.
// Ensures: attention is causal, or has a window, if its mask hides those keys whatever the inputs.
//   The mask keeps only what still matters, such as padding, and without the axes that it no longer
//   varies along. Keys and values that were repeated for each query head are shared again.

#define GEN_PASS_DEF_SIMPLIFYATTENTION
#include "dialects/graph/Layers.h"
#include "passes/Passes.h"
#include "passes/Rewriting.h"
#include "passes/simplify/Bands.h"

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

#include <map>
#include <numeric>

using namespace mlir;

namespace berth::simplify {
namespace {

using graph::AxisSignature;
using runtime::AttentionBand;

void simplifyMasks(func::FuncOp entry) {
  // Layers share their mask, and so its proof.
  std::map<std::tuple<const void *, int64_t, int64_t, AttentionBand>, Masking> simplified;
  for (auto op : entry.getOps<graph::AttentionOp>()) {
    Value mask = op.getMask();
    if (!mask || maxElementsOf(op.getQuery()) == 0 || maxElementsOf(op.getKey()) == 0)
      continue;
    int64_t queries = boundsOf(op.getQuery())[2];
    int64_t keys = boundsOf(op.getKey())[2];
    auto [known, fresh] =
        simplified.try_emplace({mask.getAsOpaquePointer(), shapeOf(op.getQuery())[2].key(),
                                shapeOf(op.getKey())[2].key(), graph::bandOf(op)});
    if (fresh)
      known->second = findBand(op);
    auto [rest, band] = known->second;
    op.getMaskMutable().assign(rest ? ValueRange(rest) : ValueRange());
    op.setCausal(band.after == 0);
    if (band.before < queries || (band.after > 0 && band.after < keys))
      op.setWindow(ArrayRef{std::min(band.before, queries - 1), std::min(band.after, keys - 1)});
  }
}

/// The views that lead from a tensor back to a broadcast along the innermost part of one axis.
class Repetition {
public:
  Repetition(Value tensor, int64_t axis) {
    Size divisor = 0;
    while (auto view = tensor.getDefiningOp<graph::ViewLike>()) {
      AxisSignature signature = cast<graph::HasAxes>(*view).getAxisSignature();
      if (signature.result(0)[axis].empty() || signature.undivided({1, axis}) != 1)
        return;
      AxisSignature::Factor innermost = signature.result(0)[axis].back();
      divisor = gcd(divisor, signature.size(innermost));
      views.emplace_back(view, axis);

      ArrayRef<AxisSignature::Axis> source = signature.operand(0);
      const auto *found = llvm::find_if(source, [&](const AxisSignature::Axis &factors) {
        return llvm::is_contained(factors, innermost);
      });
      if (found == source.end()) {
        run = divisor;
        return;
      }
      axis = found - source.begin();
      if (found->back() != innermost || signature.undivided({0, axis}) != 1)
        return;
      tensor = view->getOperand(0);
    }
  }

  /// The tensor with one position for each `count` of them; `count` divides `run`.
  Value thinned(OpBuilder &b, Size count) const {
    Value value = views.back().first->getOperand(0);
    for (auto [view, axis] : llvm::reverse(views)) {
      TensorType type = typeOf(view->getResult(0));
      Shape shape(type.getShape());
      shape[axis] /= count;
      value = clone(b, view, type.clone(shape), value)->getResult(0);
    }
    return value;
  }

  /// The axis is made of runs of this many equal positions.
  Size run = 1;

private:
  SmallVector<std::pair<Operation *, int64_t>> views;
};

void shareKeys(graph::AttentionOp op) {
  constexpr int64_t heads = 1;
  Repetition keys(op.getKey(), heads);
  Repetition values(op.getValue(), heads);
  Size group = gcd(keys.run, values.run);
  if (group == 1 || group.lowest() == 0)
    return;
  OpBuilder b(op);
  op.getKeyMutable().assign(keys.thinned(b, group));
  op.getValueMutable().assign(values.thinned(b, group));
}

struct SimplifyAttention : impl::SimplifyAttentionBase<SimplifyAttention> {
  void transform() override {
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      simplifyMasks(entry);
      for (auto op : entry.getOps<graph::AttentionOp>())
        shareKeys(op);
      eraseDeadOps(entry);
    }
  }
};

} // namespace
} // namespace berth::simplify
