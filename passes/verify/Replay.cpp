// Replays an entry: puts each result where the plan says, and looks for it there when it is read.
//
// Overlapping buffers, a lifetime cut short and a weight updated too early are all one fault here:
// something else has been written over a value that is still needed. A transfer writes its copy
// when it starts, and its wait reads both ends, so that covers what happens between them too.

#include "passes/verify/Checks.h"
#include "passes/verify/Memory.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace berth::verify {
namespace {

using plan::Role;

bool isReadOnly(Role role) {
  return role == Role::frozen || role == Role::constant || role == Role::input ||
         role == Role::hyperparameter;
}

/// Whether a binding outlives the step, so that a faulting step must leave it alone.
bool isState(Role role) {
  return role == Role::trainable || role == Role::buffer || role == Role::optimizer ||
         role == Role::gradient || role == Role::accumulator;
}

std::string describe(Place place) {
  std::string space = place.binding  ? "@" + place.binding.getSymName().str()
                      : place.isAway ? "the arena that is away"
                                     : "the arena";
  return llvm::formatv("bytes [{0}, {1}) of {2}", place.begin, place.end, space);
}

/// One of the things that a launch writes: a result, or its workspace.
struct Output {
  std::string name;
  Place place;
  /// Null for the workspace.
  OpResult result;
};

class Replay {
public:
  Replay(plan::EntryOp entry, const SymbolTable &symbols, int64_t alignment, int64_t arenaBytes)
      : entry(entry), symbols(symbols), alignment(alignment), arenaBytes(arenaBytes) {}

  LogicalResult run() {
    for (Operation &op : entry.front().without_terminator()) {
      LogicalResult replayed =
          TypeSwitch<Operation *, LogicalResult>(&op)
              .Case<plan::AllocOp, plan::BoundOp, plan::ReadOp, plan::LaunchOp>(
                  [&](auto op) { return replay(op); })
              .Case<plan::WriteOp, plan::BoundaryOp>([](auto) { return success(); })
              .Default([](Operation *op) { return op->emitOpError("has no place in an entry"); });
      if (failed(replayed))
        return failure();
    }
    if (!inFlight.empty())
      return fail(inFlight.front().getDefiningOp()) << "starts a transfer that nothing waits for";
    return checkBindingsAtEnd();
  }

private:
  LogicalResult replay(plan::AllocOp alloc) {
    if (!alloc.getOffset() || !alloc.getLive() || alloc.getLive()->size() != 2)
      return alloc.emitOpError("needs an offset and a live range");
    int64_t offset = *alloc.getOffset(), bytes = alloc.getBytes();
    int64_t room = alloc.getAway() ? entry.getSpillBytes() : arenaBytes;
    if (offset < 0 || bytes < 0 || offset > room - bytes)
      return alloc.emitOpError("puts ")
             << bytes << " bytes at " << offset << " in an arena of " << room;
    return setPlace(alloc, {{}, offset, offset + bytes, alloc.getAway()});
  }

  LogicalResult replay(plan::BoundOp bound) {
    plan::BindingOp binding = bindingOf(bound);
    return setPlace(bound,
                    {binding, bound.getOffset(), bytesOf(binding.getType()), binding.isAway()});
  }

  LogicalResult replay(plan::ReadOp read) { return setPlace(read, placeIn(read, read.getType())); }

  LogicalResult replay(plan::LaunchOp launch) {
    launchNumbers.try_emplace(launch, launchNumbers.size());
    auto kernel = symbols.lookup<plan::KernelOpInterface>(launch.getKernelAttr().getAttr());

    if (failed(checkSizes(launch, kernel)))
      return failure();
    for (auto [number, input] : llvm::enumerate(launch.getInputs())) {
      std::string name = "operand " + std::to_string(number);
      if (failed(checkIntact(launch, name, input)) || failed(checkLive(launch, bufferOf(input))))
        return failure();
    }

    SmallVector<Output> outputs;
    if (failed(placeOutputs(launch, kernel, outputs)) ||
        failed(checkApart(launch, kernel, outputs)) ||
        failed(checkTransfers(launch, dyn_cast<plan::TransferOp>(*kernel), outputs)))
      return failure();
    for (const Output &output : outputs)
      if (failed(write(launch, output)))
        return failure();

    if (kernel.canFault() && firstStateChange)
      return noteWriter(fail(launch) << "can stop the step, but "
                                     << describe(firstStateChange->place) << " have changed",
                        *firstStateChange);
    return success();
  }

