// CheckModel: rejects IR that is well formed, but is not a model.
//
// Ensures: only public graph ops, in straight-line entries; a scalar loss in each
//   entry that trains; writes only to buffers, once an entry; no attribute that would be ignored.
//   Each size has one range, and gets its value before it is used. Every fault is reported, not
//   just the first.

#define GEN_PASS_DEF_CHECKMODEL
#include "dialects/ElementTypes.h"
#include "dialects/graph/Entry.h"
#include "dialects/graph/Inference.h"
#include "dialects/plan/PlanOps.h"
#include "passes/Passes.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace berth::model {
namespace {

/// Routines take views of this many axes, and some passes add one.
constexpr int64_t maxRank = 8;
constexpr size_t maxSizes = 64;

bool isTheCompilers(Operation *op, StringRef attribute) {
  return isa<graph::BufferOp>(op) &&
         llvm::is_contained({"role", "owner", "slot", "group"}, attribute);
}

/// A model's own check may say what its failure means.
bool isMessage(Operation *op, NamedAttribute attribute) {
  return isa<graph::CheckIndexOp>(op) && attribute.getName() == plan::messageAttribute &&
         isa<StringAttr>(attribute.getValue());
}

struct CheckModel : impl::CheckModelBase<CheckModel> {
  void transform() override {
    ModuleOp model = getOperation();
    SymbolTable symbols(model);
    if (model.getOps<func::FuncOp>().empty())
      reject(model) << "the model has no entry: add a func.func that returns a loss";
    model.walk([&](Operation *op) { checkAttributes(op, op->getRawDictionaryAttrs()); });
    for (Operation &op : *model.getBody()) {
      if (auto entry = dyn_cast<func::FuncOp>(op))
        checkEntry(entry, symbols);
      else if (isa<graph::ParameterOp, graph::BufferOp>(op))
        checkState(&op, symbols);
      else
        reject(&op) << "only parameters, buffers and functions may stand at the top level, not "
                    << op.getName();
    }
    stateNames.clear();
    ranges.clear();
    callersSizes.clear();
  }

  InFlightDiagnostic reject(Operation *op) {
    signalPassFailure();
    return emitError(op->getLoc());
  }

  void reportUnknown(Operation *op, StringRef name) {
    InFlightDiagnostic error = reject(op) << op->getName() << " has no attribute '" << name << "'";
    auto known = llvm::filter_to_vector(op->getName().getAttributeNames(), [&](StringAttr each) {
      return !llvm::is_contained({"operandSegmentSizes", "sym_name"}, each.getValue()) &&
             !isTheCompilers(op, each);
    });
    if (isa_and_present<graph::GraphDialect>(op->getDialect()) && !known.empty())
      error << ", only " << llvm::join(SmallVector<StringRef>(known.begin(), known.end()), ", ");
  }

  /// The dialect's verifier checks those that have its prefix.
  void checkAttributes(Operation *op, DictionaryAttr attributes) {
    for (NamedAttribute attribute : attributes ? attributes.getValue() : ArrayRef<NamedAttribute>())
      if (!attribute.getName().strref().starts_with("graph.") && !isMessage(op, attribute))
        reportUnknown(op, attribute.getName());
  }

  void checkType(Operation *op, Type type) {
    if (failed(graph::verifyTensorType(op->getLoc(), type)))
      return signalPassFailure();
    Type element = getElementTypeOrSelf(type);
    if (!findElementType(element))
      reject(op) << "elements must be one of "
                 << llvm::join(llvm::map_range(runtime::elementTypes,
                                               std::mem_fn(&runtime::ElementType::inIr)),
                               ", ")
                 << ", not " << element;
    if (cast<ShapedType>(type).getRank() > maxRank)
      reject(op) << type << " has more than " << maxRank << " axes";
  }

  void checkState(Operation *state, SymbolTable &symbols) {
    checkType(state, state->getAttrOfType<TypeAttr>("type").getValue());
    for (NamedAttribute attribute : state->getAttrs())
      if (isTheCompilers(state, attribute.getName()))
        reject(state) << "only the compiler may give a buffer a " << attribute.getName().getValue();
    if (auto aliases = state->getAttrOfType<ArrayAttr>("aliases"))
      for (StringRef alias : aliases.getAsValueRange<StringAttr>())
        if (symbols.lookup(alias) || !stateNames.insert(alias).second)
          reject(state) << "the alias '" << alias << "' already names something else";
  }

