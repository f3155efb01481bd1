// Homes: where the tensors that are offloaded lie, in the host's memory or in files.

#pragma once

#include "runtime/files/HomeFile.h"
#include "runtime/model/Program.h"

#include <list>
#include <vector>

namespace berth::runtime {

inline bool isOffloaded(const Binding &binding) {
  return binding.info.space == BERTH_SPACE_HOST || binding.info.space == BERTH_SPACE_FILE;
}

/// Either some memory, or a place in a file.
struct Home {
  char *memory = nullptr;
  const HomeFile *file = nullptr;
  uint64_t offset = 0;

  bool exists() const { return memory != nullptr || file != nullptr; }
};

/// A null binding stands for the arena that is away.
class Homes {
public:
  explicit Homes(const berth_program &program) : program(program) {}

  /// Takes the room for all that is not external. A frozen weight that may yet be read where its
  /// own file has it gets room only when it is first written.
  Status open(Device &owner, berth_roles externalRoles, const char *folder);

  const Home &of(const Binding *binding) const { return homes[indexOf(binding)].current; }
  bool canHold(const Binding &binding) const { return of(&binding).exists() || isLazy(binding); }

  /// The caller's memory, or none.
  void bind(const Binding &binding, void *memory);
  /// A file of the caller's, which messages call `description`.
  Status bind(const Binding &binding, int descriptor, uint64_t offset, std::string description);

  /// Writing never changes a file that is only read: the tensor then moves to the scratch file.
  Status write(const Binding *binding, size_t offset, const void *data, size_t bytes);
  Status read(const Binding *binding, size_t offset, void *outData, size_t bytes);
  Status fill(const Binding *binding, size_t offset, uint8_t byte, size_t bytes);

private:
  struct Places {
    Home current;
    Home own; ///< What the model has taken for it, if anything.
  };

  size_t indexOf(const Binding *binding) const {
    return binding ? static_cast<size_t>(binding - program.bindings.data()) + 1 : 0;
  }
  static bool isLazy(const Binding &binding) {
    return binding.info.space == BERTH_SPACE_FILE && binding.info.role == BERTH_ROLE_FROZEN;
  }
  /// Gives each its own home.
  Status takeRoom(std::span<const Binding *const> bindings);
  Status makeWritable(const Binding *binding);

  const berth_program &program;
  Device *device = nullptr;
  std::vector<Places> homes;
  HomeFile scratch;
  std::list<HomeFile> borrowed;
  /// What the caller reads or writes may lie on a GPU, which no file reaches.
  std::vector<char> bounce;
};

} // namespace berth::runtime