  /// `transfer` is null for any other kernel.
  LogicalResult checkTransfers(plan::LaunchOp launch, plan::TransferOp transfer,
                               ArrayRef<Output> outputs) {
    ValueRange inputs = launch.getInputs();
    if (transfer && transfer.getMotion() == plan::Motion::wait) {
      if (!inFlight.remove(inputs[1]) || inputs[1].getDefiningOp()->getOperand(0) != inputs[0])
        return fail(launch) << "waits for a transfer that is not under way";
      return success();
    }
    auto checkSpace = [&](Place place, plan::Motion reaching) -> LogicalResult {
      bool isFar = transfer && transfer.getMotion() == reaching;
      if (place.isAway == isFar &&
          (!isFar || !place.binding || place.binding.getSpace() == transfer.getSpace()))
        return success();
      return fail(launch) << "cannot reach " << describe(place);
    };
    for (auto [number, input] : llvm::enumerate(inputs)) {
      if (inFlight.contains(input))
        return fail(launch) << "reads operand " << number << " before the wait for its transfer";
      if (failed(checkSpace(places.at(input), plan::Motion::fetch)))
        return failure();
    }
    for (const Output &output : outputs)
      if (failed(checkSpace(output.place, plan::Motion::store)))
        return failure();
    if (transfer)
      inFlight.insert(launch.getResult(0));
    return success();
  }

  /// Each size of the kernel must get a value, and the same one as where its operands were made.
  LogicalResult checkSizes(plan::LaunchOp launch, plan::KernelOpInterface kernel) {
    auto [known, isNew] = atomsOfKernels.try_emplace(kernel);
    // A transfer moves a tensor's whole room.
    if (isNew && !isa<plan::TransferOp>(kernel))
      known->second = bounded::atomsIn(kernel);
    for (const Atom *atom : known->second) {
      if (atom->kind == Atom::Kind::Quotient || atom->kind == Atom::Kind::Headroom ||
          llvm::is_contained(plan::givenSizes(entry->getParentOfType<ModuleOp>()), atom->size()))
        continue;
      if (!sourceOf(atom, launch))
        return fail(launch) << "has no value for the size " << atom->text;
      for (Value input : launch.getInputs()) {
        auto maker = input.getDefiningOp<plan::LaunchOp>();
        while (maker && symbols.lookup<plan::TransferOp>(maker.getKernelAttr().getAttr()))
          maker = maker.getInputs().front().getDefiningOp<plan::LaunchOp>();
        bool differs = maker && atom->kind == Atom::Kind::Piece &&
                       sourceOf(atom, maker) != sourceOf(atom, launch);
        if (differs && llvm::is_contained(bounded::atomsIn(input.getType()), atom))
          return fail(launch) << "reads " << input.getType() << " of another iteration";
      }
    }
    return success();
  }

  /// The iteration that a piece belongs to, or the operand that holds a count.
  std::optional<int64_t> sourceOf(const Atom *atom, plan::LaunchOp launch) const {
    if (atom->kind == Atom::Kind::Piece) {
      auto iterations = launch->getAttrOfType<DenseI64ArrayAttr>(plan::iterationsAttribute);
      return iterations && atom->depth < iterations.size() ? std::optional(iterations[atom->depth])
                                                           : std::nullopt;
    }
    ArrayRef<Size> counts = plan::countsOf(symbols.lookup(launch.getKernelAttr().getAttr()));
    const Size *found = llvm::find(counts, atom->size());
    return found != counts.end() ? std::optional(found - counts.begin()) : std::nullopt;
  }

