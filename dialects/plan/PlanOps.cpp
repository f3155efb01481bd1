// Registers the plan dialect, verifies its ops, and answers questions about its kernels.

#include "dialects/plan/PlanOps.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

using berth::bounded::parseSize;
using berth::bounded::parseSizes;
using berth::bounded::printSize;
using berth::bounded::printSizes;

#include "dialects/plan/PlanDialect.cpp.inc"
#include "dialects/plan/PlanEnums.cpp.inc"
#include "dialects/plan/PlanInterfaces.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "dialects/plan/PlanTypes.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/plan/PlanAttributes.cpp.inc"

#define GET_OP_CLASSES
#include "dialects/plan/PlanOps.cpp.inc"

namespace berth::plan {

void PlanDialect::initialize() {
  addTypes<BufferType>();
  addAttributes<AccumulationAttr, ViewAttr>();
  addOperations<
#define GET_OP_LIST
#include "dialects/plan/PlanOps.cpp.inc"
      >();
}

Attribute ViewAttr::parse(AsmParser &parser, Type) {
  bounded::SizesAttr sizes, strides;
  Attribute offset;
  if (parser.parseLess() || parseSizes(parser, sizes) || parser.parseKeyword("by") ||
      parseSizes(parser, strides) || parser.parseKeyword("at") || parseSize(parser, offset) ||
      parser.parseGreater())
    return {};
  return get(parser.getContext(), offset, sizes, strides);
}

void ViewAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printSizes(printer, nullptr, getSizesAttr());
  printer << " by ";
  printSizes(printer, nullptr, getStridesAttr());
  printer << " at " << getOffset().text() << '>';
}

static ArrayRef<Size> sizesNamed(Operation *op, StringRef name) {
  auto sizes = op->getAttrOfType<bounded::SizesAttr>(name);
  return sizes ? sizes.getValues() : ArrayRef<Size>();
}

ArrayRef<Size> givenSizes(ModuleOp module) { return sizesNamed(module, sizesAttribute); }
ArrayRef<Size> countsOf(Operation *kernel) { return sizesNamed(kernel, countsAttribute); }
ArrayRef<Size> stridesIn(Operation *op) { return sizesNamed(op, "strides"); }

void addCounts(KernelOpInterface kernel, ArrayRef<Size> counts) {
  if (counts.empty())
    return;
  Builder b(kernel);
  SmallVector<Type> inputs(kernel.getSignature().getInputs());
  inputs.append(counts.size(), TensorType::get({}, b.getI64Type()));
  kernel->setAttr("signature",
                  TypeAttr::get(b.getFunctionType(inputs, kernel.getSignature().getResults())));
  kernel->setAttr(countsAttribute, bounded::SizesAttr::get(b.getContext(), counts));
}

bool isWhole(ViewAttr view, Type tensor) {
  Size covered = 1;
  ArrayRef<Size> sizes = view.getSizes();
  ArrayRef<Size> strides = view.getStrides();
  for (auto [size, stride] : llvm::zip_equal(llvm::reverse(sizes), llvm::reverse(strides))) {
    if (size != 1 && stride != covered)
      return false;
    covered *= size;
  }
  return view.getOffset() == 0 && covered == cast<TensorType>(tensor).getNumElements();
}

static LogicalResult verifySignature(KernelOpInterface kernel) {
  FunctionType signature = kernel.getSignature();
  for (Type type : llvm::concat<const Type>(signature.getInputs(), signature.getResults()))
    if (!TensorType::isSound(type))
      return kernel.emitOpError("works on statically shaped tensors, not ") << type;
  if (countsOf(kernel).size() > signature.getNumInputs())
    return kernel.emitOpError("has more counts than operands");
  return success();
}

LogicalResult RoutineOp::verify() {
  size_t present = 0;
  for (Attribute entry : getViews()) {
    if (isa<TypeAttr>(entry))
      continue;
    auto view = dyn_cast<ViewAttr>(entry);
    if (!view || view.getSizes().size() != view.getStrides().size())
      return emitOpError("needs an element type, or a view with a stride for each size, not ")
             << entry;
    ++present;
  }
  size_t tensors =
      getSignature().getNumInputs() - countsOf(*this).size() + getSignature().getNumResults();
  if (present != tensors)
    return emitOpError("has ") << present << " views for " << tensors << " tensors";
  return verifySignature(*this);
}

bool RoutineOp::mayOverwrite(unsigned result, unsigned operand) {
  return result == 0 && llvm::is_contained(getOverwrites(), operand);
}

uint64_t RoutineOp::getSetting(StringRef name) {
  for (auto setting : getSettings().getAsRange<ArrayAttr>())
    if (auto value = dyn_cast<IntegerAttr>(setting[1]);
        value && cast<StringAttr>(setting[0]) == name)
      return value.getValue().getZExtValue();
  return 0;
}

// A routine without results can have no other purpose.
bool RoutineOp::canFault() { return getSignature().getNumResults() == 0; }

LogicalResult TransferOp::verify() {
  auto types = llvm::to_vector(
      llvm::concat<const Type>(getSignature().getInputs(), getSignature().getResults()));
  size_t results = getMotion() == Motion::wait ? 0 : 1;
  if (types.size() != 2 || types[0] != types[1] || getSignature().getNumResults() != results)
    return emitOpError("needs a tensor and its copy, not ") << getSignature();
  if (getSpace() == Space::device)
    return emitOpError("needs a space other than the device");
  return verifySignature(*this);
}

bool TransferOp::mayOverwrite(unsigned, unsigned) { return false; }

