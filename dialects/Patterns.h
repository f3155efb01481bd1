// The patterns that choose parameters and modules by their dotted names.

#pragma once

#include <string>

namespace berth {

/// Whether `pattern` is a run of the name's dotted parts, where `*` stands for any text. So "h.1"
/// matches "net.h.1.mlp", but not "net.h.10.mlp".
inline bool matchesName(std::string_view pattern, std::string_view name) {
  std::string dottedName = "." + std::string(name) + ".";
  std::string rest = "." + std::string(pattern) + ".*";
  for (size_t position = 0, star = 0; !rest.empty(); position += star, rest.erase(0, star + 1)) {
    star = rest.find('*');
    position = dottedName.find(rest.data(), position, star);
    if (position == std::string::npos)
      return false;
  }
  return true;
}

} // namespace berth
