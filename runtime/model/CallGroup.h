// CallGroup: the training calls whose gradients go into one update, on this rank and on others.
//
// The generated entries add to the accumulators and apply them. This says when: it counts calls,
// hands buckets to the reducer, runs the update and zeroes the accumulators.

#pragma once

#include "runtime/model/Program.h"

#include <array>
#include <functional>
#include <vector>

namespace berth::runtime {

class Model;

/// The first public methods are those of berth.h.
class CallGroup {
public:
  static constexpr std::string_view totalsName = "optimizer.totals";
  /// It belongs to a call, so ranks may differ in it, and checkpoints leave it out.
  static constexpr std::string_view weightName = "optimizer.call_weight";

  CallGroup(Model &model, const berth_program &program)
      : model(model), program(program), plan(program.accumulation) {}

  bool accumulates() const { return plan.calls > 0; }
  Status setReducer(const berth_reducer &given);
  Status pending(int64_t &outCalls);
  Status train(const Entry &entry);
  Status update(bool &outUpdated);

  /// Tells that the first `launches` of a running entry are queued.
  void noteProgress(const Entry &entry, size_t launches);

  /// Whether a running entry can stop, or with `pauses` be left halfway, without upsetting a rank.
  bool allowsStop(bool pauses) const {
    return program.shards == 1 && (!isReducing || (!pauses && started == 0));
  }
  /// Does what follows an entry that has run to its end.
  Status conclude(const Entry &entry);

  /// Zeroes the accumulators, and the padding between them.
  Status clear();

  // Ranks that share the state depend on each other throughout; see Lockstep.cpp. In any other
  // program, the last four just let the caller go on.

  Status startCollective(const berth_bucket &bucket);
  Status finishCollective(const berth_bucket &bucket);
  Status requireSameEntry(const Entry &entry);
  Status requireNoFault(bool hasOwn);
  /// Only rank 0 does the work. The others give it their parts of what it reads.
  Status leadOrServe(const std::function<Status()> &work);
  /// Tells them of such a read.
  Status announceRead(const Binding &binding, size_t offset, size_t bytes);

private:
  /// `optimizer.totals`: the weight, the weighted loss and the count of calls. The last bucket.
  using Totals = std::array<double, 3>;

  const Binding &totalsBinding() const { return program.bindings[plan.buckets.back().first]; }
  Status readTotals(Totals &outTotals);
  berth_bucket bucket(size_t index) const;

  Status prepareUpdate();
  Status requireReducer() const;
  void startBuckets(size_t end);
  Status waitForBuckets(size_t first);
  Status applyAndClear();

  Status checkAgreement();
  Status sumOverRanks(Totals &values);
  Status hashTensors(berth_roles roles, uint64_t &hash);

  Model &model;
  const berth_program &program;
  const Accumulation &plan;

  /// The count in `optimizer.totals`, so that a GPU need not be asked. It holds as long as that
  /// tensor's latest change is `countedAt`.
  int64_t calls = 0;
  uint64_t countedAt = 0;

  enum class Link : uint8_t { None, Unchecked, Checked, Broken };
  Link link = Link::None;
  berth_reducer reducer = {};
  /// For reading weights from the device, until the ranks have compared them.
  std::vector<uint64_t> hashBuffer;

  bool isLeading = false;
  bool isReducing = false;
  size_t started = 0;
  Status failure;
};

} // namespace berth::runtime
