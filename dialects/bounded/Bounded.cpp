// Registers the bounded dialect, and reads and writes sizes:
//
//   sum     = product (("+" | "-") product)*
//   product = factor ("*" factor | "floordiv" INTEGER)*
//   factor  = INTEGER | NAME "[" (LOWEST ",")? HIGHEST "]" | "-" factor | "(" sum ")" | #ALIAS
//           | "piece" "(" sum "," sum "," DEPTH ")" | "headroom" "(" sum "," sum ")"

#include "dialects/bounded/Bounded.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "dialects/bounded/BoundedDialect.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/bounded/BoundedAttributes.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "dialects/bounded/BoundedTypes.cpp.inc"

namespace berth::bounded {

void BoundedDialect::initialize() {
  addAttributes<SizeAttr, SizesAttr>();
  addTypes<TensorType>();
}

namespace {

class SizeParser {
public:
  explicit SizeParser(AsmParser &parser) : parser(parser), start(parser.getCurrentLocation()) {}

  /// With `isOpen`, its first parenthesis has been taken.
  ParseResult sum(Size &size, bool isOpen = false) {
    if (product(size, isOpen))
      return failure();
    while (true) {
      bool subtracts = succeeded(parser.parseOptionalMinus());
      if (!subtracts && failed(parser.parseOptionalPlus()))
        return success();
      Size term;
      if (product(term, false))
        return failure();
      if (size.magnitude() + term.magnitude() > largest)
        return parser.emitError(start, "this size is too large");
      size += subtracts ? -term : term;
      if (checked(size))
        return failure();
    }
  }

private:
  /// Limits that keep arithmetic on sizes quick, and within 64 bits.
  static constexpr int64_t largest = int64_t{1} << 48;
  static constexpr size_t maxTerms = 64;
  static constexpr size_t maxDegree = 8;

  ParseResult checked(Size size) {
    if (size.isConstant() ||
        (size.magnitude() <= largest && size.terms().size() <= maxTerms &&
         size.terms().front().atoms.size() <= maxDegree && size.text().size() < 64 * maxTerms))
      return success();
    return parser.emitError(start, "this size is too large, or has too many terms");
  }

  ParseResult product(Size &size, bool isOpen) {
    if (factor(size, isOpen) || checked(size))
      return failure();
    while (true) {
      Size other;
      int64_t divisor = 1;
      if (succeeded(parser.parseOptionalStar())) {
        if (factor(other, false))
          return failure();
        if (size.magnitude() * other.magnitude() > largest)
          return parser.emitError(start, "this size is too large");
        size *= other;
      } else if (succeeded(parser.parseOptionalKeyword("floordiv"))) {
        if (integer(divisor, 1))
          return failure();
        size = size.floorDiv(divisor);
      } else {
        return success();
      }
      if (checked(size))
        return failure();
    }
  }

  ParseResult integer(int64_t &number, int64_t least) {
    SMLoc place = parser.getCurrentLocation();
    if (parser.parseInteger(number))
      return failure();
    if (number >= least && number <= largest)
      return success();
    return parser.emitError(place, "expected a number from ") << least << " to 2^48";
  }

  ParseResult factor(Size &size, bool isOpen) {
    SMLoc place = parser.getCurrentLocation();
    if (isOpen || succeeded(parser.parseOptionalLParen()))
      return failure(sum(size) || parser.parseRParen());
    bool isNegated = false;
    while (succeeded(parser.parseOptionalMinus()))
      isNegated = !isNegated;
    if (isNegated) {
      ParseResult parsed = factor(size, false);
      size = -size;
      return parsed;
    }
    uint64_t number = 0;
    if (OptionalParseResult parsed = parser.parseOptionalInteger(number); parsed.has_value()) {
      size = static_cast<int64_t>(std::min<uint64_t>(number, INT64_MAX));
      return *parsed;
    }
    if (StringRef name; succeeded(parser.parseOptionalKeyword(&name))) {
      if ((name != "piece" && name != "headroom") || failed(parser.parseOptionalLParen()))
        return symbol(name, place, size);
      return name == "piece" ? piece(size) : headroom(size);
    }
    Attribute named;
    if (OptionalParseResult parsed = parser.parseOptionalAttribute(named);
        parsed.has_value() && failed(*parsed))
      return failure();
    if (!named || !isSize(named))
      return parser.emitError(place, "expected a size, such as 64 or batch[8]");
    size = sizeOf(named);
    return success();
  }

