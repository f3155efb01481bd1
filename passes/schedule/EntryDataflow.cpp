// An open loop is written out once, between two fixed nodes: the loop, which makes the carried
// values, and its yield, which holds on to all that the body takes from outside. Any other loop is
// one node, whose workspace is the peak of its body.
//
// What a binding holds at the start is a value without bytes, which the launch that computes its
// successor destroys. So no schedule can redo work from a weight that has been updated.

#include "passes/schedule/EntryDataflow.h"

#include "dialects/plan/PlanQueries.h"
#include "passes/buffers/DirectWrites.h"
#include "passes/kernels/SplitEntries.h"
#include "passes/schedule/CostModel.h"
#include "passes/schedule/Stages.h"
#include "passes/schedule/Transfers.h"
#include "passes/solvers/Timeline.h"

#include <list>

using namespace mlir;

namespace berth::schedule {
namespace {

using Freedom = solvers::Dataflow::Freedom;

/// What is asked of a kernel for each of its launches.
struct KernelFacts {
  KernelFacts(plan::KernelOpInterface kernel, Target target, SymbolTableCollection &symbols)
      : kernel(kernel),
        nanoseconds(std::llround(estimateSeconds(kernel, target, symbols) * nanosecondsPerSecond)),
        stages(stagesOf(kernel)) {
    for (unsigned result = 0; result < kernel.getSignature().getNumResults(); ++result)
      for (unsigned operand = 0; operand < kernel.getSignature().getNumInputs(); ++operand)
        if (kernel.mayOverwrite(result, operand))
          overwritable.emplace_back(result, operand);
    for (const Stage &stage : stages)
      stageFacts.emplace_back(cast<plan::KernelOpInterface>(*stage.kernel.get()), target, symbols);
  }

  /// Whether the kernel is done with `input` wherever it writes a result.
  bool mayReplace(unsigned result, ValueRange inputs, Value input) const {
    return llvm::all_of(llvm::enumerate(inputs), [&](auto operand) {
      return operand.value() != input ||
             llvm::is_contained(overwritable, std::pair(result, operand.index()));
    });
  }

  plan::KernelOpInterface kernel;
  int64_t nanoseconds;
  /// Pairs of a result and an operand.
  SmallVector<std::pair<unsigned, size_t>> overwritable;
  SmallVector<Stage, 0> stages;
  std::list<KernelFacts> stageFacts;
};

/// What is known of the whole entry, whichever part of it is described.
class EntryFacts {
public:
  EntryFacts(plan::EntryOp entry, Target target, SymbolTableCollection &symbols)
      : target(target), entry(entry), symbols(symbols), oldValues(entry) {
    for (Operation &op : entry.front())
      if (canFault(&op))
        lastCheck = &op;
    for (auto write : entry.getOps<plan::WriteOp>()) {
      if (!canWriteDirectly(write) || !homes.try_emplace(write.getValue(), write).second)
        continue;
      for (Value old : oldValues.under(write))
        spoilers[old].push_back(write);
      partialSums.insert_range(buffers::findPartialSums(
          write, roleOf(write), oldValues.under(write), lastCheck,
          [&](OpResult result, Value input) { return mayReplace(result, input); }));
    }
  }

  /// A saved block could not hold what has been spilled.
  bool maySpill() { return target.offload != Offload::None && !entry.getSavedAttr(); }

  bool isTransfer(Operation *op) {
    auto launch = dyn_cast<plan::LaunchOp>(op);
    return launch && isa<plan::TransferOp>(factsOf(launch).kernel);
  }

  const KernelFacts &factsOf(plan::LaunchOp launch) {
    FlatSymbolRefAttr name = launch.getKernelAttr();
    std::unique_ptr<KernelFacts> &known = kernels[name];
    if (!known)
      known = std::make_unique<KernelFacts>(
          symbols.lookupNearestSymbolFrom<plan::KernelOpInterface>(entry, name), target, symbols);
    return *known;
  }

  bool canFault(Operation *op) {
    bool faults = false;
    op->walk([&](plan::LaunchOp launch) {
      plan::KernelOpInterface kernel = factsOf(launch).kernel;
      faults |= kernel.canFault();
    });
    return faults;
  }

