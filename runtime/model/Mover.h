// Mover: makes the transfers of a running entry. Those of offloaded tensors go to the device, and
// those of tensors that ranks share become collectives.

#pragma once

#include "runtime/model/Homes.h"

#include <atomic>

namespace berth::runtime {

class Model;

/// The bytes [begin, end) of a tensor.
struct ByteRange {
  size_t begin = 0;
  size_t end = 0;

  size_t size() const { return end - begin; }
  /// Empty at the nearer end of this one, if they do not meet.
  ByteRange cutTo(ByteRange other) const {
    auto inside = [&](size_t x) { return x < begin ? begin : x > end ? end : x; };
    return {inside(other.begin), inside(other.end)};
  }
};

class Mover {
public:
  struct Request {
    bool isStore;
    bool isLocal;
    char *near;
    const Binding *binding; ///< Null for the arena that is away.
    ByteRange range;
    size_t slot;
  };

  Mover(Model &model, const berth_program &program)
      : program(program), homes(program), model(model) {}
  Status open(Device &owner, const berth_options &options);

  // For kernels. After a failure they start nothing more.
  void start(const Request &request);
  void await(size_t slot);
  void poison(ByteRange spilled);

  bool hasFailed() const { return !failure.ok(); }
  /// Waits on the host for every transfer, and hands over the first failure.
  Status settle();

  int rank() const { return ownRank; }
  /// The part of a tensor that a rank holds.
  ByteRange shareOf(const Binding &binding, int holder) const;
  /// Brings a range of such a tensor together, in the arena. All ranks must call it.
  Status gather(const Binding &binding, ByteRange range, char *near);

  const berth_program &program;
  Homes homes;

private:
  /// A transfer between ranks.
  struct Collective {
    Request request = {};
    bool isUnderWay = false;
    std::vector<size_t> starts;
  };

  void note(const Status &status);
  Status startCollective(const Request &request);
  Status finishCollective(Collective &collective);
  Status copyOwnPart(const Request &request);
  berth_bucket bucketOf(const Collective &collective) const;

  Model &model;
  Device *device = nullptr;
  int ownRank = 0;
  std::vector<Transfer> transfers;
  std::vector<Collective> collectives;
  Status failure;
};

} // namespace berth::runtime