  ParseResult symbol(StringRef name, SMLoc place, Size &size) {
    if (failed(parser.parseOptionalLSquare()))
      return parser.emitError(place, "the size '")
             << name << "' needs its bound wherever it is named, as in " << name << "[512]";
    int64_t lowest = 1;
    int64_t highest = 0;
    if (integer(highest, 0))
      return failure();
    if (succeeded(parser.parseOptionalComma())) {
      lowest = highest;
      if (integer(highest, 0))
        return failure();
    }
    if (lowest > highest)
      return parser.emitError(place, "no size lies from ") << lowest << " to " << highest;
    size = Size::symbol(name, lowest, highest);
    return parser.parseRSquare();
  }

  ParseResult piece(Size &size) {
    Size length;
    int64_t depth = 0;
    if (sum(size) || parser.parseComma() || sum(length) || parser.parseComma() || integer(depth, 0))
      return failure();
    if (length.lowest() < 1)
      return parser.emitError(start, "a piece needs a length of at least 1");
    size = Size::piece(size, length, depth);
    return parser.parseRParen();
  }

  ParseResult headroom(Size &size) {
    Size cap;
    if (sum(size) || parser.parseComma() || sum(cap))
      return failure();
    auto is = [](Size x, Atom::Kind kind) { return x.atom() && x.atom()->kind == kind; };
    bool isCap = cap.isConstant() ? cap.lowest() >= 1 && cap.lowest() <= Size::maxHeadroom
                                  : is(cap, Atom::Kind::Headroom);
    if (!is(size, Atom::Kind::Symbol) || !isCap)
      return parser.emitError(start, "a headroom takes a name, and another or a number from 1 to ")
             << Size::maxHeadroom;
    size = Size::headroom(*size.atom(), cap);
    return parser.parseRParen();
  }

  AsmParser &parser;
  SMLoc start;
};

class AtomFinder {
public:
  AtomFinder() {
    walker.addWalk([&](SizeAttr size) { add(size.getValue()); });
    walker.addWalk([&](SizesAttr sizes) { add(sizes.getValues()); });
    walker.addWalk([&](TensorType tensor) { add(tensor.getSizes()); });
  }

  void add(ArrayRef<Size> sizes) {
    for (Size size : sizes)
      size.forEachAtom([&](const Atom &atom) { atoms.insert(&atom); });
  }

  void add(TypeRange types) {
    for (Type type : types)
      if (auto tensor = dyn_cast<TensorType>(type))
        add(tensor.getSizes());
  }

  AttrTypeWalker walker;
  llvm::SmallSetVector<const Atom *, 4> atoms;
};

} // namespace

bool isSize(Attribute attribute) {
  auto integer = dyn_cast<IntegerAttr>(attribute);
  return integer ? integer.getType().isSignlessInteger(64) : isa<SizeAttr>(attribute);
}

Size sizeOf(Attribute attribute) {
  auto integer = dyn_cast<IntegerAttr>(attribute);
  return integer ? integer.getInt() : cast<SizeAttr>(attribute).getValue();
}

Attribute attributeOf(MLIRContext *context, Size size) {
  if (size.isConstant())
    return IntegerAttr::get(IntegerType::get(context, 64), size.lowest());
  return SizeAttr::get(context, size);
}

ParseResult parseSize(AsmParser &parser, Attribute &outSize) {
  Size size;
  if (SizeParser(parser).sum(size))
    return failure();
  outSize = attributeOf(parser.getContext(), size);
  return success();
}

void printSize(AsmPrinter &printer, Operation *, Attribute size) { printer << sizeOf(size).text(); }

ParseResult parseSizes(AsmParser &parser, SizesAttr &outSizes) {
  SmallVector<Size> sizes;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                     [&] { return SizeParser(parser).sum(sizes.emplace_back()); }))
    return failure();
  outSizes = SizesAttr::get(parser.getContext(), sizes);
  return success();
}