  LogicalResult placeOutputs(plan::LaunchOp launch, plan::KernelOpInterface kernel,
                             SmallVectorImpl<Output> &outputs) {
    auto add = [&](std::string name, Value buffer, int64_t bytes, OpResult result) {
      if (!buffer)
        return LogicalResult(fail(launch) << "has no buffer for " << name);
      Place place = places.at(buffer);
      if (bytes > place.end - place.begin)
        return LogicalResult(fail(launch) << "needs " << bytes << " bytes for " << name
                                          << ", but its buffer has " << place.end - place.begin);
      place.end = place.begin + bytes;
      outputs.push_back({std::move(name), place, result});
      return checkLive(launch, buffer);
    };
    for (OpResult result : launch.getResults())
      if (failed(add("result " + std::to_string(result.getResultNumber()), bufferOf(result),
                     bytesOf(result.getType()), result)))
        return failure();
    if (kernel.getWorkspaceBytes() > 0)
      return add("its workspace", launch.getWorkspace(), kernel.getWorkspaceBytes(), {});
    return success();
  }

  /// A kernel reads and writes in any order, so all that it touches must lie apart, unless it says
  /// that a result may replace an operand.
  LogicalResult checkApart(plan::LaunchOp launch, plan::KernelOpInterface kernel,
                           ArrayRef<Output> outputs) {
    for (auto [index, output] : llvm::enumerate(outputs)) {
      auto failOverlap = [&](const Twine &name, const Place &place) {
        return fail(launch) << "puts " << output.name << " in " << describe(output.place)
                            << ", over " << name << " in " << describe(place);
      };
      for (const Output &other : outputs.take_front(index))
        if (output.place.overlaps(other.place))
          return failOverlap(other.name, other.place);
      for (auto [operand, input] : llvm::enumerate(launch.getInputs())) {
        Place place = places.at(input);
        if (!output.place.overlaps(place))
          continue;
        if (!output.result || output.place.begin != place.begin ||
            !kernel.mayOverwrite(output.result.getResultNumber(), operand))
          return failOverlap("operand " + Twine(operand), place);
      }
    }
    return success();
  }

  LogicalResult write(plan::LaunchOp launch, const Output &output) {
    Written written{output.place, launch, output.result};
    if (plan::BindingOp binding = output.place.binding) {
      if (isReadOnly(binding.getRole()) || (binding.getRole() == Role::saved && isBackward()))
        return fail(launch) << "puts " << output.name << " in " << describe(output.place)
                            << ", whose role is " << stringifyRole(binding.getRole());
      if (isState(binding.getRole()) && !firstStateChange)
        firstStateChange = written;
    }
    memory.write(written);
    if (output.result)
      places[output.result] = output.place;
    return success();
  }

  /// Bindings must hold what `plan.write` promises, and be unchanged everywhere else.
  LogicalResult checkBindingsAtEnd() {
    DenseSet<Value> promised;
    DenseSet<plan::BindingOp> writtenBindings;
    for (plan::WriteOp write : entry.getOps<plan::WriteOp>()) {
      Value value = write.getValue();
      Place place = placeIn(write, value.getType());
      if (place != places.at(value) && place.begin != place.end)
        return fail(write) << "needs its value in " << describe(place) << ", but it is in "
                           << describe(places.at(value));
      if (failed(checkIntact(write, "its value", value)))
        return failure();
      promised.insert(value);
      writtenBindings.insert(place.binding);
    }
    for (const Written &written : memory.changedBindings())
      if (!promised.contains(written.value))
        return fail(written.launch)
               << "leaves " << describe(written.place) << " changed, and no plan.write says so";

    for (StringAttr output : entry.getOutputNames())
      if (auto binding = symbols.lookup<plan::BindingOp>(output);
          !writtenBindings.contains(binding) && bytesOf(binding.getType()) > 0)
        return entry.emitOpError("never writes its output ") << FlatSymbolRefAttr::get(output);
    return success();
  }

