// The ops on quantized matrices: their checks, axes, definition, derivative and routine.

#include "dialects/graph/Quantization.h"

#include "dialects/graph/Formulas.h"
#include "dialects/graph/Inference.h"

using namespace mlir;

namespace berth::graph {

LogicalResult verifyQuantizedMatrix(std::optional<Location> loc, Quantization format, Value codes,
                                    Value scales) {
  if (failed(verifyTensorType(loc, codes.getType())) ||
      failed(verifyTensorType(loc, scales.getType())))
    return failure();
  if (rankOf(scales) != 2 || !shapeOf(scales)[1].isConstant())
    return emitOptionalError(loc, "scales must be [rows, blocks], not ", scales.getType());
  Shape expected = {shapeOf(scales)[0], shapeOf(scales)[1] * bytesPerBlock(format)};
  if (shapeOf(codes) != ArrayRef(expected))
    return emitOptionalError(loc, "scales ", scales.getType(), " need ", expected[0], " rows of ",
                             expected[1], " bytes of ", stringifyQuantization(format),
                             " codes, not ", codes.getType());
  return success();
}

LogicalResult DequantizeOp::inferReturnTypes(MLIRContext *context, std::optional<Location> loc,
                                             Adaptor op, SmallVectorImpl<Type> &types) {
  if (failed(verifyQuantizedMatrix(loc, op.getFormat(), op.getCodes(), op.getScales())))
    return failure();
  ArrayRef<Size> shape = shapeOf(op.getScales());
  types.push_back(
      TensorType::get({shape[0], shape[1] * quantizationBlock}, Float32Type::get(context)));
  return verifyTensorType(loc, types.back());
}

AxisSignature DequantizeOp::getAxisSignature() {
  return AxisSignature::einsum(*this, {"r_", "r_", "r_"});
}

/// The level of each of the two codes in each byte, along a new last axis.
static Expr levelsOf(Expr codes, ArrayRef<float> levels) {
  ImplicitLocOpBuilder &b = codes.getBuilder();
  auto type = TensorType::get({std::ssize(levels), 1, 1}, b.getF32Type());
  Expr table = codes.make<ConstantOp>(DenseElementsAttr::get(type, levels));
  Expr bytes = (codes.cast(b.getI64Type()) & 255).unsqueeze(2);
  Expr isFirst = table.filled(0, {2}).positions(0) == 0;
  return table.make<GatherOp>(Value(table), Value(select(isFirst, bytes / 16, bytes & 15)), 0);
}

Expr DequantizeOp::expand(ExprBuilder &b) {
  Expr codes = b.of(getCodes());
  Expr scales = apply<DetachOp>(b.of(getScales())).unsqueeze(2);
  Expr levels = getFormat() == Quantization::int8
                    ? codes.cast(b.getF32Type())
                    : levelsOf(codes, runtime::fourBitLevels(getFormat() == Quantization::fp4).of);
  Expr blocks = levels.reshape({scales.shape()[0], scales.shape()[1], quantizationBlock});
  return (blocks * scales).reshape(getType().getShape());
}

LogicalResult QuantizedGemmOp::verify() {
  if (failed(verifyQuantizedMatrix(getLoc(), getFormat(), getCodes(), getScales())))
    return failure();
  ArrayRef<Size> lhs = shapeOf(getLhs());
  ArrayRef<Size> result = getType().getShape();
  if (lhs.size() != 2 || result.size() != 2 || lhs[0] != result[0])
    return emitOpError("needs matrices with equal numbers of rows, not ")
           << getLhs().getType() << " and " << getType();
  Shape weight = getTransposed() ? Shape{result[1], lhs[1]} : Shape{lhs[1], result[1]};
  if (shapeOf(getScales()) != ArrayRef{weight[0], weight[1].ceilDiv(quantizationBlock)})
    return emitOpError("needs a weight of ")
           << weight[0] << " by " << weight[1] << ", but has scales " << getScales().getType();
  return success();
}

AxisSignature QuantizedGemmOp::getAxisSignature() {
  // A row of the weight divides only between whole blocks.
  int64_t rowLength = getTransposed() ? boundsOf(getLhs())[1] : getType().getBounds()[1];
  bool divides = rowLength % quantizationBlock == 0 && rowLength > quantizationBlock;
  StringRef alongRows = divides ? "mc" : "m_";
  StringRef weight = divides ? "rc" : "r_";
  SmallVector<StringRef> terms = {getTransposed() ? alongRows : "mr", weight, weight};
  terms.append(getAddend() ? 2 : 1, getTransposed() ? "mr" : alongRows);
  AxisSignature signature = AxisSignature::einsum(*this, terms);
  if (getAddend())
    signature.addend = getAddendMutable()[0].getOperandNumber();
  return signature;
}

bool QuantizedGemmOp::passesGradient(unsigned operand) {
  return operand != getScalesMutable().getOperandNumber();
}

Expr QuantizedGemmOp::pullback(unsigned operand, Expr g) {
  if (operand != getLhsMutable().getOperandNumber())
    return g;
  return g.make<QuantizedGemmOp>(getLhs().getType(), getFormat(), Value(g), getCodes(), getScales(),
                                 Value(), !getTransposed());
}

SmallVector<NamedAttribute> quantizedSettings(MLIRContext *context, Quantization format,
                                              bool transposed) {
  Builder builder(context);
  SmallVector<NamedAttribute> settings = {
      {"bits", builder.getI64IntegerAttr(8 * bytesPerBlock(format) / quantizationBlock)},
      {"transposed", builder.getBoolAttr(transposed)}};
  if (format == Quantization::fp4)
    settings.emplace_back("fp4", builder.getBoolAttr(true));
  return settings;
}

RoutineCall QuantizedGemmOp::getRoutineCall() {
  return {.callee = "quantizedMatmul",
          .settingsType = "QuantizedMatmul",
          .work = QuantizedMultiplication{getLhs(), getResult()},
          .settings = quantizedSettings(getContext(), getFormat(), getTransposed()),
          .operands = {{&getLhsMutable(), Access::Matrices},
                       {&getCodesMutable(), Access::Rows},
                       {&getScalesMutable()},
                       {.use = getAddend() ? &getAddendMutable()[0] : nullptr,
                        .shape = Shape(getType().getShape()),
                        .absentType = getType().getElementType(),
                        .overwritable = true}},
          .flops = flopsOfProducts(getType().getShape(), shapeOf(getLhs()).back()),
          .pacing = plan::Pacing::one_job};
}

} // namespace berth::graph
