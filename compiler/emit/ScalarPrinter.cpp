#include "compiler/emit/ScalarPrinter.h"

#include "dialects/ElementTypes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/ADT/TypeSwitch.h"

#include <charconv>

using namespace mlir;
using llvm::formatv;

namespace berth::emit {

ScalarPrinter::ScalarPrinter(plan::FusedOp kernel, raw_ostream &out)
    : size(kernel), kernel(kernel), out(out) {
  for (Operation &op : *kernel.getBody()) {
    unsigned depth = 0;
    for (auto [loop, stride] : llvm::enumerate(plan::stridesIn(&op)))
      depth = stride != 0 ? loop + 1 : depth;
    for (Value operand : op.getOperands())
      depth = std::max(depth, depths.lookup(operand));
    for (Value result : op.getResults())
      depths[result] = isa<plan::ReduceOp>(op) ? kernel.getRows().size() : depth;
  }
}

StringRef ScalarPrinter::typeName(Type scalar) {
  return scalar.isBF16() || scalar.isF16() ? "float" : findElementType(scalar)->inCpp;
}

SmallVector<ScalarPrinter::Pointer> ScalarPrinter::pointers() {
  // Compilers vectorize loads of bytes more readily than loads of bools.
  auto stored = [](Type tensor) -> StringRef {
    return getElementTypeOrSelf(tensor).isInteger(1) ? "uint8_t" : findElementType(tensor)->inCpp;
  };
  SmallVector<Pointer> pointers;
  for (auto [number, type] : llvm::enumerate(kernel.getSignature().getInputs()))
    pointers.push_back({formatv("const {0} *", stored(type)), formatv("in{0}", number)});
  for (auto [number, type] : llvm::enumerate(kernel.getSignature().getResults()))
    pointers.push_back({formatv("{0} *", stored(type)), formatv("out{0}", number)});
  return pointers;
}

static std::string literal(Type type, const APFloat &number) {
  if (!number.isFinite())
    return formatv("({0}berth::math::{1}<{2}>)", number.isNegative() ? "-" : "",
                   number.isNaN() ? "nan" : "infinity", ScalarPrinter::typeName(type));
  // The shortest digits that give the same number back.
  std::array<char, 32> digits = {};
  char *end = digits.data() + digits.size();
  end = type.isF64() ? std::to_chars(digits.data(), end, number.convertToDouble()).ptr
                     : std::to_chars(digits.data(), end, number.convertToFloat()).ptr;
  std::string text(digits.data(), end);
  if (text.find_first_of(".e") == std::string::npos)
    text += ".0";
  text += type.isF64() ? "" : "f";
  return number.isNegative() ? "(" + text + ")" : text;
}

static std::string literal(Type type, const APInt &number) {
  if (type.isInteger(1))
    return number.isZero() ? "false" : "true";
  if (type.isInteger(64) && number.isMinSignedValue())
    return "int64_t(INT64_MIN)";
  return formatv("{0}({1})", ScalarPrinter::typeName(type), number.getSExtValue());
}

std::string ScalarPrinter::identity(plan::ReduceOp reduction) {
  using arith::AtomicRMWKind;
  Type type = reduction.getType();
  // In the order of plan::Combiner.
  static constexpr std::array floats = {AtomicRMWKind::addf, AtomicRMWKind::mulf,
                                        AtomicRMWKind::maximumf, AtomicRMWKind::minimumf};
  static constexpr std::array integers = {AtomicRMWKind::addi, AtomicRMWKind::muli,
                                          AtomicRMWKind::maxs, AtomicRMWKind::mins};
  auto which = static_cast<size_t>(reduction.getCombiner());
  OpBuilder builder(reduction.getContext());
  Attribute value = arith::getIdentityValueAttr(
      isa<FloatType>(type) ? floats[which] : integers[which], type, builder, reduction.getLoc());
  if (auto number = dyn_cast<FloatAttr>(value))
    return literal(type, number.getValue());
  return literal(type, cast<IntegerAttr>(value).getValue());
}

/// The operator that is exactly this arith op. The rest are functions of runtime/abi/Math.h.
static StringRef infix(StringRef op) {
  return llvm::StringSwitch<StringRef>(op)
      .Case("addf", "+")
      .Case("subf", "-")
      .Case("mulf", "*")
      .Case("divf", "/")
      .Case("andi", "&")
      .Case("ori", "|")
      .Case("xori", "^")
      .Default("");
}

static std::string application(StringRef op, ArrayRef<std::string> operands) {
  if (StringRef symbol = infix(op); !symbol.empty())
    return formatv("{0} {1} {2}", operands[0], symbol, operands[1]);
  return formatv("berth::math::{0}({1})", op, llvm::join(operands, ", "));
}

std::string ScalarPrinter::combine(plan::ReduceOp reduction, StringRef x, StringRef y) {
  static constexpr std::array floats = {"addf", "mulf", "maximumf", "minimumf"};
  static constexpr std::array integers = {"addi", "muli", "maxsi", "minsi"};
  auto which = static_cast<size_t>(reduction.getCombiner());
  return application(isFloat(reduction) ? floats[which] : integers[which], {x.str(), y.str()});
}

/// Predicates are ordered, but for "not equal", and unsigned only on bools: just as in C++.
static StringRef comparison(StringRef predicate) {
  return llvm::StringSwitch<StringRef>(predicate.take_back(2))
      .Case("eq", "==")
      .Case("ne", "!=")
      .Case("lt", "<")
      .Case("le", "<=")
      .Case("gt", ">")
      .Default(">=");
}

std::string ScalarPrinter::address(ArrayRef<Size> strides, Size offset) const {
  SmallVector<std::string> terms;
  for (auto [loop, stride] : llvm::enumerate(strides))
    if (stride != 0)
      terms.push_back(stride == 1 ? formatv("i{0}", loop).str()
                                  : formatv("i{0} * {1}", loop, size(stride)).str());
  if (offset != 0 || terms.empty())
    terms.push_back(size(offset));
  return llvm::join(terms, " + ");
}

std::string ScalarPrinter::fromMemory(Type scalar, StringRef element) {
  if (scalar.isBF16() || scalar.isF16())
    return formatv("berth::widen({0})", element);
  return scalar.isInteger(1) ? formatv("({0} != 0)", element).str() : element.str();
}

std::string ScalarPrinter::toMemory(Value value) {
  std::string held = print(value);
  if (!isHalf(value))
    return held;
  return formatv("berth::{0}({1})", value.getType().isF16() ? "toF16" : "upperHalf", held);
}

std::string ScalarPrinter::loadExpression(plan::LoadOp load) {
  std::string place = address(load.getStrides(), load.getOffset());
  if (load.getShift())
    place += " + " + print(load.getShift());
  std::string element =
      fromMemory(load.getType(), formatv("in{0}[{1}]", load.getSource(), place).str());
  if (!load.getGuard())
    return element;
  return formatv("{0} ? {1} : {2}(0)", print(load.getGuard()), element, typeName(load.getType()));
}

std::string ScalarPrinter::expression(Operation *op) {
  if (auto load = dyn_cast<plan::LoadOp>(op))
    return loadExpression(load);
  auto x = llvm::map_to_vector(op->getOperands(), [&](Value operand) { return print(operand); });
  StringRef type = typeName(op->getResult(0).getType());
  return llvm::TypeSwitch<Operation *, std::string>(op)
      .Case([&](plan::IndexOp index) { return address(index.getStrides(), index.getOffset()); })
      .Case<arith::CmpFOp, arith::CmpIOp>([&](auto compare) {
        StringRef symbol = comparison(arith::stringifyEnum(compare.getPredicate()));
        return formatv("{0} {1} {2}", x[0], symbol, x[1]).str();
      })
      .Case([&](arith::SelectOp) { return x[0] + " ? " + x[1] + " : " + x[2]; })
      .Case([&](arith::NegFOp) { return "-" + x[0]; })
      .Case([&](arith::FPToSIOp) {
        return formatv("berth::math::fptosi<{0}>({1})", type, x[0]).str();
      })
      .Case([&](CastOpInterface) { return formatv("static_cast<{0}>({1})", type, x[0]).str(); })
      .Default([&](Operation *) { return application(op->getName().stripDialect(), x); });
}

bool ScalarPrinter::rounds(Operation *op) {
  return llvm::any_of(op->getResults(), isHalf) &&
         !isa<plan::LoadOp, arith::ConstantOp, arith::SelectOp, arith::NegFOp, arith::MaximumFOp,
              arith::MinimumFOp>(op);
}

std::string ScalarPrinter::print(Value value) {
  if (auto *known = names.find(value); known != names.end())
    return known->second;
  if (auto constant = value.getDefiningOp<arith::ConstantOp>()) {
    if (auto number = dyn_cast<FloatAttr>(constant.getValue()))
      return literal(value.getType(), number.getValue());
    return literal(value.getType(), cast<IntegerAttr>(constant.getValue()).getValue());
  }
  assert(!value.getDefiningOp<plan::ReduceOp>() && "the emitter binds reductions");
  std::string definition = expression(value.getDefiningOp());
  // Rounding each result, stored or not, keeps its bits the same however the work is fused.
  if (rounds(value.getDefiningOp()))
    definition =
        formatv("berth::roundedTo{0}({1})", value.getType().isF16() ? "F16" : "Bf16", definition);
  std::string name = formatv("v{0}", nextName++);
  line("const {0} {1} = {2};", typeName(value.getType()), name, definition);
  bind(value, name);
  return name;
}

void ScalarPrinter::printInvariants(ArrayRef<Value> values, unsigned firstLoop) {
  SmallVector<Value> pending(llvm::reverse(values));
  DenseSet<Value> seen;
  while (!pending.empty()) {
    Value value = pending.pop_back_val();
    if (names.contains(value) || !seen.insert(value).second)
      continue;
    if (depths.lookup(value) <= firstLoop)
      print(value);
    else
      for (Value operand : llvm::reverse(value.getDefiningOp()->getOperands()))
        pending.push_back(operand);
  }
}

void ScalarPrinter::printStores(ArrayRef<plan::StoreOp> stores) {
  auto values =
      llvm::map_to_vector(stores, [&](plan::StoreOp op) { return toMemory(op.getValue()); });
  for (auto [number, value] : llvm::enumerate(values)) {
    plan::StoreOp store = stores[number];
    line("out{0}[{1}] = {2};", store.getDestination(), address(store.getStrides(), 0), value);
  }
}

void ScalarPrinter::block(StringRef header, function_ref<void()> body, StringRef after) {
  size_t outerNames = names.size();
  out << header << (header.empty() ? "{\n" : " {\n");
  out.indent();
  body();
  out.unindent();
  out << '}' << after << '\n';
  while (names.size() > outerNames)
    names.pop_back();
}

void ScalarPrinter::counters(StringRef type, StringRef flat, unsigned firstLoop,
                             ArrayRef<Size> sizes) {
  for (auto [loop, own] : llvm::enumerate(sizes)) {
    Size inner = llvm::product_of(sizes.drop_front(loop + 1));
    line("const {0} i{1} = {2}{3}{4};", type, firstLoop + loop, flat,
         inner == 1 ? "" : " / " + size(inner), loop == 0 ? "" : " % " + size(own));
  }
}

} // namespace berth::emit
