// BindEntries: turns everything that lives outside the arena into a binding.
//
// Expects: the optimizer attached.
// Ensures: each function is a plan.entry, and reaches state, inputs, outputs and constants
//   through plan.read and plan.write. Each written value is a graph.copy of its own. The model's
//   buffers are written at the end, after every check that could stop the step. A split entry
//   stays whole, and is described as in SplitEntries.h. A variant's own bindings name the places
//   that they share (Places.h).

#define GEN_PASS_DEF_BINDENTRIES
#include "dialects/Names.h"
#include "dialects/graph/Entry.h"
#include "passes/Passes.h"
#include "passes/State.h"
#include "passes/kernels/Places.h"
#include "passes/kernels/SplitEntries.h"
#include "passes/quantize/WeightView.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <set>

using namespace mlir;

namespace berth::kernels {
namespace {

/// The type that users know a tensor by; see lower-unsigned.
TensorType outerType(Type type, bool isUnsigned) {
  auto tensor = cast<TensorType>(type);
  return isUnsigned ? tensor.clone(IntegerType::get(type.getContext(), 8, IntegerType::Unsigned))
                    : tensor;
}

class Binder {
public:
  explicit Binder(ModuleOp model) : model(model), rewriter(model.getContext()) {
    for (Operation &op : *model.getBody())
      for (StringRef name : namesOf(&op))
        owners[name] = op.getLoc();
  }

  LogicalResult run() {
    auto entries = llvm::to_vector(model.getOps<func::FuncOp>());
    for (Operation &op : llvm::make_early_inc_range(*model.getBody()))
      bindState(&op);
    for (func::FuncOp entry : entries) {
      entry->moveBefore(model.getBody(), model.getBody()->end());
      firstEntry = firstEntry ? firstEntry : entry;
      bindBody(entry);
      if (graph::entryKind(entry) == graph::EntryKind::Train)
        checkSameTraining(entry);
      rewriter.setInsertionPointAfter(entry);
      auto bound = plan::EntryOp::create(rewriter, entry.getLoc(), entry.getName(), kindOf(entry));
      if (bound.getKind() == plan::EntryKind::split)
        bindBackwards(entry, bound);
      bindSignature(entry, bound);
    }
    for (func::FuncOp entry : entries)
      entry.erase();
    markPlaces();
    listSizes();
    return success(!clashed);
  }

private:
  void bindState(Operation *op) {
    auto replace = [&](auto state, plan::Role role, StringAttr owner, StringAttr slot,
                       IntegerAttr group) {
      if (role == plan::Role::trainable || role == plan::Role::gradient ||
          role == plan::Role::accumulator)
        trainedState.insert(state.getSymName());
      rewriter.setInsertionPoint(op);
      auto binding = plan::BindingOp::create(
          rewriter, op->getLoc(), state.getSymName(), role,
          outerType(state.getType(), op->hasAttr(plan::unsignedAttribute)),
          state.getInitializerAttr(), state.getAliasesAttr(), owner, slot, group);
      for (StringRef key : {quantize::quantizedAttribute, quantize::quantizedFromAttribute})
        if (Attribute value = op->getAttr(key))
          binding->setAttr(key, value);
      rewriter.eraseOp(op);
    };
    if (auto parameter = dyn_cast<graph::ParameterOp>(op)) {
      bool frozen = parameter.getTraining() == graph::Training::frozen;
      replace(parameter, frozen ? plan::Role::frozen : plan::Role::trainable, {}, {},
              frozen ? IntegerAttr() : rewriter.getI64IntegerAttr(parameter.getGroup()));
    } else if (auto buffer = dyn_cast<graph::BufferOp>(op)) {
      plan::Role role =
          plan::symbolizeRole(buffer.getRole().value_or("")).value_or(plan::Role::buffer);
      if (role == plan::Role::buffer)
        modelBuffers.insert(buffer.getSymName());
      replace(buffer, role, buffer.getOwnerAttr(), buffer.getSlotAttr(), buffer.getGroupAttr());
    }
  }

