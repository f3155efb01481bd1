// Convolution: its types, axes and derivatives, and the three routines behind it.
//
// Each routine is a product of two of image, weight and features that gives the third. A
// transposed convolution uses the same three, with its input as the features.

#include "dialects/graph/Window.h"

using namespace mlir;

namespace berth::graph {

template <typename Op>
static Window windowOf(Op op) {
  return {op, boundsOf(op.getWeight()).drop_front(2)};
}

template <typename Adaptor>
static LogicalResult inferConvolution(std::optional<Location> loc, Adaptor op, bool transposed,
                                      SmallVectorImpl<Type> &types) {
  Value input = op.getInput();
  Value weight = op.getWeight();
  if (failed(verifySpatial(loc, input, "input")) || failed(verifySpatial(loc, weight, "weight")))
    return failure();
  auto cannot = [&](auto... why) {
    return emitOptionalError(loc, "cannot convolve ", input.getType(), " with ", weight.getType(),
                             ": ", why...);
  };
  if (rankOf(input) != rankOf(weight))
    return cannot("their ranks differ");
  if (getElementTypeOrSelf(input) != getElementTypeOrSelf(weight))
    return cannot("their element types differ");
  if (typeOf(weight).varies())
    return cannot("the weight's sizes vary");
  int64_t groups = op.getGroups();
  int64_t leading = boundsOf(weight)[0];
  if (groups < 1 || groups > leading || leading % groups != 0)
    return cannot("the weight's first axis does not divide into ", groups, " groups");
  int64_t second = boundsOf(weight)[1] * groups;
  if (int64_t expected = transposed ? leading : second; expected != shapeOf(input)[1])
    return cannot("the weight takes ", expected, " channels, not ", shapeOf(input)[1]);
  return windowOf(op).infer(loc, input, transposed ? second : leading, transposed, types);
}

LogicalResult ConvolutionOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc,
                                              Adaptor op, SmallVectorImpl<Type> &types) {
  return inferConvolution(loc, op, /*transposed=*/false, types);
}

LogicalResult TransposedConvolutionOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc,
                                                        Adaptor op, SmallVectorImpl<Type> &types) {
  return inferConvolution(loc, op, /*transposed=*/true, types);
}

//===----------------------------------------------------------------------===//
// Expansions and derivatives
//===----------------------------------------------------------------------===//

/// Takes an image to features, or features to an image, and gives it the shape of `like`.
template <typename Routine, typename Op>
static Expr throughWeight(Op op, Expr x, Value like) {
  Value source = channelsLast(x);
  Value weight = planar(x.of(op.getWeight()));
  Value product = windowOf(op).template routine<Routine>(x.getBuilder(), channelsLastType(like),
                                                         {source, weight});
  return channelsFirst(x.of(product), like);
}

template <typename Op>
static Expr weightGradient(Op op, Expr image, Expr features) {
  Shape shape(shapeOf(op.getWeight()));
  if (shape.size() == 3)
    shape.insert(shape.begin() + 2, 1);
  Value product = windowOf(op).template routine<ConvolutionWeightGradientOp>(
      image.getBuilder(), image.type().clone(shape),
      {Value(channelsLast(image)), Value(channelsLast(features))});
  return image.of(product).reshape(shapeOf(op.getWeight()));
}

Expr ConvolutionOp::expand(ExprBuilder &b) {
  return throughWeight<ConvolutionForwardOp>(*this, b.of(getInput()), getResult());
}

Expr ConvolutionOp::pullback(unsigned operand, Expr g) {
  return operand == 0 ? throughWeight<ConvolutionInputGradientOp>(*this, g, getInput())
                      : weightGradient(*this, g.of(getInput()), g);
}

Expr TransposedConvolutionOp::expand(ExprBuilder &b) {
  return throughWeight<ConvolutionInputGradientOp>(*this, b.of(getInput()), getResult());
}

Expr TransposedConvolutionOp::pullback(unsigned operand, Expr g) {
  return operand == 0 ? throughWeight<ConvolutionForwardOp>(*this, g, getInput())
                      : weightGradient(*this, g, g.of(getInput()));
}

