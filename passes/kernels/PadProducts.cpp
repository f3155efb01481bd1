// PadProducts: pads the odd sizes of large products, which a GPU's tensor cores cannot take.
//
//   %y = graph.gemm %x, %w        ->      %wide = graph.pad %w axis 1 before 0 after 7
//       : 64x768, 768x50257               %all = graph.gemm %x, %wide
//                                         %y = graph.slice %all axis 1 from 0 to 50257
//
// Expects: loops formed, and nothing simplified afterwards.
// Ensures: the depth and the columns of such a product are multiples of 16 bytes, and so is the
//   pitch of a transposed left factor. A tensor is padded once for all its products, outside any
//   loop that it is not made in. A product whose weight is larger than `room` stays as it is.

#define GEN_PASS_DEF_PADPRODUCTS
#include "passes/kernels/PadProducts.h"

#include "dialects/graph/Formulas.h"
#include "passes/Passes.h"

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

using namespace mlir;

namespace berth::kernels {
namespace {

using graph::GemmOp;

/// With a shorter side, a product waits for memory whatever does its arithmetic.
constexpr int64_t shortestSide = 128;

int64_t unitOf(GemmOp gemm) { return 16 / elementBytes(gemm.getLhs().getType()); }

/// A size that varies is left as it is.
bool isOdd(Size size, GemmOp gemm) { return size.isConstant() && !size.isMultipleOf(unitOf(gemm)); }

bool hasOddPitch(GemmOp gemm) {
  return gemm.getLhs().getDefiningOp<graph::TransposeOp>() &&
         isOdd(shapeOf(gemm.getLhs())[0], gemm);
}

class Padder {
public:
  void pad(GemmOp gemm) {
    user = gemm;
    unit = unitOf(gemm);
    graph::ExprBuilder b(gemm);
    ArrayRef<Size> shape = gemm.getType().getShape();
    Value lhs = padded(gemm.getLhs(), 1);
    if (hasOddPitch(gemm))
      lhs = b.of(padded(lhs, 0)).slice(0, 0, shape[0]);
    SmallVector<Value> operands = {lhs, padded(padded(gemm.getRhs(), 0), 1)};
    if (gemm.getAddend())
      operands.push_back(padded(b.of(gemm.getAddend()).broadcast(shape), 1));
    Type type = gemm.getType().clone({shape[0], shapeOf(operands[1])[1]});
    Value product = clone(b, gemm, type, operands)->getResult(0);
    gemm.replaceAllUsesWith(Value(b.of(product).slice(1, 0, shape[1])));
    gemm.erase();
  }

private:
  Value padded(Value x, int64_t axis) {
    Size size = shapeOf(x)[axis];
    int64_t extra = size.isConstant() ? (unit - size.lowest() % unit) % unit : 0;
    if (extra == 0)
      return x;
    graph::ExprBuilder here(user);
    if (auto transpose = x.getDefiningOp<graph::TransposeOp>())
      return here.of(padded(transpose.getInput(), transpose.getOrder()[axis]))
          .transpose(transpose.getOrder());
    if (auto bias = x.getDefiningOp<graph::BroadcastOp>();
        bias && axis == 1 && rankOf(bias.getInput()) > 0 && shapeOf(bias.getInput()).back() == size)
      return here.of(padded(bias.getInput(), rankOf(bias.getInput()) - 1))
          .broadcast({shapeOf(x)[0], size + extra});

    Value &copy = copies[{x, axis}];
    if (!copy) {
      graph::ExprBuilder b(x.getParentBlock()->findAncestorOpInBlock(*user));
      b.setLoc(x.getDefiningOp() ? x.getLoc() : user->getLoc());
      copy = graph::PadOp::create(b, x, axis, 0, extra, 0);
    }
    return copy;
  }

  Operation *user = nullptr;
  int64_t unit = 1;
  DenseMap<std::pair<Value, int64_t>, Value> copies;
};

struct PadProducts : impl::PadProductsBase<PadProducts> {
  using PadProductsBase::PadProductsBase;

  void transform() override {
    Padder padder;
    getOperation().walk([&](GemmOp gemm) {
      if (int64_t bytes = roomToPad(gemm, tf32, capability); bytes > 0 && bytes <= room)
        padder.pad(gemm);
    });
  }
};

} // namespace

int64_t roomToPad(GemmOp gemm, bool allInTf32, int64_t capability) {
  bool onTensorCores = Target{.kind = TargetKind::Cuda, .capability = capability}.hasTensorCores()
                           ? isHalf(gemm.getLhs()) || gemm.getTf32() || allInTf32
                           : getElementTypeOrSelf(gemm.getLhs()).isF16();
  if (rankOf(gemm) != 2 || !onTensorCores)
    return 0;
  ArrayRef<Size> rhs = shapeOf(gemm.getRhs());
  bool isUneven = isOdd(rhs[0], gemm) || isOdd(rhs[1], gemm) || hasOddPitch(gemm);
  bool isLarge =
      std::min({boundsOf(gemm.getLhs())[0], rhs[0].highest(), rhs[1].highest()}) >= shortestSide;
  return isUneven && isLarge ? bytesOf(gemm.getRhs()) : 0;
}

} // namespace berth::kernels
