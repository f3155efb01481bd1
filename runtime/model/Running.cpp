// Runs a model's entries, and stops them when that is asked.
//
// Updates lie within backward, and there is no room for a second copy of the state. So a run can be
// dropped only until its first launch that writes state. After that it pauses: its arena stays as
// it is, and whatever next reaches the model's tensors does the rest.

#include "runtime/abi/Transfers.h"
#include "runtime/model/IndexFaults.h"
#include "runtime/model/Model.h"

#include <algorithm>
#include <utility>

namespace berth::runtime {
namespace {

/// A thousand reports are enough for any display.
constexpr float reportInterval = 1e-3F;

Status reportCancelled(const Entry &entry) {
  return Status::error(BERTH_CANCELLED, "'%s' was cancelled, and changed nothing", entry.info.name);
}

} // namespace

/// Preparing may capture a graph, so it is done only if an address of this entry has changed.
Status Model::resolve(const Entry &entry, Schedule &schedule) {
  for (size_t i = 0; i < entry.arguments.size(); ++i) {
    auto [base, offset] = entry.arguments[i];
    void *address = sizes.data();
    if (base == Address::number)
      address = reinterpret_cast<void *>(offset); // NOLINT(performance-no-int-to-ptr)
    else if (base == Address::mover)
      address = &mover;
    else if (base != Address::sizes)
      address = (base == Address::arena ? arena : slots[static_cast<size_t>(base)].data) + offset;
    schedule.prepared &= std::exchange(schedule.arguments[i], address) == address;
  }
  for (std::span<const Call> part : schedule.parts) {
    auto first = static_cast<size_t>(part.data() - schedule.calls.data());
    size_t checkedCalls = 0;
    for (const Check &check : entry.checks)
      if (check.launch >= first && check.launch < first + part.size())
        checkedCalls = check.launch - first + 1;
    // The host waits for the calls that are checked.
    if (!schedule.prepared)
      BERTH_TRY(device->prepare(part, progress ? part.size() : checkedCalls));
  }
  schedule.prepared = true;
  schedule.stale = false;
  return {};
}

Status Model::run(const char *entryName) {
  const Entry *entry = nullptr;
  BERTH_TRY(findEntry(entryName, entry));
  if (entry->info.kind == BERTH_ENTRY_UPDATE) {
    bool updated = false;
    BERTH_TRY(finishPaused());
    return group.update(updated);
  }
  heedsCancel = true;
  Status status = run(*entry);
  heedsCancel = false;
  return status;
}

Status Model::run(const Entry &entry) {
  Status earlier = finishPaused();
  if (earlier.code() == BERTH_PAUSED || (earlier.ok() && isCancelled.exchange(false)))
    return reportCancelled(entry);
  BERTH_TRY(earlier);
  bool accumulates = entry.info.kind == BERTH_ENTRY_TRAIN && group.accumulates();
  return accumulates ? group.train(entry) : execute(entry);
}

Status Model::finishPaused() {
  if (!pausedEntry)
    return {};
  const Entry &entry = *std::exchange(pausedEntry, nullptr);
  BERTH_TRY(proceed(entry, pausedAt));
  return group.conclude(entry);
}

Status Model::execute(const Entry &entry) {
  BERTH_TRY(requireTensors(entry));
  BERTH_TRY(group.requireSameEntry(entry));
  // A forward that fails leaves part of a new block over the old one.
  for (uint32_t index : entry.writes) {
    claimPlace(slots[index]);
    if (program.bindings[index].info.role == BERTH_ROLE_SAVED)
      slots[index].hasValue = false;
  }

  Schedule &schedule = scheduleOf(entry);
  if (schedule.stale)
    BERTH_TRY(resolve(entry, schedule));
  if (profile)
    profile->startRun(entry, schedule.calls.data());
  device->forgetCounts();
  return proceed(entry, 0);
}

Status Model::proceed(const Entry &entry, size_t next) {
  Status made = makeCalls(entry, next);
  Status moved = mover.settle();
  if (moved.ok())
    return made;
  pausedEntry = nullptr;
  if (next <= scheduleOf(entry).firstChange)
    return moved;
  for (uint32_t index : entry.writes) {
    noteChange(slots[index], false);
    slots[index].isLost = true;
  }
  return Status::error(moved.code(), "%s; '%s' was left halfway, so resume from a checkpoint",
                       moved.message(), entry.info.name);
}

Status Model::keepInStep(const Entry &entry, size_t &next, const Status &outcome) {
  const Schedule &schedule = scheduleOf(entry);
  for (; !outcome.ok() && next < schedule.checked; ++next)
    if (Call call = schedule.calls[next]; call.kernel == fetch || call.kernel == await)
      call.kernel(*device, call.arguments);
  if (next < schedule.checked || mover.hasFailed())
    return outcome;
  Status others = group.requireNoFault(!outcome.ok());
  return outcome.ok() ? others : outcome;
}

Status Model::makeCalls(const Entry &entry, size_t &next) {
  const Schedule &schedule = scheduleOf(entry);
  bool isCpu = program.target == BERTH_TARGET_CPU;
  // Who holds the storage could look at half a step, or change what the rest of it reads.
  bool mayPause = (externalRoles & ~berth_roles{BERTH_ROLE_FROZEN}) == 0;
  bool reports = progress && heedsCancel && entry.info.kind != BERTH_ENTRY_UPDATE;
  float reported = 0;
  for (std::span<const Call> part : schedule.parts) {
    size_t end = static_cast<size_t>(part.data() - schedule.calls.data()) + part.size();
    while (next < end) {
      auto counts = [&] {
        return next > schedule.firstChange || bookmark.tasksDone > 0 ||
               entry.info.kind == BERTH_ENTRY_UPDATE;
      };
      auto mayStop = [&](bool pauses) {
        return heedsCancel && (!pauses || mayPause) && group.allowsStop(pauses);
      };
      if (isCancelled && mayStop(counts()))
        return stop(entry, next, counts());

      Writes writes = entry.launches[next].writes;
      bool lasts = writes == Writes::State || (writes == Writes::Operands && counts());
      bool mayAbandon = isCpu && !lasts && mayStop(counts());
      device->abandonSignal = mayAbandon ? &isCancelled : nullptr;
      device->bookmark = lasts && mayPause && entry.launches[next].isOneJob ? &bookmark : nullptr;
      bookmark.stop = mayStop(true) ? &isCancelled : nullptr;
      std::span<const Call> calls = isCpu ? std::span(&schedule.calls[next], 1) : part;
      Status status = runPart(entry, calls, next);
      if (std::exchange(bookmark.isUnfinished, false) || (mayAbandon && isCancelled))
        return stop(entry, next, counts());
      bookmark.tasksDone = 0;
      next += calls.size();
      BERTH_TRY(program.shards > 1 && next <= schedule.checked ? keepInStep(entry, next, status)
                                                               : status);
      if (mover.hasFailed())
        return {};

      if (reports && (next == schedule.calls.size() ||
                      schedule.doneAfter[next - 1] >= reported + reportInterval))
        progress(progressContext, reported = schedule.doneAfter[next - 1]);
    }
    group.noteProgress(entry, end);
  }
  for (uint32_t index : entry.writes)
    noteChange(slots[index], true, &entry);
  return {};
}

Status Model::stop(const Entry &entry, size_t next, bool counts) {
  isCancelled = false;
  if (counts) {
    pausedEntry = &entry;
    pausedAt = next;
    return Status::error(BERTH_PAUSED, "'%s' was paused; the next use of the model finishes it",
                         entry.info.name);
  }
  for (uint32_t index : entry.writes)
    if (program.bindings[index].info.role == BERTH_ROLE_OUTPUT)
      slots[index].hasValue = false;
  return reportCancelled(entry);
}

Status Model::runPart(const Entry &entry, std::span<const Call> calls, size_t callsBefore) {
  // Even a run that failed to start may have left work, or a fault, for `finish` to collect.
  std::optional<IndexFault> fault;
  Status started = device->run(calls);
  Status finished = device->finish(fault);
  BERTH_TRY(started);
  BERTH_TRY(finished);
  if (!fault)
    return {};
  fault->call += static_cast<int64_t>(callsBefore);
  return describeFault(*this, entry, *fault);
}

} // namespace berth::runtime
