// Model: an instance of a program. It lays out the block, knows which tensors have storage and
// values, and turns an entry's table into calls with addresses.

#pragma once

#include "runtime/model/CallGroup.h"
#include "runtime/model/Mover.h"
#include "runtime/model/Profile.h"
#include "runtime/model/Program.h"
#include "runtime/model/Schedule.h"
#include "runtime/model/Sizes.h"

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace berth::runtime {

class SafetensorsReader;

/// The methods are those of berth.h, which documents them.
class Model {
public:
  explicit Model(const berth_program &program)
      : group(*this, program), mover(*this, program), program(program), sizes(program) {}
  Status start(const berth_options &options);

  Status setSize(const char *name, int64_t value);
  Status setShapes(const char *entryName, std::span<const berth_input_shape> shapes);
  Status shape(const char *name, int64_t *outShape, size_t *outBytes) const;
  Status bind(const char *name, void *data, size_t bytes);
  /// `description` is what messages call the file.
  Status bindFile(const char *name, int descriptor, uint64_t offset, std::string description);
  Status write(const char *name, const void *data, size_t bytes);
  Status read(const char *name, void *outData, size_t bytes);
  Status reset(berth_roles roles);
  Status setStream(void *next);
  Status run(const char *entryName);
  void setCancelled(bool value) { isCancelled = value; }
  /// Does the rest of a run that was paused. All that reaches tensors must call it first, but
  /// `run`.
  Status finishPaused();
  Status startProfile();
  Status finishProfile(const char *tracePath, const char **outSummary);

  const berth_program &compiled() const { return program; }
  std::span<const Binding> bindings() const { return program.bindings; }
  const Binding *find(std::string_view name) const { return findBinding(program, name); }
  /// The weight that `binding` is, or is the codes or scales of. Null if there is none.
  const QuantizedWeight *quantizedWeightOf(const Binding &binding) const;
  /// At the sizes that are set.
  Sizes::Shape shapeOf(const Binding &binding) const { return sizes.shapeOf(binding); }
  berth_target target() const { return program.target; }
  const char *optimizer() const { return program.optimizer; }
  bool isExternal(berth_role role) const { return role & externalRoles; }
  bool isExternal(const Binding &binding) const {
    return isExternal(binding.info.role) && binding.info.space != BERTH_SPACE_RANKS;
  }
  bool hasValue(const Binding &binding) const { return slots[indexOf(binding)].hasValue; }
  /// Whether they take turns in one place, or would if they were not external.
  bool areVariants(const Binding &a, const Binding &b) const { return hostOf(a) == hostOf(b); }
  /// For a tensor that was just written, and then overwritten by a variant with the same bytes.
  void keepValue(const Binding &binding) { slots[indexOf(binding)].hasValue = true; }
  Status requireStorage(const Binding &binding) const;
  Status requireValue(const Binding &binding) const;

  /// Applies the initializer of a tensor that has one, and has storage.
  Status initialize(const Binding &binding);
  /// Sets each byte of a tensor that has storage.
  Status fill(const Binding &binding, uint8_t byte);
  /// Copy part of a tensor that has storage. Writing its last byte gives it a value. Of one that
  /// ranks share, each keeps its own part, and all must read together.
  Status writePart(const Binding &binding, size_t offset, const void *data, size_t bytes);
  Status readPart(const Binding &binding, size_t offset, void *outData, size_t bytes);

  /// Keeps memory that tensors are bound to for as long as the model lives.
  void keep(std::shared_ptr<char> memory) { kept.push_back(std::move(memory)); }

  /// The caller's part of a checkpoint's metadata.
  std::map<std::string, std::string, std::less<>> metadata;
  /// What the driver or Python left in it. It is true only of that moment, so is not saved again.
  std::map<std::string, std::string, std::less<>> resumedToolMetadata;

  /// The checkpoint that was resumed, if it holds more than a save would otherwise write.
  std::shared_ptr<const SafetensorsReader> resumedFile;

  /// Whether an entry has all the values and storage that it needs.
  Status requireTensors(const Entry &entry) const;
  /// Runs just this entry, whereas `run` may add an update.
  Status execute(const Entry &entry);
  /// Of the rank's own part, if ranks share it. Null if it is offloaded.
  char *address(const Binding &binding) const { return slots[indexOf(binding)].data; }
  uint64_t changedAt(const Binding &binding) const { return slots[indexOf(binding)].changedAt; }
  Status zero(void *data, size_t bytes) { return bytes ? device->fill(data, 0, bytes) : Status(); }
  void *currentStream() const { return program.target == BERTH_TARGET_CUDA ? stream : nullptr; }

  CallGroup group;
  Mover mover;

private:
  struct Slot {
    char *data = nullptr;
    bool hasValue = false;
    bool isLost = false;           ///< Whether a run that failed left it half updated.
    uint64_t changedAt = 0;        ///< By the count of `changes`.
    const Entry *madeBy = nullptr; ///< Null if the caller gave the value.
    Slot *nextInPlace = nullptr;   ///< Those that share a place in the block form a ring.
  };

  size_t indexOf(const Binding &binding) const {
    return static_cast<size_t>(&binding - program.bindings.data());
  }
  size_t hostOf(const Binding &binding) const {
    return binding.host < 0 ? indexOf(binding) : static_cast<size_t>(binding.host);
  }
  Schedule &scheduleOf(const Entry &entry) {
    return schedules[static_cast<size_t>(&entry - program.entries.data())];
  }
  Status takeBlock(const berth_options &options);
  void sharePlaces();
  void claimPlace(Slot &slot);
  void resize(const Sizes &next);
  Status findEntry(const char *name, const Entry *&outEntry) const;
  Status findTensor(const char *name, const Binding *&outBinding) const;
  Status findWhole(const char *name, size_t bytes, const Binding *&outBinding) const;
  Status resolve(const Entry &entry, Schedule &schedule);
  Status run(const Entry &entry);
  /// From the call `next` on. No transfer is under way afterwards.
  Status proceed(const Entry &entry, size_t next);
  Status makeCalls(const Entry &entry, size_t &next);
  /// Takes the outcome of calls that end at `next`, before the last check is past. Every rank that
  /// shares the state must get there, and then stop if one has to.
  Status keepInStep(const Entry &entry, size_t &next, const Status &outcome);
  /// `counts` says whether the run has changed any state.
  Status stop(const Entry &entry, size_t next, bool counts);
  Status runPart(const Entry &entry, std::span<const Call> calls, size_t callsBefore);
  void noteChange(Slot &slot, bool hasValue, const Entry *madeBy = nullptr);
  Status requireUnchangedSinceForward(const Entry &backward) const;

  const berth_program &program;
  Sizes sizes;
  std::unique_ptr<Device> device;
  berth_roles externalRoles = 0;
  void *stream = nullptr;
  uint64_t seed = 0;
  uint64_t changes = 0;
  char *arena = nullptr;
  std::vector<std::shared_ptr<char>> kept;
  std::vector<Slot> slots;
  std::vector<Schedule> schedules;
  std::unique_ptr<Profile> profile;
  std::string profileSummary;

  decltype(berth_options::progress) progress = nullptr;
  void *progressContext = nullptr;
  std::atomic<bool> isCancelled = false;
  bool heedsCancel = false; ///< Only within `run`.
  const Entry *pausedEntry = nullptr;
  size_t pausedAt = 0;
  Bookmark bookmark; ///< Within that call.
};

} // namespace berth::runtime