void printSizes(AsmPrinter &printer, Operation *, SizesAttr sizes) {
  printer << '[';
  llvm::interleaveComma(sizes.getValues(), printer, [&](Size size) { printer << size.text(); });
  printer << ']';
}

Attribute SizeAttr::parse(AsmParser &parser, Type) {
  Size size;
  if (parser.parseLess() || SizeParser(parser).sum(size) || parser.parseGreater())
    return {};
  return get(parser.getContext(), size);
}

void SizeAttr::print(AsmPrinter &printer) const { printer << '<' << getValue().text() << '>'; }

Attribute SizesAttr::parse(AsmParser &parser, Type) {
  SizesAttr sizes;
  return parser.parseLess() || parseSizes(parser, sizes) || parser.parseGreater() ? nullptr : sizes;
}

void SizesAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printSizes(printer, nullptr, *this);
  printer << '>';
}

Type TensorType::parse(AsmParser &parser) {
  if (parser.parseLess())
    return {};
  SmallVector<Size> sizes;
  SmallVector<int64_t> bounds;
  Type element;
  while (!element) {
    SMLoc place = parser.getCurrentLocation();
    // A parenthesis would start the type of a function.
    bool isOpen = succeeded(parser.parseOptionalLParen());
    if (OptionalParseResult parsed =
            isOpen ? OptionalParseResult() : parser.parseOptionalType(element);
        parsed.has_value()) {
      if (failed(*parsed))
        return {};
      if (!element.isIntOrFloat()) {
        parser.emitError(place, "expected a size or a type of elements");
        return {};
      }
      continue;
    }
    Size &size = sizes.emplace_back();
    if (SizeParser(parser).sum(size, isOpen) || parser.parseXInDimensionList())
      return {};
    if (size.lowest() < 0) {
      parser.emitError(place, "the size ") << size << " can be negative";
      return {};
    }
    bounds.push_back(size.highest());
  }
  if (parser.parseGreater())
    return {};
  if (llvm::all_of(sizes, std::mem_fn(&Size::isConstant)))
    return RankedTensorType::get(bounds, element);
  return get(parser.getContext(), sizes, bounds, element);
}

void TensorType::print(AsmPrinter &printer) const {
  printer << '<';
  for (Size size : getSizes())
    printer << size.text() << " x ";
  printer << getElementType() << '>';
}

ShapedType TensorType::cloneWith(std::optional<ArrayRef<int64_t>> shape, Type elementType) const {
  if (shape)
    return RankedTensorType::get(*shape, elementType);
  return get(getContext(), getSizes(), getShape(), elementType);
}

SmallVector<const Atom *> atomsIn(Operation *op) {
  AtomFinder finder;
  op->walk([&](Operation *inner) {
    finder.add(inner->getOperandTypes());
    finder.add(inner->getResultTypes());
    finder.walker.walk(inner->getAttrDictionary());
  });
  return llvm::to_vector(finder.atoms);
}

SmallVector<const Atom *> atomsIn(TypeRange types) {
  AtomFinder finder;
  finder.add(types);
  return llvm::to_vector(finder.atoms);
}

bool stretches(Operation *op) {
  return llvm::any_of(atomsIn(op),
                      [](const Atom *atom) { return atom->kind == Atom::Kind::Headroom; });
}

} // namespace berth::bounded
