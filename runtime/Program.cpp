// Queries on a program's tables.

#include "runtime/Program.h"

#include <algorithm>

using berth::runtime::Binding;
using berth::runtime::Name;

const Binding *berth_program::find(std::string_view name) const {
  auto found = std::lower_bound(names.begin(), names.end(), name,
                                [](const Name &a, std::string_view b) { return a.text < b; });
  return found != names.end() && found->text == name ? &bindings[found->binding] : nullptr;
}

size_t berth_program::blockBytes(berth_roles externalRoles) const {
  size_t bytes = arenaBytes;
  for (const Binding &binding : bindings)
    if (!(binding.info.role & externalRoles) && binding.host < 0)
      bytes += roundUp(binding.info.bytes);
  return bytes;
}