  void reserve(Location loc, const Twine &name, StringRef purpose) {
    if (auto [owner, fresh] = owners.try_emplace(name.str(), loc); !fresh) {
      emitError(*owner->second) << "the name '" << name << "' is needed for " << purpose;
      clashed = true;
    }
  }

  plan::BindingOp declare(Location loc, const Twine &name, plan::Role role, Type type) {
    reserve(loc, name,
            role == plan::Role::saved ? "a saved block" : ("an " + stringifyRole(role)).str());
    OpBuilder top(firstEntry);
    return plan::BindingOp::create(top, loc, name.str(), role, cast<TensorType>(type), Attribute(),
                                   ArrayAttr(), StringAttr(), StringAttr(), IntegerAttr());
  }

  /// Declares "ENTRY.SLOT". For a gradient, `owner` is the slot of what it is the gradient of.
  FlatSymbolRefAttr declareFor(func::FuncOp entry, Location loc, const Twine &slot, plan::Role role,
                               Type type, StringRef owner = {}) {
    plan::BindingOp binding = declare(loc, entry.getName() + "." + slot, role, type);
    binding.setSlot(slot.str());
    if (!owner.empty())
      binding.setOwner((entry.getName() + "." + owner).str());
    if (StringRef original = graph::originalName(entry); original != entry.getName())
      places[binding.getSymNameAttr()] = rewriter.getStringAttr(original + "." + slot);
    return FlatSymbolRefAttr::get(binding);
  }

  void listSizes() {
    SmallVector<Type> types;
    for (auto binding : model.getOps<plan::BindingOp>())
      types.push_back(binding.getType());
    Shape sizes;
    for (const Atom *atom : bounded::atomsIn(types))
      if (atom->kind == Atom::Kind::Symbol)
        sizes.push_back(atom->size());
    if (!sizes.empty())
      model->setAttr(plan::sizesAttribute, bounded::SizesAttr::get(model.getContext(), sizes));
  }

  /// A name may mean an input in one variant and an output in another: those lie apart.
  void markPlaces() {
    DenseMap<StringAttr, plan::Role> roles;
    for (auto binding : model.getOps<plan::BindingOp>())
      roles[binding.getSymNameAttr()] = binding.getRole();
    for (auto binding : model.getOps<plan::BindingOp>())
      if (StringAttr place = places.lookup(binding.getSymNameAttr()))
        if (roles.try_emplace(place, binding.getRole()).first->second == binding.getRole())
          binding->setAttr(placeAttribute, place);
  }

  /// A group of parameters has one count of steps, which would be wrong for one that some shapes
  /// leave out.
  void checkSameTraining(func::FuncOp entry) {
    std::set<StringRef> trained;
    for (auto update : entry.getOps<plan::WriteOp>())
      if (trainedState.contains(update.getBinding()))
        trained.insert(update.getBinding());
    auto &[first, expected] =
        trainedByFirst.try_emplace(graph::originalName(entry), entry, trained).first->second;
    SmallVector<StringRef> differing;
    std::ranges::set_symmetric_difference(trained, expected, std::back_inserter(differing));
    if (differing.empty())
      return;
    emitError(entry.getLoc()) << "all shapes must train the same parameters, but of @"
                              << first.getName() << " and @" << entry.getName() << " only @"
                              << (trained.contains(differing[0]) ? entry : first).getName()
                              << " changes '" << differing[0] << "'";
    clashed = true;
  }

  /// Null for an empty tensor.
  plan::WriteOp write(Location loc, FlatSymbolRefAttr binding, Value value) {
    if (maxElementsOf(value) == 0)
      return {};
    Value copy = graph::CopyOp::create(rewriter, loc, value);
    return plan::WriteOp::create(rewriter, loc, binding, IntegerAttr(), copy);
  }