  /// Whether a launch or loop is done with `input` wherever it writes `result`.
  bool mayReplace(OpResult result, Value input) {
    Operation *op = result.getOwner();
    if (auto launch = dyn_cast<plan::LaunchOp>(op))
      return factsOf(launch).mayReplace(result.getResultNumber(), launch.getInputs(), input);
    return llvm::all_of(input.getUses(), [&](OpOperand &use) {
      return !op->isAncestor(use.getOwner()) || &use == &op->getOpOperand(result.getResultNumber());
    });
  }

  plan::Role roleOf(plan::WriteOp write) const {
    return symbols.lookupNearestSymbolFrom<plan::BindingOp>(entry, write.getBindingAttr())
        .getRole();
  }

  Target target;
  /// The write in whose binding each value is computed.
  DenseMap<Value, plan::WriteOp> homes;
  /// They lie in an accumulator too, until the next replaces them.
  DenseSet<Value> partialSums;
  /// For each read, those of the homes' writes that change its bytes.
  DenseMap<Value, SmallVector<plan::WriteOp, 1>> spoilers;

private:
  bool canWriteDirectly(plan::WriteOp write) {
    auto reads = oldValues.under(write);
    // Each backward of a split entry is a call of its own, and adds to what the binding holds then.
    if (write->hasAttr(kernels::split::backwardAttribute))
      reads.clear();
    return buffers::canWriteDirectly(
        write, roleOf(write), reads, lastCheck,
        [&](OpResult result, Value input) { return mayReplace(result, input); });
  }

  plan::EntryOp entry;
  SymbolTableCollection &symbols;
  Operation *lastCheck = nullptr;
  buffers::OldValues oldValues;
  DenseMap<Attribute, std::unique_ptr<KernelFacts>> kernels;
};

class Describer {
public:
  Describer(EntryFacts &facts, bool withSpares) : facts(facts), withSpares(withSpares) {}

  /// Values from outside the block have no bytes.
  EntryDataflow describe(Block &block) && {
    if (block.getNumArguments() > 0)
      addNode(Freedom::Fixed).outputs = make(block.getArguments());
    for (Operation *op : scheduledOps(block)) {
      if (auto launch = dyn_cast<plan::LaunchOp>(op))
        addLaunch(launch);
      else if (isOpenLoop(op))
        open(cast<plan::LoopOp>(op));
      else if (auto loop = dyn_cast<plan::LoopOp>(op))
        addClosedLoop(loop);
      else if (isa<plan::YieldOp>(op) && op->getBlock() != &block)
        close(cast<plan::YieldOp>(op));
      else
        addFixed(op);
      if (withSpares && facts.maySpill() && !isOpenLoop(op) && !facts.isTransfer(op))
        llvm::for_each(op->getResults(), [&](OpResult result) { addSpill(result); });
      ++position;
    }
    return std::move(described);
  }

private:
  /// The entry's body or an open loop's.
  struct Scope {
    int region;
    int64_t runs;
  };

  int newValue(int64_t bytes) {
    described.flow.bytes.push_back(aligned(bytes));
    return static_cast<int>(described.flow.bytes.size()) - 1;
  }

  int64_t aligned(int64_t bytes) const {
    return llvm::divideCeilSigned(bytes, facts.target.alignment()) * facts.target.alignment();
  }

  int initialContents(plan::WriteOp write) {
    auto [known, fresh] = contents.try_emplace(write);
    return fresh ? known->second = newValue(0) : known->second;
  }

  int numberOf(Value value) {
    auto [known, fresh] = numbers.try_emplace(value);
    return fresh ? known->second = newValue(0) : known->second;
  }

  std::vector<int> make(ValueRange values) {
    std::vector<int> made;
    for (Value value : values) {
      bool isBound = facts.homes.contains(value) || facts.partialSums.contains(value);
      made.push_back(numbers[value] = newValue(isBound ? 0 : bytesOf(value)));
    }
    return made;
  }

  solvers::Dataflow::Node &addNode(Freedom freedom) {
    described.tasks.push_back({position});
    return described.flow.nodes.emplace_back(
        solvers::Dataflow::Node{.freedom = freedom, .region = scopes.back().region});
  }

  /// Adds an input, unless the latest node has it.
  void read(int value) {
    lastReaders.resize(described.flow.bytes.size());
    if (std::exchange(lastReaders[value], described.flow.nodes.size()) !=
        described.flow.nodes.size())
      described.flow.nodes.back().inputs.push_back(value);
  }