  void checkEntry(func::FuncOp entry, SymbolTable &symbols) {
    if (!entry.getBody().hasOneBlock()) {
      reject(entry) << "entry @" << entry.getName() << " needs a body of one block";
      return;
    }
    if (graph::entryKind(entry) == graph::EntryKind::Update)
      reject(entry) << "only the compiler may make an entry that updates";
    checkSignature(entry);
    checkSizes(entry);
    DenseSet<Attribute> written;
    for (Operation &op : entry.front().without_terminator()) {
      if (!isa_and_present<graph::GraphDialect>(op.getDialect()) ||
          op.hasTrait<graph::Internal>()) {
        reject(&op) << op.getName() << " may not appear in a model";
        continue;
      }
      for (Type type : op.getResultTypes())
        checkType(&op, type);
      if (auto write = dyn_cast<graph::WriteOp>(op)) {
        if (!symbols.lookup<graph::BufferOp>(write.getState()))
          reject(write) << write.getStateAttr() << " is a parameter: only the optimizer writes it";
        else if (!written.insert(write.getStateAttr()).second)
          reject(write) << write.getStateAttr() << " is written twice in one entry";
      }
    }
  }

  void checkSizes(func::FuncOp entry) {
    SmallVector<const Atom *> given = bounded::atomsIn(entry.getArgumentTypes());
    llvm::SmallPtrSet<const Atom *, 8> known(llvm::from_range, given);
    auto checkRange = [&](Operation *op, const Atom *atom) {
      const Atom *first = ranges.try_emplace(atom->name, atom).first->second;
      if (atom->kind == Atom::Kind::Piece || atom->kind == Atom::Kind::Headroom)
        reject(op) << "only the compiler may make " << atom->text;
      else if (atom->kind == Atom::Kind::Symbol && first != atom)
        reject(op) << "the size " << atom->text << " is " << first->text << " elsewhere";
    };
    for (const Atom *atom : given)
      checkRange(entry, atom);
    callersSizes.insert_range(given);
    if (callersSizes.size() > maxSizes)
      reject(entry) << "the model's inputs have more than " << maxSizes << " sizes";
    for (Operation &op : entry.front())
      for (const Atom *atom : bounded::atomsIn(&op)) {
        if (!known.insert(atom).second)
          continue;
        checkRange(&op, atom);
        auto counting = dyn_cast<graph::NonzeroOp>(op);
        if (atom->kind == Atom::Kind::Symbol && (!counting || elementsOf(counting) != atom->size()))
          reject(&op)
              << "the size '" << atom->name
              << "' has no value here: no argument has it, and no graph.nonzero has computed it";
      }
    for (const Atom *atom : bounded::atomsIn(entry.getResultTypes()))
      if (atom->kind == Atom::Kind::Symbol && !llvm::is_contained(given, atom))
        reject(entry.front().getTerminator())
            << "a result cannot have the size '" << atom->name
            << "', which is known only during the step; reduce it, or return it with a mask";
  }

  void checkSignature(func::FuncOp entry) {
    llvm::StringSet<> names;
    auto checkName = [&](const std::string &name) {
      if (!names.insert(name).second)
        reject(entry) << "entry @" << entry.getName() << " has two tensors named '" << name << "'";
    };
    for (auto [number, type] : llvm::enumerate(entry.getArgumentTypes())) {
      checkType(entry, type);
      checkName(graph::inputName(entry, number));
      checkAttributes(entry, entry.getArgAttrDict(number));
    }
    for (unsigned number = 0; number < entry.getNumResults(); ++number) {
      checkName(graph::outputName(entry, number));
      checkAttributes(entry, entry.getResultAttrDict(number));
    }

    if (graph::entryKind(entry) != graph::EntryKind::Train)
      return;
    auto loss =
        entry.getNumResults() == 0 ? nullptr : dyn_cast<TensorType>(entry.getResultTypes()[0]);
    if (!loss || loss.getRank() != 0 || !isa<FloatType>(loss.getElementType()))
      reject(entry.front().getTerminator())
          << "entry @" << entry.getName() << " trains, so it must first return a scalar loss such "
          << "as tensor<f32>, not (" << entry.getResultTypes() << ")";
  }

  llvm::StringSet<> stateNames;
  llvm::StringMap<const Atom *> ranges;
  DenseSet<const Atom *> callersSizes;
};

} // namespace
} // namespace berth::model