  LogicalResult checkIntact(Operation *user, StringRef name, Value value) {
    Place place = places.at(value);
    const Written *other = memory.findOtherThan(value, place);
    if (!other)
      return success();
    InFlightDiagnostic error = fail(user) << "needs " << name << ", " << value.getType() << ", in "
                                          << describe(place) << ", but it has been overwritten";
    error.attachNote(value.getLoc()) << "it comes from " << nameOf(value.getDefiningOp());
    return noteWriter(std::move(error), *other);
  }

  /// The replay has no use for live ranges, but the memory report does.
  LogicalResult checkLive(plan::LaunchOp launch, Value buffer) {
    auto alloc = buffer ? buffer.getDefiningOp<plan::AllocOp>() : nullptr;
    if (!alloc)
      return success();
    ArrayRef<int64_t> live = *alloc.getLive();
    int64_t now = launchNumbers.at(launch);
    if (live[0] <= now && now < live[1])
      return success();
    InFlightDiagnostic error = fail(launch) << "uses a buffer outside its live range [" << live[0]
                                            << ", " << live[1] << ")";
    error.attachNote(alloc.getLoc()) << "the buffer is " << describe(places.at(alloc));
    return error;
  }

  LogicalResult setPlace(Value value, const Place &place) {
    if (place.begin % alignment != 0)
      return fail(value.getDefiningOp())
             << "has offset " << place.begin << ", which is no multiple of " << alignment;
    places[value] = place;
    return success();
  }

  bool isBackward() { return entry.getKind() == plan::EntryKind::backward; }

  plan::BindingOp bindingOf(auto op) const {
    return symbols.lookup<plan::BindingOp>(op.getBindingAttr().getAttr());
  }

  Place placeIn(auto op, Type tensor) const {
    return {bindingOf(op), op.getOffset(), op.getOffset() + bytesOf(tensor),
            bindingOf(op).isAway()};
  }

  /// The buffer that a launch puts this tensor in, or null.
  static Value bufferOf(Value tensor) {
    auto launch = tensor.getDefiningOp<plan::LaunchOp>();
    if (!launch || launch.getDestinations().empty())
      return {};
    return launch.getDestinations()[cast<OpResult>(tensor).getResultNumber()];
  }

  std::string nameOf(Operation *op) const {
    if (auto launch = dyn_cast<plan::LaunchOp>(op))
      return llvm::formatv("launch {0} (@{1})", launchNumbers.at(launch), launch.getKernel());
    return op->getName().getStringRef().str();
  }

  InFlightDiagnostic fail(Operation *op) {
    return emitError(op->getLoc())
           << "invalid plan for @" << entry.getSymName() << ": " << nameOf(op) << " ";
  }

  LogicalResult noteWriter(InFlightDiagnostic error, Written written) const {
    Diagnostic &note = error.attachNote(written.launch.getLoc());
    note << nameOf(written.launch) << " put ";
    if (written.value)
      note << written.value.getType();
    else
      note << "scratch data";
    note << " in " << describe(written.place);
    return error;
  }

  plan::EntryOp entry;
  const SymbolTable &symbols;
  int64_t alignment, arenaBytes;

  Memory memory;
  /// Where each buffer is, and where each tensor was put.
  DenseMap<Value, Place> places;
  DenseMap<Operation *, int64_t> launchNumbers;
  DenseMap<Operation *, SmallVector<const Atom *>> atomsOfKernels;
  std::optional<Written> firstStateChange;
  /// The copies that transfers have begun.
  llvm::SetVector<Value> inFlight;
};

} // namespace

LogicalResult replayEntry(plan::EntryOp entry, const SymbolTable &symbols, int64_t alignment) {
  std::optional<int64_t> arenaBytes = entry.getArenaBytes();
  if (!arenaBytes)
    return entry.emitOpError("needs a size in arena_bytes");
  return Replay(entry, symbols, alignment, *arenaBytes).run();
}

} // namespace berth::verify