  void bindConstant(graph::ConstantOp constant) {
    FlatSymbolRefAttr &binding = constants[constant.getValue()];
    if (!binding) {
      std::string name = "constant." + std::to_string(constants.size() - 1);
      while (owners.contains(name))
        name += '_';
      plan::BindingOp declared =
          declare(constant.getLoc(), name, plan::Role::constant, constant.getType());
      declared.setInitializerAttr(constant.getValue());
      binding = FlatSymbolRefAttr::get(declared);
    }
    rewriter.replaceOpWithNewOp<plan::ReadOp>(constant, constant.getType(), binding);
  }

  void bindBody(func::FuncOp entry) {
    Operation *endOfCall = entry.front().getTerminator();
    if (auto boundaries = entry.getOps<graph::BackwardOp>();
        !boundaries.empty() && graph::entryKind(entry) == graph::EntryKind::Split)
      endOfCall = *boundaries.begin();
    for (Operation &op : llvm::make_early_inc_range(entry.front())) {
      rewriter.setInsertionPoint(&op);
      if (auto read = dyn_cast<graph::ReadOp>(op)) {
        rewriter.replaceOpWithNewOp<plan::ReadOp>(read, read.getType(), read.getStateAttr());
      } else if (auto update = dyn_cast<graph::WriteOp>(op)) {
        if (modelBuffers.contains(update.getState()))
          rewriter.setInsertionPoint(endOfCall);
        write(update.getLoc(), update.getStateAttr(), update.getValue());
        rewriter.eraseOp(update);
      } else if (auto constant = dyn_cast<graph::ConstantOp>(op)) {
        if (!constant.getValue().isSplat() && elementsOf(constant) != 0)
          bindConstant(constant);
      } else if (isa<graph::BackwardOp>(op) && op.getNumResults() == 0) {
        rewriter.replaceOpWithNewOp<plan::BoundaryOp>(&op);
      }
    }
  }

  /// The binding `NAME.grad` of an argument or result, which all backwards of an entry share.
  FlatSymbolRefAttr gradientOf(func::FuncOp entry, StringRef name, plan::Role role, Type type) {
    std::string full = (entry.getName() + "." + name + ".grad").str();
    FlatSymbolRefAttr &binding = gradients[full];
    if (!binding)
      binding = declareFor(entry, entry.getLoc(), name + ".grad", role, type, name);
    return binding;
  }

  /// The first backward is for all results; the names of the others list theirs.
  DictionaryAttr bindCotangents(func::FuncOp entry, graph::BackwardOp boundary, bool isFirst) {
    plan::BoundaryOp::create(rewriter, boundary.getLoc());
    SmallVector<Attribute> bindings;
    SmallVector<std::string> results;
    for (auto [number, cotangent] : llvm::zip_equal(boundary.getOf(), boundary.getCotangents())) {
      results.push_back(graph::outputName(entry, number));
      auto binding = gradientOf(entry, results.back(), plan::Role::input, cotangent.getType());
      cotangent.replaceAllUsesWith(
          plan::ReadOp::create(rewriter, boundary.getLoc(), cotangent.getType(), binding));
      bindings.push_back(binding);
    }
    StringAttr name = rewriter.getStringAttr(entry.getName() + ".backward" +
                                             (isFirst ? "" : "." + llvm::join(results, "+")));
    reserve(entry.getLoc(), name.getValue(), "an entry");
    rewriter.eraseOp(boundary);
    return rewriter.getDictionaryAttr(
        {{split::nameKey, name}, {split::cotangentsKey, rewriter.getArrayAttr(bindings)}});
  }