  void read(Value value) {
    if (!value.getDefiningOp<plan::ReadOp>())
      return read(numberOf(value));
    for (plan::WriteOp write : facts.spoilers.lookup(value))
      read(initialContents(write));
  }

  void readInputsOf(Operation *op) {
    forEachInput(op, [&](OpOperand &use) { read(use.get()); });
    if (op->getNumRegions() > 0)
      op->walk([&](plan::ReadOp inner) { read(inner.getResult()); });
  }

  void allowOverwrite(Value output, Value input) {
    solvers::Dataflow::Overwrite pair = {numberOf(output), numberOf(input)};
    const std::vector<int64_t> &bytes = described.flow.bytes;
    if (bytes[pair.output] > 0 && bytes[pair.input] > 0 && bytesOf(output) == bytesOf(input))
      described.flow.nodes.back().overwrites.push_back(pair);
  }

  void makeResultsOf(Operation *op) {
    solvers::Dataflow::Node &node = described.flow.nodes.back();
    node.outputs = make(op->getResults());
    for (Value result : op->getResults()) {
      plan::WriteOp home = facts.homes.lookup(result);
      if (home || facts.partialSums.contains(result))
        node.freedom = node.freedom == Freedom::Fixed ? Freedom::Fixed : Freedom::Movable;
      if (!home)
        continue;
      plan::Role role = facts.roleOf(home);
      if (role == plan::Role::output || role == plan::Role::saved)
        continue;
      if (!home->hasAttr(kernels::split::backwardAttribute)) {
        node.destroys.push_back(initialContents(home));
        read(node.destroys.back());
      }
      if (role != plan::Role::buffer)
        described.updates.push_back(static_cast<int>(described.flow.nodes.size()) - 1);
    }
  }

  /// For a launch or a closed loop, which takes `nanoseconds` and `flops` each time.
  solvers::Dataflow::Node &addWork(Operation *op, int64_t nanoseconds, int64_t flops) {
    bool isFixed = facts.canFault(op) || op->getNumResults() == 0;
    solvers::Dataflow::Node &node = addNode(isFixed ? Freedom::Fixed : Freedom::Redoable);
    node.cost = nanoseconds * scopes.back().runs;
    node.flops = flops * scopes.back().runs;
    readInputsOf(op);
    makeResultsOf(op);
    for (OpResult result : op->getResults())
      for (Value input : op->getOperands())
        if (bytesOf(result) == bytesOf(input) && facts.mayReplace(result, input))
          allowOverwrite(result, input);
    return node;
  }

  void addLaunch(plan::LaunchOp launch) {
    const KernelFacts &known = facts.factsOf(launch);
    plan::KernelOpInterface kernel = known.kernel;
    solvers::Dataflow::Node &node = addWork(launch, known.nanoseconds, kernel.getFlops());
    node.workspace = aligned(kernel.getWorkspaceBytes());
    if (auto transfer = dyn_cast<plan::TransferOp>(*kernel))
      addTraffic({{bindingMovedBy(launch), linkSeconds(transfer, facts.target)}});
    if (launch->hasAttr(plan::redoneAttribute))
      described.redoneFlops += node.flops;
    else if (!inBackward || launch->hasAttr(plan::forwardAttribute))
      described.forwardFlops += node.flops;
    if (!withSpares || known.stages.empty() || node.freedom != Freedom::Redoable)
      return;
    node.freedom = Freedom::Movable;
    for (auto [number, stage, stageFacts] : llvm::enumerate(known.stages, known.stageFacts)) {
      addStage(stageFacts, stage.inputsIn(launch), stage.resultsIn(launch));
      described.tasks.back().stage = static_cast<int>(number);
    }
  }

  void addStage(const KernelFacts &stage, ValueRange inputs, ValueRange results) {
    solvers::Dataflow::Node &node = addNode(Freedom::Redoable);
    node.isSpare = true;
    node.cost = stage.nanoseconds * scopes.back().runs;
    for (Value input : inputs)
      read(input);
    for (auto [number, result] : llvm::enumerate(results)) {
      node.outputs.push_back(numberOf(result));
      for (Value input : inputs)
        if (stage.mayReplace(number, inputs, input))
          allowOverwrite(result, input);
    }
  }

  /// To the latest node.
  void addTraffic(const Traffic &traffic, int64_t times = 1) {
    described.traffic[static_cast<int>(described.flow.nodes.size()) - 1].add(
        traffic, static_cast<double>(times * scopes.back().runs));
  }

