// The code that TableGen writes for the ops, and the helpers that their definitions name.

#include "dialects/graph/GraphOps.h"

#include "dialects/graph/Formulas.h"
#include "dialects/graph/Inference.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

using namespace mlir;

namespace berth::graph {

using bounded::parseSize;
using bounded::printSize;

// `: A, B`, or `: A` when the two are the same.
static ParseResult parseTypePair(OpAsmParser &parser, Type &lhs, Type &rhs) {
  if (parser.parseType(lhs))
    return failure();
  rhs = lhs;
  return succeeded(parser.parseOptionalComma()) ? parser.parseType(rhs) : ParseResult::success();
}

static void printTypePair(OpAsmPrinter &printer, Operation *, Type lhs, Type rhs) {
  printer << lhs;
  if (lhs != rhs)
    printer << ", " << rhs;
}

// The value after a keyword of an `oilist`, which would else let it be missing.
static ParseResult parseClause(OpAsmParser &parser,
                               std::optional<OpAsmParser::UnresolvedOperand> &operand) {
  return parser.parseOperand(operand.emplace());
}

static ParseResult parseClause(OpAsmParser &parser, DenseI64ArrayAttr &numbers) {
  return parser.parseCustomAttributeWithFallback(numbers, Type());
}

static ParseResult parseClause(OpAsmParser &parser, IntegerAttr &number) {
  return parser.parseAttribute(number, parser.getBuilder().getI64Type());
}

static ParseResult parseClause(OpAsmParser &parser, FloatAttr &number) {
  return parser.parseAttribute(number, parser.getBuilder().getF64Type());
}

static void printClause(OpAsmPrinter &printer, Operation *, Value operand) { printer << operand; }

static void printClause(OpAsmPrinter &printer, Operation *, DenseI64ArrayAttr numbers) {
  printer.printStrippedAttrOrType(numbers);
}

static void printClause(OpAsmPrinter &printer, Operation *, Attribute number) {
  printer.printAttributeWithoutType(number);
}

// `TYPE = INITIALIZER`, where a dense initializer does not repeat the type.
static ParseResult parseStateType(OpAsmParser &parser, TypeAttr &typeAttr, Attribute &initializer) {
  Type type;
  if (parser.parseType(type))
    return failure();
  typeAttr = TypeAttr::get(type);
  if (failed(parser.parseOptionalEqual()))
    return success();
  return parser.parseAttribute(initializer, type);
}

static void printStateType(OpAsmPrinter &printer, Operation *, TypeAttr type,
                           Attribute initializer) {
  printer << type.getValue();
  if (initializer) {
    printer << " = ";
    printer.printAttributeWithoutType(initializer);
  }
}

static Value buildComparison(ElementBuilder &b, Predicate predicate, Value x, Value y) {
  using F = arith::CmpFPredicate;
  using I = arith::CmpIPredicate;
  // In the order of Predicate. Booleans compare as unsigned, so that true is the larger.
  static constexpr std::array floats = {F::OEQ, F::UNE, F::OLT, F::OLE, F::OGT, F::OGE};
  static constexpr std::array integers = {I::eq, I::ne, I::slt, I::sle, I::sgt, I::sge};
  static constexpr std::array booleans = {I::eq, I::ne, I::ult, I::ule, I::ugt, I::uge};
  auto which = static_cast<size_t>(predicate);
  if (isFloat(x))
    return b.make<arith::CmpFOp>(floats[which], x, y);
  return b.make<arith::CmpIOp>(x.getType().isInteger(1) ? booleans[which] : integers[which], x, y);
}

static Value buildConversion(ElementBuilder &b, Value x, Type to) {
  if (x.getType() == to)
    return x;
  if (to.isInteger(1))
    return buildComparison(b, Predicate::ne, x, b.constant(x.getType(), 0));
  if (x.getType().isInteger(1))
    return b.make<arith::SelectOp>(x, b.constant(to, 1), b.constant(to, 0));
  bool toFloat = isa<FloatType>(to);
  if (isFloat(x) != toFloat)
    return toFloat ? b.make<arith::SIToFPOp>(to, x) : b.make<arith::FPToSIOp>(to, x);
  // Neither of bf16 and f16 holds the other.
  if (to.getIntOrFloatBitWidth() == x.getType().getIntOrFloatBitWidth())
    x = b.make<arith::ExtFOp>(Float32Type::get(to.getContext()), x);
  if (to.getIntOrFloatBitWidth() > x.getType().getIntOrFloatBitWidth())
    return toFloat ? b.make<arith::ExtFOp>(to, x) : b.make<arith::ExtSIOp>(to, x);
  return toFloat ? b.make<arith::TruncFOp>(to, x) : b.make<arith::TruncIOp>(to, x);
}

/// The part of `g` that goes to `x` in maximum(x, y).
static Expr shareOfLarger(Expr g, Expr x, Expr y) {
  return select(x < y, 0, select(x == y, g * 0.5, g));
}

static Expr normalCdf(Expr x) { return 0.5 * (1 + apply<ErfOp>(x * (std::numbers::sqrt2 / 2))); }

static Expr normalDensity(Expr x) {
  return std::numbers::inv_sqrtpi / std::numbers::sqrt2 * exp(-0.5 * (x * x));
}

} // namespace berth::graph

#define GET_OP_CLASSES
#include "dialects/graph/GraphOps.cpp.inc"
