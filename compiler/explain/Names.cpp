#include "compiler/explain/Names.h"

#include "compiler/explain/Wording.h"

#include "llvm/ADT/StringExtras.h"

using llvm::StringRef;

namespace berth {
namespace {

llvm::SmallVector<StringRef, 8> partsOf(StringRef name) {
  return llvm::to_vector<8>(llvm::split(name, '.'));
}

} // namespace

std::string suggestName(StringRef pattern, llvm::ArrayRef<std::string> names) {
  auto wanted = partsOf(pattern);
  std::string best;
  auto least = static_cast<unsigned>(std::max<size_t>(2, pattern.size() / 8) + 1);
  for (const std::string &name : names) {
    auto parts = partsOf(name);
    for (size_t first = 0; first + wanted.size() <= parts.size(); ++first) {
      auto run = llvm::to_vector(llvm::ArrayRef(parts).slice(first, wanted.size()));
      for (auto [part, asked] : llvm::zip_equal(run, wanted))
        part = matchesName(asked, part) ? asked : part;
      std::string candidate = llvm::join(run, ".");
      unsigned distance = pattern.edit_distance_insensitive(candidate, true, least);
      if (distance < least && 2 * distance <= pattern.size())
        std::tie(best, least) = std::pair(candidate, distance);
    }
  }
  if (!best.empty())
    return "; did you mean '" + printable(best) + "'?";
  auto holdsIt = [&](StringRef name) { return name.contains(pattern); };
  if (llvm::any_of(names, holdsIt))
    return "; a pattern matches whole parts between dots, so did you mean '*" +
           printable(pattern.str()) + "*'?";
  return names.empty() ? "" : "; names look like '" + printable(names.front()) + "'";
}

std::string withoutNumbers(StringRef name) {
  auto parts = partsOf(name);
  for (StringRef &part : parts)
    if (!part.empty() && llvm::all_of(part, llvm::isDigit))
      part = "*";
  return llvm::join(parts, ".");
}

std::string commonName(StringRef first, StringRef second) {
  auto parts = partsOf(first);
  for (auto [part, other] : llvm::zip(parts, partsOf(second)))
    if (part != other)
      part = "*";
  return llvm::join(parts, ".");
}

} // namespace berth