  void addSpill(OpResult result) {
    int value = numberOf(result);
    // What goes to a binding is on its way out already, and ranks may sum it in place.
    if (described.flow.bytes[value] <= facts.target.alignment() ||
        llvm::any_of(result.getUsers(), [&](Operation *user) { return facts.isTransfer(user); }))
      return;
    int copy = newValue(0);
    plan::Space space = spaceOf(facts.target.offload);
    auto addTransfer = [&](plan::Motion motion, int from, int to) {
      solvers::Dataflow::Node &node = addNode(Freedom::Redoable);
      node.inputs = {from};
      node.outputs = {to};
      node.isSpare = true;
      described.tasks.back().spill = Task::Spill{result.getResultNumber(), motion, space};
      addTraffic({{{}, linkSeconds(bytesOf(result), space, facts.target)}});
      return static_cast<int>(described.flow.nodes.size()) - 1;
    };
    described.flow.spills.push_back({addTransfer(plan::Motion::store, value, copy),
                                     addTransfer(plan::Motion::fetch, copy, value)});
  }

  void addClosedLoop(plan::LoopOp loop) {
    Describer body(facts, /*withSpares=*/false);
    body.inBackward = inBackward;
    EntryDataflow inside = std::move(body).describe(*loop.getBody());
    solvers::Timeline iteration(inside.flow);
    int64_t count = loop.getCount();
    solvers::Dataflow::Node &node =
        addWork(loop, count * iteration.cost(), count * iteration.flops());
    node.workspace = iteration.peak();
    for (int result : node.outputs)
      node.workspace -= described.flow.bytes[result];
    for (int inner = 0; inner < std::ssize(inside.flow.nodes); ++inner)
      if (auto moved = inside.traffic.find(inner); moved != inside.traffic.end())
        addTraffic(moved->second, count);
    described.redoneFlops += inside.redoneFlops * count * scopes.back().runs;
    described.forwardFlops += inside.forwardFlops * count * scopes.back().runs;
  }

  void open(plan::LoopOp loop) {
    addNode(Freedom::Fixed).outputs = make(loop.getBody()->getArguments());
    for (auto [carried, initial] :
         llvm::zip_equal(loop.getBody()->getArguments(), loop.getInitial())) {
      read(initial);
      allowOverwrite(carried, initial);
    }
    scopes.push_back({++lastRegion, scopes.back().runs * loop.getCount()});
    inBackward = false;
  }

  void close(plan::YieldOp yield) {
    auto loop = cast<plan::LoopOp>(yield->getParentOp());
    addNode(Freedom::Fixed);
    readInputsOf(yield);
    if (loop.getCount() > 1)
      forEachInput(loop, [&](OpOperand &use) {
        if (use.getOwner() != loop)
          read(use.get());
      });
    // Each iteration reads the pieces of state again.
    loop.walk([&](plan::ReadOp inner) { read(inner.getResult()); });
    makeResultsOf(loop);
    for (auto [result, carried] : llvm::zip_equal(loop.getResults(), yield.getCarried()))
      allowOverwrite(result, carried);
    scopes.pop_back();
  }

  void addFixed(Operation *op) {
    addNode(Freedom::Fixed);
    readInputsOf(op);
    inBackward |= isa<plan::BoundaryOp>(op);
    // What is not computed into its binding is copied there at the end.
    if (op->hasTrait<OpTrait::IsTerminator>())
      for (auto write : op->getBlock()->getOps<plan::WriteOp>())
        if (facts.homes.lookup(write.getValue()) != write)
          read(write.getValue());
  }

  EntryFacts &facts;
  bool withSpares;
  EntryDataflow described;
  int position = 0;
  DenseMap<Value, int> numbers;
  DenseMap<Operation *, int> contents;
  /// For each value, how many nodes there were when it was last read.
  std::vector<size_t> lastReaders;
  SmallVector<Scope> scopes = {{0, 1}};
  int lastRegion = 0;
  bool inBackward = false;
};

} // namespace

EntryDataflow describeEntry(plan::EntryOp entry, Target target, bool withSpares,
                            SymbolTableCollection &symbols) {
  EntryFacts facts(entry, target, symbols);
  return Describer(facts, withSpares).describe(entry.front());
}

} // namespace berth::schedule
