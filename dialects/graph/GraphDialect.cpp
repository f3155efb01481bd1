// Registers the graph dialect, and checks its attributes on modules and functions.

#include "dialects/graph/Entry.h"
#include "dialects/graph/GraphOps.h"
#include "dialects/graph/Layouts.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;

#include "dialects/graph/GraphDialect.cpp.inc"
#include "dialects/graph/GraphEnums.cpp.inc"
#include "dialects/graph/GraphInterfaces.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/graph/GraphAttributes.cpp.inc"

namespace berth::graph {

void GraphDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialects/graph/GraphAttributes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialects/graph/GraphOps.cpp.inc"
      >();
}

Operation *GraphDialect::materializeConstant(OpBuilder &builder, Attribute value, Type type,
                                             Location loc) {
  return ConstantOp::create(builder, loc, type, cast<DenseElementsAttr>(value));
}

static LogicalResult verifyVariant(Operation *variant, Attribute value) {
  auto name = dyn_cast<FlatSymbolRefAttr>(value);
  auto original =
      name ? SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(variant, name) : nullptr;
  if (original && !original->hasAttr(variantAttribute))
    return success();
  return emitError(variant->getLoc())
         << "graph.variant_of must name an entry that is no variant itself, not " << value;
}

LogicalResult GraphDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  if (attribute.getName() == variantAttribute && isa<func::FuncOp>(op))
    return verifyVariant(op, attribute.getValue());
  if (attribute.getName() == versionAttribute && isa<ModuleOp>(op)) {
    auto version = dyn_cast<IntegerAttr>(attribute.getValue());
    if (version && version.getValue().sge(1) && version.getValue().sle(formatVersion))
      return success();
    return emitError(op->getLoc()) << "the model has format version " << attribute.getValue()
                                   << ", but this Berth reads versions 1 to " << formatVersion;
  }
  if (attribute.getName() == layoutsAttribute && isa<ModuleOp>(op)) {
    if (layoutsAsJson(attribute.getValue()))
      return success();
    return emitError(op->getLoc())
           << "graph.layouts must be an array, of only arrays, dictionaries, text and integers";
  }
  if (attribute.getName() == exactAttribute && op->getDialect() == this &&
      op->getNumResults() > 0) {
    if (isa<UnitAttr>(attribute.getValue()))
      return success();
    return emitError(op->getLoc()) << "graph.exact takes no value, not " << attribute.getValue();
  }
  if (attribute.getName() == entryAttribute && isa<func::FuncOp>(op)) {
    auto kind = dyn_cast<StringAttr>(attribute.getValue());
    if (kind && parseEntryKind(kind))
      return success();
    return emitError(op->getLoc())
           << R"(graph.entry must be "train", "evaluate" or "split", not )" << attribute.getValue();
  }
  return emitError(op->getLoc()) << "unknown attribute " << attribute.getName() << " on "
                                 << op->getName();
}

static LogicalResult verifyName(Operation *entry, NamedAttribute attribute, StringRef place) {
  if (attribute.getName() != nameAttribute)
    return emitError(entry->getLoc())
           << "unknown attribute " << attribute.getName() << " on " << place;
  auto name = dyn_cast<StringAttr>(attribute.getValue());
  if (!name || name.empty())
    return emitError(entry->getLoc())
           << "graph.name must be a string that is not empty, not " << attribute.getValue();
  return success();
}

LogicalResult GraphDialect::verifyRegionArgAttribute(Operation *op, unsigned, unsigned argument,
                                                     NamedAttribute attribute) {
  if (attribute.getName() != wrtAttribute)
    return verifyName(op, attribute, "an argument");
  if (!isa<UnitAttr>(attribute.getValue()))
    return emitError(op->getLoc()) << "graph.wrt takes no value, not " << attribute.getValue();
  Type type = cast<FunctionOpInterface>(op).getArgumentTypes()[argument];
  if (!isa<FloatType>(getElementTypeOrSelf(type)))
    return emitError(op->getLoc())
           << "argument " << argument << " is graph.wrt, but " << type << " has no gradient";
  return success();
}

LogicalResult GraphDialect::verifyRegionResultAttribute(Operation *op, unsigned, unsigned,
                                                        NamedAttribute attribute) {
  return verifyName(op, attribute, "a result");
}

Attribute NormalAttr::parse(AsmParser &parser, Type) {
  SMLoc place = parser.getCurrentLocation();
  double deviation = 0;
  if (parser.parseLess() || parser.parseFloat(deviation) || parser.parseGreater())
    return {};
  if (deviation < 0 || !std::isfinite(deviation)) {
    parser.emitError(place, "a standard deviation must be finite and not negative");
    return {};
  }
  return get(parser.getContext(), APFloat(deviation));
}

void NormalAttr::print(AsmPrinter &printer) const { printer << '<' << getDeviation() << '>'; }

Attribute UniformAttr::parse(AsmParser &parser, Type) {
  SMLoc place = parser.getCurrentLocation();
  double low = 0;
  double high = 0;
  if (parser.parseLess() || parser.parseFloat(low) || parser.parseComma() ||
      parser.parseFloat(high) || parser.parseGreater())
    return {};
  if (low > high || !std::isfinite(high - low)) {
    parser.emitError(place, "a uniform range must be finite, with its low end first");
    return {};
  }
  return get(parser.getContext(), APFloat(low), APFloat(high));
}

void UniformAttr::print(AsmPrinter &printer) const {
  printer << '<' << getLow() << ", " << getHigh() << '>';
}

} // namespace berth::graph
