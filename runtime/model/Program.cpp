#include "runtime/model/Program.h"

#include <algorithm>

using berth::runtime::Binding;

const Binding *berth::runtime::findBinding(const berth_program &program, std::string_view name) {
  const Name *found =
      std::lower_bound(program.names.begin(), program.names.end(), name,
                       [](const Name &a, std::string_view b) { return a.text < b; });
  return found != program.names.end() && found->text == name ? &program.bindings[found->binding]
                                                             : nullptr;
}

size_t berth_program::blockBytes(berth_roles externalRoles) const {
  size_t bytes = arenaBytes;
  for (const Binding &binding : bindings)
    if (!(binding.info.role & externalRoles) && binding.host < 0)
      bytes += roundUp(binding.info.bytes);
  return bytes;
}