LogicalResult FusedOp::verifyRegions() {
  size_t loops = getRows().size() + getLanes().size();
  auto verifyAccess = [&](Operation *op, ArrayRef<Type> tensors, int64_t number, Type scalar) {
    if (number < 0 || number >= std::ssize(tensors) ||
        getElementTypeOrSelf(tensors[number]) != scalar)
      return LogicalResult(op->emitOpError("finds no tensor ") << number << " of " << scalar);
    return success();
  };
  for (Operation &op : *getBody()) {
    ArrayRef<Size> strides = stridesIn(&op);
    if (isa<IndexOp, LoadOp, StoreOp>(op) && strides.size() != loops)
      return op.emitOpError("has ") << strides.size() << " strides for " << loops << " loops";
    if (auto load = dyn_cast<LoadOp>(op))
      if (failed(verifyAccess(load, getSignature().getInputs(), load.getSource(), load.getType())))
        return failure();
    if (auto store = dyn_cast<StoreOp>(op))
      if (failed(verifyAccess(store, getSignature().getResults(), store.getDestination(),
                              store.getValue().getType())))
        return failure();
  }
  return verifySignature(*this);
}

// Safe when each element is read only by the lane that then replaces it. A store made once a row
// could race with the row's other threads on a GPU.
bool FusedOp::mayOverwrite(unsigned result, unsigned operand) {
  if (operand + countsOf(*this).size() >= getSignature().getNumInputs() ||
      elementBytes(getSignature().getInput(operand)) !=
          elementBytes(getSignature().getResult(result)))
    return false;
  auto stores = getOps<StoreOp>();
  auto store = llvm::find_if(stores, [&](StoreOp op) { return op.getDestination() == result; });
  if (store == stores.end() || llvm::is_contained((*store).getStrides(), 0))
    return false;
  return llvm::all_of(getOps<LoadOp>(), [&](LoadOp load) {
    return load.getSource() != operand || (load.getStrides() == (*store).getStrides() &&
                                           load.getOffset() == 0 && !load.getShift());
  });
}

void EntryOp::build(OpBuilder &b, OperationState &state, StringRef name, EntryKind kind) {
  Properties &properties = state.getOrAddProperties<Properties>();
  properties.sym_name = b.getStringAttr(name);
  properties.kind = EntryKindAttr::get(b.getContext(), kind);
  state.addRegion()->emplaceBlock();
}

static SmallVector<StringAttr> namesIn(ArrayAttr symbols) {
  if (!symbols)
    return {};
  return llvm::map_to_vector(symbols.getAsRange<FlatSymbolRefAttr>(),
                             [](FlatSymbolRefAttr symbol) { return symbol.getAttr(); });
}

SmallVector<StringAttr> EntryOp::getInputNames() { return namesIn(getInputsAttr()); }
SmallVector<StringAttr> EntryOp::getOutputNames() { return namesIn(getOutputsAttr()); }

LogicalResult EntryOp::verify() {
  if ((getKind() == EntryKind::update) != getAccumulation().has_value())
    return emitOpError("needs an accumulation if it is the update, and otherwise none");
  bool isSplit = getKind() == EntryKind::split;
  if (isSplit != getSaved().has_value() || isSplit != getBackwards().has_value())
    return emitOpError("needs a saved block and backwards if it is split, and otherwise neither");
  return success();
}

LogicalResult EntryOp::verifySymbolUses(SymbolTableCollection &symbols) {
  for (StringAttr name : llvm::concat<StringAttr>(getInputNames(), getOutputNames()))
    if (!symbols.lookupNearestSymbolFrom<BindingOp>(*this, name))
      return emitOpError("finds no binding named ") << name;
  return success();
}

LogicalResult LoopOp::verifyRegions() {
  auto yield = dyn_cast<YieldOp>(getBody()->back());
  if (!yield || !llvm::equal(yield.getOperandTypes(), getResultTypes()) ||
      !llvm::equal(getBody()->getArgumentTypes(), getResultTypes()))
    return emitOpError("needs a body that takes and yields ") << getResultTypes();
  return success();
}

/// Checks that `bytes` at the op's offset lie in its binding.
template <typename Op>
static LogicalResult verifyPlace(Op op, SymbolTableCollection &symbols, int64_t bytes) {
  auto binding = symbols.lookupNearestSymbolFrom<BindingOp>(op, op.getBindingAttr());
  if (!binding)
    return op.emitOpError("finds no binding named ") << op.getBindingAttr();
  if (op.getOffset() < 0 || op.getOffset() > bytesOf(binding.getType()) - bytes)
    return op.emitOpError("puts ")
           << bytes << " bytes at " << op.getOffset() << " in " << op.getBindingAttr()
           << ", which has " << bytesOf(binding.getType());
  return success();
}

LogicalResult ReadOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyPlace(*this, symbols, bytesOf(getType()));
}

LogicalResult WriteOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyPlace(*this, symbols, bytesOf(getValue()));
}

LogicalResult BoundOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyPlace(*this, symbols, 0);
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto kernel = symbols.lookupNearestSymbolFrom<KernelOpInterface>(*this, getKernelAttr());
  if (!kernel)
    return emitOpError("finds no kernel named ") << getKernelAttr();
  auto type = FunctionType::get(getContext(), getInputs().getTypes(), getResultTypes());
  if (type != kernel.getSignature())
    return emitOpError("has type ")
           << type << ", but " << getKernelAttr() << " has " << kernel.getSignature();
  if (!getDestinations().empty() && getDestinations().size() != getNumResults())
    return emitOpError("has ") << getDestinations().size() << " buffers for " << getNumResults()
                               << " results";
  return success();
}

} // namespace berth::plan