  void bindBackwards(func::FuncOp entry, plan::EntryOp bound) {
    SmallVector<Attribute> backwards;
    auto claim = [&](plan::WriteOp update) {
      if (update && !backwards.empty())
        update->setAttr(split::backwardAttribute,
                        rewriter.getI64IntegerAttr(std::ssize(backwards) - 1));
    };
    for (Operation &op : llvm::make_early_inc_range(entry.front())) {
      rewriter.setInsertionPoint(&op);
      if (auto boundary = dyn_cast<graph::BackwardOp>(op)) {
        backwards.push_back(bindCotangents(entry, boundary, backwards.empty()));
      } else if (auto gradient = dyn_cast<graph::GradientOp>(op)) {
        std::string name = graph::inputName(entry, cast<IntegerAttr>(gradient.getOf()).getInt());
        Value value = gradient.getValue();
        claim(write(op.getLoc(), gradientOf(entry, name, plan::Role::output, value.getType()),
                    value));
        rewriter.eraseOp(gradient);
      } else {
        claim(dyn_cast<plan::WriteOp>(op));
      }
    }
    reserve(entry.getLoc(), entry.getName() + split::forwardSuffix, "an entry");
    bound.setBackwardsAttr(rewriter.getArrayAttr(backwards));
    bound.setSavedAttr(declareFor(entry, entry.getLoc(), "saved", plan::Role::saved,
                                  TensorType::get(Size(0), rewriter.getI8Type())));
  }

  static plan::EntryKind kindOf(func::FuncOp entry) {
    graph::EntryKind kind = graph::entryKind(entry);
    if (kind == graph::EntryKind::Split)
      return plan::EntryKind::split;
    if (kind == graph::EntryKind::Update)
      return plan::EntryKind::update;
    return kind == graph::EntryKind::Train ? plan::EntryKind::train : plan::EntryKind::evaluate;
  }

  void bindSignature(func::FuncOp entry, plan::EntryOp bound) {
    Block &body = entry.front();
    SmallVector<Attribute> inputs;
    rewriter.setInsertionPointToStart(&body);
    for (BlockArgument argument : body.getArguments()) {
      unsigned number = argument.getArgNumber();
      auto binding =
          declareFor(entry, argument.getLoc(), graph::inputName(entry, number), plan::Role::input,
                     outerType(argument.getType(),
                               entry.getArgAttr(number, plan::unsignedAttribute) != nullptr));
      argument.replaceAllUsesWith(
          plan::ReadOp::create(rewriter, argument.getLoc(), argument.getType(), binding));
      inputs.push_back(binding);
    }

    SmallVector<Attribute> outputs;
    Operation *results = body.getTerminator();
    for (auto [number, value] : llvm::enumerate(results->getOperands())) {
      auto owner = entry.getResultAttrOfType<StringAttr>(number, gradientOfAttribute);
      bool isUnsigned = entry.getResultAttr(number, plan::unsignedAttribute) != nullptr;
      auto binding =
          declareFor(entry, value.getLoc(), graph::outputName(entry, number), plan::Role::output,
                     outerType(value.getType(), isUnsigned), owner ? owner.getValue() : "");
      // As soon as it exists, so that what it is made from can die.
      rewriter.setInsertionPointAfterValue(value);
      write(value.getLoc(), binding, value);
      outputs.push_back(binding);
    }

    bound.setInputsAttr(rewriter.getArrayAttr(inputs));
    bound.setOutputsAttr(rewriter.getArrayAttr(outputs));
    bound.setAccumulationAttr(
        entry->getAttrOfType<plan::AccumulationAttr>(plan::accumulationAttribute));
    rewriter.setInsertionPoint(results);
    plan::ReturnOp::create(rewriter, results->getLoc());
    results->erase();
    bound.front().getOperations().splice(bound.front().end(), body.getOperations());
  }

  ModuleOp model;
  IRRewriter rewriter;
  func::FuncOp firstEntry;
  llvm::StringMap<std::optional<Location>> owners;
  llvm::StringSet<> modelBuffers;
  llvm::StringSet<> trainedState;
  /// By the name of an original: the first of its variants that trains, and what that changes.
  llvm::StringMap<std::pair<func::FuncOp, std::set<StringRef>>> trainedByFirst;
  DenseMap<Attribute, FlatSymbolRefAttr> constants;
  llvm::StringMap<FlatSymbolRefAttr> gradients;
  DenseMap<StringAttr, StringAttr> places;
  bool clashed = false;
};

struct BindEntries : impl::BindEntriesBase<BindEntries> {
  void transform() override {
    if (failed(Binder(getOperation()).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace berth::kernels
