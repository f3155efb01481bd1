// Weights change only in the update, which runs after every bucket has come back. So a reducer that
// fails costs the group's gradients, and nothing else. Accumulators change only after an entry's
// last check, so a call that rejects an index has started no bucket, and can be made again.

#include "runtime/model/CallGroup.h"

#include "runtime/files/TensorInfo.h"
#include "runtime/model/Model.h"

#include <algorithm>
#include <utility>

namespace berth::runtime {
namespace {

constexpr size_t callsTotal = 2;
constexpr size_t hashBufferBytes = size_t{256} << 10;

/// One step of a hash, with the multiplier of SplitMix64.
uint64_t absorb(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0xbf58476d1ce4e5b9;
  return hash ^ (hash >> 29);
}

/// Few enough bits that the sum over any number of ranks is exact.
double digestOf(uint64_t hash) { return static_cast<double>(absorb(hash, 0) >> 32); }

Status hookFailed(const char *hook, int code, const berth_bucket &bucket, size_t buckets) {
  return Status::error(BERTH_REDUCTION_FAILED,
                       "the reducer's %s returned %d for bucket %zu of %zu; the gradients since "
                       "the last update are dropped, and the weights are unchanged on this rank",
                       hook, code, bucket.index, buckets);
}

} // namespace

Status CallGroup::setReducer(const berth_reducer &given) {
  if (!plan.isDataParallel)
    return Status::error(BERTH_INVALID_ARGUMENT,
                         "the program takes no reducer; compile it with --data-parallel");
  if (given.rank < 0 || given.rank >= given.rank_count)
    return Status::error(BERTH_INVALID_ARGUMENT, "the reducer is rank %d of %d, counted from 0",
                         given.rank, given.rank_count);
  if (program.shards > 1 &&
      (given.rank_count != program.shards || given.rank != model.mover.rank()))
    return Status::error(BERTH_INVALID_ARGUMENT,
                         "the reducer is rank %d of %d, but the model holds part %d of %d",
                         given.rank, given.rank_count, model.mover.rank(), program.shards);
  hashBuffer.resize(hashBufferBytes / sizeof(uint64_t));
  if (const Binding *offset = findBinding(program, "random.offset")) {
    // Only the seed moves, and rank 0 draws what a single process would.
    std::array<uint64_t, 2> shift = {absorb(0, static_cast<uint64_t>(given.rank)), 0};
    BERTH_TRY(model.writePart(*offset, 0, shift.data(), sizeof shift));
  }
  reducer = given;
  link = Link::Unchecked;
  return {};
}

Status CallGroup::readTotals(Totals &outTotals) {
  BERTH_TRY(model.requireValue(totalsBinding()));
  return model.readPart(totalsBinding(), 0, outTotals.data(), sizeof outTotals);
}

Status CallGroup::pending(int64_t &outCalls) {
  if (accumulates() && countedAt != model.changedAt(totalsBinding())) {
    Totals totals;
    BERTH_TRY(readTotals(totals));
    // A checkpoint may come from a run with larger groups, or hold anything.
    double count = totals[callsTotal];
    calls = count > 0 ? static_cast<int64_t>(std::min(count, static_cast<double>(plan.calls))) : 0;
    countedAt = model.changedAt(totalsBinding());
  }
  outCalls = calls;
  return {};
}

berth_bucket CallGroup::bucket(size_t index) const {
  auto [first, last] = plan.buckets[index];
  // Those that lie elsewhere leave no gap in the block.
  char *begin = nullptr;
  char *end = nullptr;
  for (const Binding &binding : model.bindings().subspan(first, last - first + 1))
    if (binding.info.space == BERTH_SPACE_DEVICE) {
      begin = begin ? begin : model.address(binding);
      end = model.address(binding) + binding.info.bytes;
    }
  berth_dtype dtype = program.bindings[first].info.dtype;
  return {.index = index,
          .data = begin,
          .count = static_cast<size_t>(end - begin) / elementBytes(dtype),
          .dtype = dtype,
          .stream = model.currentStream(),
          .starts = nullptr};
}

Status CallGroup::clear() {
  for (size_t index = 0; index < plan.buckets.size(); ++index) {
    berth_bucket range = bucket(index);
    BERTH_TRY(model.zero(range.data, range.count * elementBytes(range.dtype)));
  }
  for (const Binding &binding : program.bindings)
    if (binding.info.role == BERTH_ROLE_ACCUMULATOR &&
        (binding.info.space != BERTH_SPACE_DEVICE || !model.hasValue(binding)))
      BERTH_TRY(model.fill(binding, 0));
  calls = 0;
  countedAt = accumulates() ? model.changedAt(totalsBinding()) : 0;
  return {};
}

Status CallGroup::train(const Entry &entry) {
  BERTH_TRY(requireReducer());
  int64_t earlier = 0;
  BERTH_TRY(pending(earlier));
  bool isLast = earlier + 1 >= plan.calls;
  if (isLast) {
    BERTH_TRY(model.requireTensors(entry));
    BERTH_TRY(prepareUpdate());
  }

  isReducing = isLast && plan.isDataParallel;
  Status ran = model.execute(entry);
  isReducing = false;
  bool isSpoiled = started > 0 && !ran.ok();
  Status reduced = waitForBuckets(0);
  if (isSpoiled || !reduced.ok()) {
    link = Link::Broken;
    BERTH_TRY(clear());
  }
  BERTH_TRY(ran);
  BERTH_TRY(reduced);
  return conclude(entry);
}

Status CallGroup::conclude(const Entry &entry) {
  if (entry.info.kind == BERTH_ENTRY_UPDATE)
    return clear();
  if (!accumulates() || entry.info.kind != BERTH_ENTRY_TRAIN)
    return {};
  countedAt = model.changedAt(totalsBinding());
  return ++calls >= plan.calls ? applyAndClear() : Status();
}

Status CallGroup::update(bool &outUpdated) {
  outUpdated = false;
  int64_t own = 0;
  BERTH_TRY(pending(own));
  if (own == 0 && !plan.isDataParallel)
    return {};
  BERTH_TRY(requireReducer());
  BERTH_TRY(prepareUpdate());
  if (plan.isDataParallel) {
    startBuckets(plan.buckets.size());
    if (Status reduced = waitForBuckets(0); !reduced.ok()) {
      BERTH_TRY(clear());
      return reduced;
    }
    Totals totals;
    BERTH_TRY(readTotals(totals));
    if (totals[callsTotal] == 0)
      return {};
  }
  BERTH_TRY(applyAndClear());
  outUpdated = true;
  return {};
}

/// Refuses what can be refused while the accumulators still hold only this rank's sums.
Status CallGroup::prepareUpdate() {
  BERTH_TRY(model.requireTensors(program.entries[plan.update]));
  return link == Link::Unchecked ? checkAgreement() : Status();
}

Status CallGroup::applyAndClear() {
  Status applied = model.execute(program.entries[plan.update]);
  if (applied.code() != BERTH_PAUSED)
    BERTH_TRY(clear());
  return applied;
}

Status CallGroup::requireReducer() const {
  if (plan.isDataParallel && link == Link::None)
    return Status::error(BERTH_INVALID_ARGUMENT,
                         "the program is data-parallel; call berth_model_set_reducer first");
  if (link == Link::Broken)
    return Status::error(BERTH_REDUCTION_FAILED,
                         "an earlier reduction failed, so the ranks may be out of step; to train "
                         "again, call berth_model_set_reducer on every rank");
  return {};
}

void CallGroup::noteProgress(const Entry &entry, size_t launches) {
  if (isReducing)
    startBuckets(static_cast<size_t>(std::ranges::upper_bound(entry.bucketsReady, launches) -
                                     entry.bucketsReady.begin()));
}

void CallGroup::startBuckets(size_t end) {
  while (started < end && failure.ok()) {
    berth_bucket next = bucket(started);
    if (int code = next.data ? reducer.start(reducer.context, &next) : 0)
      failure = hookFailed("start", code, next, plan.buckets.size());
    else
      ++started;
  }
}

/// Even after a failure, since until then the transport may be writing to them.
Status CallGroup::waitForBuckets(size_t first) {
  for (size_t index = first; index < started && reducer.wait; ++index) {
    berth_bucket next = bucket(index);
    if (int code = next.data ? reducer.wait(reducer.context, &next) : 0; code && failure.ok())
      failure = hookFailed("wait", code, next, plan.buckets.size());
  }
  started = 0;
  if (!failure.ok())
    link = Link::Broken;
  return std::exchange(failure, {});
}

/// Borrows the last bucket, which has the same size in every program.
Status CallGroup::sumOverRanks(Totals &values) {
  size_t last = plan.buckets.size() - 1;
  Totals own;
  BERTH_TRY(readTotals(own));
  BERTH_TRY(model.writePart(totalsBinding(), 0, values.data(), sizeof values));
  started = last;
  startBuckets(last + 1);
  if (Status reduced = waitForBuckets(last); !reduced.ok()) {
    BERTH_TRY(clear());
    return reduced;
  }
  BERTH_TRY(readTotals(values));
  return model.writePart(totalsBinding(), 0, own.data(), sizeof own);
}

/// Tensors are hashed apart and added up, since their order depends on the plan.
Status CallGroup::hashTensors(berth_roles roles, uint64_t &hash) {
  for (const Binding &binding : program.bindings) {
    const berth_tensor_info &tensor = binding.info;
    if (!(tensor.role & roles) || !model.hasValue(binding) || tensor.name == weightName ||
        tensor.space == BERTH_SPACE_RANKS)
      continue;
    uint64_t own = 1;
    for (char letter : std::string_view(tensor.name))
      own = absorb(own, static_cast<unsigned char>(letter));
    for (size_t done = 0; done < tensor.bytes; done += hashBufferBytes) {
      size_t bytes = std::min(hashBufferBytes, tensor.bytes - done);
      auto words = std::span(hashBuffer).first((bytes + 7) / 8);
      words.back() = 0;
      BERTH_TRY(model.readPart(binding, done, words.data(), bytes));
      for (uint64_t word : words)
        own = absorb(own, word);
    }
    hash += own;
  }
  return {};
}

/// A reducer can only add. But if a digest differs on any rank, then on each rank their sum is
/// almost surely not that many times its own.
Status CallGroup::checkAgreement() {
  double ranks = reducer.rank_count;
  uint64_t layout = 1;
  for (size_t index = 0; index < plan.buckets.size(); ++index)
    layout = absorb(absorb(layout, bucket(index).count), bucket(index).dtype);
  Totals counts = {1, static_cast<double>(reducer.rank), digestOf(layout)};
  BERTH_TRY(sumOverRanks(counts));
  if (counts[0] != ranks || counts[1] != ranks * (ranks - 1) / 2)
    return Status::error(BERTH_INVALID_ARGUMENT,
                         "the reducer must add up over ranks 0 to %d, but it gives %g as their "
                         "count and %g as their sum",
                         reducer.rank_count - 1, counts[0], counts[1]);
  if (counts[2] != ranks * digestOf(layout))
    return Status::error(BERTH_INVALID_ARGUMENT,
                         "the ranks' buckets differ; they must train the same parameters, on the "
                         "same target");

  constexpr std::array<std::pair<berth_roles, const char *>, 3> kinds = {
      {{BERTH_ROLE_FROZEN | BERTH_ROLE_TRAINABLE, "weights"},
       {BERTH_ROLE_OPTIMIZER, "optimizer states"},
       {BERTH_ROLE_HYPERPARAMETER, "hyperparameters"}}};
  Totals digests;
  for (size_t index = 0; index < kinds.size(); ++index) {
    uint64_t hash = 0;
    BERTH_TRY(hashTensors(kinds[index].first, hash));
    digests[index] = digestOf(hash);
  }
  Totals sums = digests;
  BERTH_TRY(sumOverRanks(sums));
  for (size_t index = 0; index < kinds.size(); ++index)
    if (sums[index] != ranks * digests[index])
      return Status::error(BERTH_INVALID_ARGUMENT,
                           "the ranks' %s differ; start each from the same seed or files",
                           kinds[index].second);
  link = Link::Checked;
  hashBuffer = std::vector<uint64_t>();
  return {};
}

} // namespace berth::runtime
