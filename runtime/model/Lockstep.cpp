// Ranks that share the state meet in every transfer, so one that went its own way would leave the
// others waiting, or give them the wrong bytes. They compare notes wherever that could begin.

#include "runtime/model/CallGroup.h"
#include "runtime/model/Model.h"

#include <utility>

namespace berth::runtime {
namespace {

Status collectiveFailed(const char *hook, int code) {
  return Status::error(BERTH_REDUCTION_FAILED, "the reducer's %s returned %d for shared state",
                       hook, code);
}

} // namespace

Status CallGroup::startCollective(const berth_bucket &bucket) {
  BERTH_TRY(requireReducer());
  int code = reducer.start(reducer.context, &bucket);
  link = code ? Link::Broken : link;
  return code ? collectiveFailed("start", code) : Status();
}

Status CallGroup::finishCollective(const berth_bucket &bucket) {
  int code = reducer.wait ? reducer.wait(reducer.context, &bucket) : 0;
  link = code ? Link::Broken : link;
  return code ? collectiveFailed("wait", code) : Status();
}

/// If the numbers differ, their squares add up to more than those of their mean would.
Status CallGroup::requireSameEntry(const Entry &entry) {
  if (program.shards == 1 || entry.info.kind == BERTH_ENTRY_UPDATE)
    return {};
  BERTH_TRY(requireReducer());
  constexpr size_t modulus = 65521;
  auto number = static_cast<size_t>(&entry - program.entries.data());
  auto own = static_cast<double>(
      ((entry.arguments.size() * 31) + (program.arenaBytes / 64) + (number * 257) + isReducing) %
      modulus);
  Totals sums = {own, own * own};
  BERTH_TRY(sumOverRanks(sums));
  if (sums[0] * sums[0] == sums[1] * program.shards)
    return {};
  return Status::error(BERTH_INVALID_ARGUMENT,
                       "this rank is to run '%s', but another has a different entry, plan or count "
                       "of calls; ranks that share the state must make the same calls",
                       entry.info.name);
}

Status CallGroup::requireNoFault(bool hasOwn) {
  Totals faults = {hasOwn ? 1.0 : 0.0};
  BERTH_TRY(sumOverRanks(faults));
  if (faults[0] == 0)
    return {};
  return Status::error(BERTH_INDEX_OUT_OF_RANGE,
                       "another rank has rejected its inputs, so the call changed nothing");
}

// Rank 0 sends a binding's number plus 1, an offset and a count. At its end, it sends 0 and a
// status.
Status CallGroup::leadOrServe(const std::function<Status()> &work) {
  if (program.shards == 1)
    return work();
  BERTH_TRY(requireReducer());
  if (reducer.rank == 0) {
    int64_t own = 0;
    Status done = pending(own);
    if (own > 0)
      done = Status::error(BERTH_INVALID_ARGUMENT, "ranks that share the state can save only "
                                                   "between updates, and some calls are pending");
    isLeading = true;
    if (done.ok())
      done = work();
    isLeading = false;
    Totals end = {0, static_cast<double>(done.code())};
    Status told = link == Link::Broken ? Status() : sumOverRanks(end);
    return done.ok() ? told : done;
  }
  while (true) {
    Totals order = {};
    BERTH_TRY(sumOverRanks(order));
    auto [binding, offset, bytes] = order;
    if (binding == 0)
      return offset == 0 ? Status()
                         : Status::error(static_cast<berth_status>(offset),
                                         "rank 0 could not save, and says why");
    BERTH_TRY(model.readPart(program.bindings[static_cast<size_t>(binding) - 1],
                             static_cast<size_t>(offset), nullptr, static_cast<size_t>(bytes)));
  }
}

Status CallGroup::announceRead(const Binding &binding, size_t offset, size_t bytes) {
  Totals order = {static_cast<double>(&binding - program.bindings.data()) + 1,
                  static_cast<double>(offset), static_cast<double>(bytes)};
  return isLeading ? sumOverRanks(order) : Status();
}

} // namespace berth::runtime