//===----------------------------------------------------------------------===//
// Axes. With groups, a piece of the channels or filters would need other attributes.
//===----------------------------------------------------------------------===//

static AxisSignature convolving(Operation *op, int64_t groups, bool transposed) {
  AxisSignature signature(op);
  signature.join({{0, 0}, {2, 0}});
  if (groups == 1) {
    signature.join({{0, 1}, {1, transposed ? 0 : 1}});
    signature.join({{1, transposed ? 1 : 0}, {2, 1}});
  }
  return signature;
}

AxisSignature ConvolutionOp::getAxisSignature() {
  return convolving(*this, getGroups(), /*transposed=*/false);
}

AxisSignature TransposedConvolutionOp::getAxisSignature() {
  return convolving(*this, getGroups(), /*transposed=*/true);
}

namespace {

/// A routine's tensors by their roles. Each is operand 0, operand 1 or the result, which is 2.
struct Product {
  Operation *op;
  unsigned image;
  unsigned weight;
  unsigned features;

  static constexpr unsigned addend = 2;
  bool hasAddend() const { return op->getNumOperands() > addend; }
  Value at(unsigned tensor) const { return tensor < 2 ? op->getOperand(tensor) : op->getResult(0); }
  ArrayRef<Size> shape(unsigned tensor) const { return shapeOf(at(tensor)); }

  AxisSignature signature() const {
    bool grouped = shape(image)[3] != shape(weight)[1];
    SmallVector<StringRef> terms(3);
    terms[image] = grouped ? "b___" : "b__c";
    terms[weight] = grouped ? "____" : "fc__";
    terms[features] = grouped ? "b___" : "b__f";
    if (hasAddend())
      terms.push_back(StringRef(terms.back()));
    AxisSignature axes = AxisSignature::einsum(op, terms);
    if (hasAddend())
      axes.addend = addend;
    return axes;
  }

  /// FLOPs are counted as PyTorch counts them: with the products that fall on padding.
  RoutineCall call(StringRef callee) const {
    RoutineCall call = windowCall(op, callee, 2);
    auto isAll = [&](StringRef name, int64_t value) {
      return op->getAttrOfType<DenseI64ArrayAttr>(name).asArrayRef() == ArrayRef{value, value};
    };
    bool isMatmul = isAll("window", 1) && isAll("stride", 1) && isAll("before", 0) &&
                    shape(image).drop_back() == shape(features).drop_back();
    call.work = Convolving{at(image), at(weight), at(features), weight == 2, isMatmul};
    call.operands.push_back({.use = hasAddend() ? &op->getOpOperand(addend) : nullptr,
                             .absentType = getElementTypeOrSelf(op->getResult(0)),
                             .overwritable = true});
    call.flops = flopsOfProducts(shape(features).drop_back(), llvm::product_of(shape(weight)));
    return call;
  }
};

Product productOf(ConvolutionForwardOp op) {
  return {.op = op, .image = 0, .weight = 1, .features = 2};
}
Product productOf(ConvolutionInputGradientOp op) {
  return {.op = op, .image = 2, .weight = 1, .features = 0};
}
Product productOf(ConvolutionWeightGradientOp op) {
  return {.op = op, .image = 0, .weight = 2, .features = 1};
}

} // namespace

AxisSignature ConvolutionForwardOp::getAxisSignature() { return productOf(*this).signature(); }
AxisSignature ConvolutionInputGradientOp::getAxisSignature() {
  return productOf(*this).signature();
}
AxisSignature ConvolutionWeightGradientOp::getAxisSignature() {
  return productOf(*this).signature();
}

RoutineCall ConvolutionForwardOp::getRoutineCall() { return productOf(*this).call("convolution"); }
RoutineCall ConvolutionInputGradientOp::getRoutineCall() {
  return productOf(*this).call("convolutionInputGradient");
}
RoutineCall ConvolutionWeightGradientOp::getRoutineCall() {
  return productOf(*this).call("convolutionWeightGradient");
}

} // namespace berth::graph
