#include "runtime/model/Program.h"

#include "runtime/abi/ElementTypes.h"
#include "runtime/abi/Spaces.h"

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
    bytes += roomOf(binding, externalRoles);
  return bytes;
}

size_t berth_program::roomOf(const Binding &binding, berth_roles externalRoles) const {
  using namespace berth::runtime;
  const berth_tensor_info &tensor = binding.info;
  if (tensor.space == BERTH_SPACE_RANKS)
    return roundUp(shardBytes(tensor.bytes, elementBytes(tensor.dtype), shards));
  bool liesElsewhere =
      tensor.space != BERTH_SPACE_DEVICE || tensor.role & externalRoles || binding.host >= 0;
  return liesElsewhere ? 0 : roundUp(tensor.bytes);
}
