// BindEntries: turns everything that lives outside the arena into a binding.
//
// Expects: the optimizer attached.
// Ensures: entries have no arguments or results, and reach state, inputs, outputs and constants
//   through plan.read and plan.write. Each written value is a graph.copy of its own. The model's
//   buffers are written at the end, after every check that could stop the step. A split entry
//   stays whole, and is described as in SplitEntries.h. A variant's own bindings name the places
//   that they share (Places.h).

#include "dialects/Names.h"
#include "dialects/graph/Entry.h"
#include "passes/Passes.h"
#include "passes/kernels/Places.h"
#include "passes/kernels/SplitEntries.h"
#include "passes/quantize/WeightView.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <set>

using namespace mlir;

namespace berth {
#define GEN_PASS_DEF_BINDENTRIES
#include "passes/Passes.h.inc"

namespace {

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
      if (graph::entryKind(entry) == graph::EntryKind::Split)
        bindBackwards(entry);
      bindSignature(entry);
    }
    markPlaces();
    return success(!clashed);
  }

private:
  void bindState(Operation *op) {
    auto replace = [&](auto state, plan::Role role) {
      if (role == plan::Role::trainable || role == plan::Role::gradient ||
          role == plan::Role::accumulator)
        trainedState.insert(state.getSymName());
      rewriter.setInsertionPoint(op);
      auto binding =
          plan::BindingOp::create(rewriter, op->getLoc(), state.getSymName(), role, state.getType(),
                                  state.getInitializerAttr(), state.getAliasesAttr());
      for (StringRef key : {quantizedAttribute, quantizedFromAttribute})
        if (Attribute value = op->getAttr(key))
          binding->setAttr(key, value);
      rewriter.eraseOp(op);
    };
    if (auto parameter = dyn_cast<graph::ParameterOp>(op)) {
      bool frozen = parameter.getTraining() == graph::Training::frozen;
      replace(parameter, frozen ? plan::Role::frozen : plan::Role::trainable);
    } else if (auto buffer = dyn_cast<graph::BufferOp>(op)) {
      if (!buffer.getRole())
        modelBuffers.insert(buffer.getSymName());
      replace(buffer,
              plan::symbolizeRole(buffer.getRole().value_or("")).value_or(plan::Role::buffer));
    }
  }

  void reserve(Location loc, const Twine &name, StringRef purpose) {
    if (auto [owner, fresh] = owners.try_emplace(name.str(), loc); !fresh) {
      emitError(*owner->second) << "the name '" << name << "' is needed for " << purpose;
      clashed = true;
    }
  }

  FlatSymbolRefAttr declare(Location loc, const Twine &name, plan::Role role, Type type,
                            Attribute initializer = {}) {
    reserve(loc, name,
            role == plan::Role::saved ? "a saved block" : ("an " + stringifyRole(role)).str());
    OpBuilder top(firstEntry);
    return FlatSymbolRefAttr::get(plan::BindingOp::create(
        top, loc, name.str(), role, cast<RankedTensorType>(type), initializer, ArrayAttr()));
  }

  /// Declares "ENTRY.NAME".
  FlatSymbolRefAttr declareFor(func::FuncOp entry, Location loc, const Twine &name, plan::Role role,
                               Type type) {
    FlatSymbolRefAttr binding = declare(loc, entry.getName() + "." + name, role, type);
    if (StringRef original = graph::originalName(entry); original != entry.getName())
      places[binding.getAttr()] = rewriter.getStringAttr(original + "." + name);
    return binding;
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
    if (elementsOf(value) == 0)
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
      binding = declare(constant.getLoc(), name, plan::Role::constant, constant.getType(),
                        constant.getValue());
    }
    rewriter.replaceOpWithNewOp<plan::ReadOp>(constant, constant.getType(), binding);
  }

  void bindBody(func::FuncOp entry) {
    Operation *endOfCall = entry.front().getTerminator();
    if (auto turns = entry.getOps<graph::BackwardOp>();
        !turns.empty() && graph::entryKind(entry) == graph::EntryKind::Split)
      endOfCall = *turns.begin();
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
        if (!constant.getValue().isSplat() && elementsOf(constant) > 0)
          bindConstant(constant);
      } else if (isa<graph::BackwardOp>(op) && op.getNumResults() == 0) {
        rewriter.replaceOpWithNewOp<plan::TurnOp>(&op);
      }
    }
  }

  /// The binding `NAME.grad` of an argument or result, which all backwards of an entry share.
  FlatSymbolRefAttr gradientOf(func::FuncOp entry, StringRef name, plan::Role role, Type type) {
    std::string full = (entry.getName() + "." + name + ".grad").str();
    FlatSymbolRefAttr &binding = gradients[full];
    if (!binding)
      binding = declareFor(entry, entry.getLoc(), name + ".grad", role, type);
    return binding;
  }

  /// The first backward is for all results; the names of the others list theirs.
  DictionaryAttr bindCotangents(func::FuncOp entry, graph::BackwardOp turn, bool isFirst) {
    plan::TurnOp::create(rewriter, turn.getLoc());
    SmallVector<Attribute> bindings;
    SmallVector<std::string> results;
    for (auto [number, cotangent] : llvm::zip_equal(turn.getOf(), turn.getCotangents())) {
      results.push_back(graph::outputName(entry, number));
      auto binding = gradientOf(entry, results.back(), plan::Role::input, cotangent.getType());
      cotangent.replaceAllUsesWith(
          plan::ReadOp::create(rewriter, turn.getLoc(), cotangent.getType(), binding));
      bindings.push_back(binding);
    }
    StringAttr name = rewriter.getStringAttr(entry.getName() + ".backward" +
                                             (isFirst ? "" : "." + llvm::join(results, "+")));
    reserve(entry.getLoc(), name.getValue(), "an entry");
    rewriter.eraseOp(turn);
    return rewriter.getDictionaryAttr(
        {{split::nameKey, name}, {split::cotangentsKey, rewriter.getArrayAttr(bindings)}});
  }

  void bindBackwards(func::FuncOp entry) {
    SmallVector<Attribute> backwards;
    auto claim = [&](plan::WriteOp update) {
      if (update && !backwards.empty())
        update->setAttr(split::backwardAttribute,
                        rewriter.getI64IntegerAttr(std::ssize(backwards) - 1));
    };
    for (Operation &op : llvm::make_early_inc_range(entry.front())) {
      rewriter.setInsertionPoint(&op);
      if (auto turn = dyn_cast<graph::BackwardOp>(op)) {
        backwards.push_back(bindCotangents(entry, turn, backwards.empty()));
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
    entry->setAttr(split::backwardsAttribute, rewriter.getArrayAttr(backwards));
    entry->setAttr(split::savedAttribute,
                   declareFor(entry, entry.getLoc(), "saved", plan::Role::saved,
                              RankedTensorType::get(0, rewriter.getI8Type())));
  }

  static StringRef kindOf(func::FuncOp entry) {
    graph::EntryKind kind = graph::entryKind(entry);
    if (kind == graph::EntryKind::Split)
      return split::kind;
    if (kind == graph::EntryKind::Update)
      return "update";
    return kind == graph::EntryKind::Train ? "train" : "evaluate";
  }

  void bindSignature(func::FuncOp entry) {
    Block &body = entry.front();
    SmallVector<Attribute> inputs;
    rewriter.setInsertionPointToStart(&body);
    for (BlockArgument argument : body.getArguments()) {
      auto binding =
          declareFor(entry, argument.getLoc(), graph::inputName(entry, argument.getArgNumber()),
                     plan::Role::input, argument.getType());
      argument.replaceAllUsesWith(
          plan::ReadOp::create(rewriter, argument.getLoc(), argument.getType(), binding));
      inputs.push_back(binding);
    }

    SmallVector<Attribute> outputs;
    Operation *results = body.getTerminator();
    for (auto [number, value] : llvm::enumerate(results->getOperands())) {
      auto binding = declareFor(entry, value.getLoc(), graph::outputName(entry, number),
                                plan::Role::output, value.getType());
      // As soon as it exists, so that what it is made from can die.
      rewriter.setInsertionPointAfterValue(value);
      write(value.getLoc(), binding, value);
      outputs.push_back(binding);
    }

    entry->setAttr(plan::kindAttribute, rewriter.getStringAttr(kindOf(entry)));
    entry->removeAttr(graph::entryAttribute);
    entry->removeAttr(graph::variantAttribute);
    entry->setAttr(plan::inputsAttribute, rewriter.getArrayAttr(inputs));
    entry->setAttr(plan::outputsAttribute, rewriter.getArrayAttr(outputs));
    results->setOperands({});
    body.eraseArguments(0, body.getNumArguments());
    entry.removeArgAttrsAttr();
    entry.removeResAttrsAttr();
    entry.setFunctionType(rewriter.getFunctionType({}, {}));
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
  void runOnOperation() override {
    if (failed(Binder(getOperation()).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace berth
