#include "dialects/Names.h"

#include "mlir/IR/SymbolTable.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace berth {

static SmallVector<StringRef, 8> partsOf(StringRef name) {
  return llvm::to_vector<8>(llvm::split(name, '.'));
}

SmallVector<StringRef> namesOf(Operation *symbol) {
  SmallVector<StringRef> names = {SymbolTable::getSymbolName(symbol)};
  if (auto aliases = symbol->getAttrOfType<ArrayAttr>("aliases"))
    llvm::append_range(names, aliases.getAsValueRange<StringAttr>());
  return names;
}

bool matchesName(StringRef pattern, StringRef name) {
  std::string dottedName = ("." + name + ".").str();
  std::string dottedPattern = ("." + pattern + ".").str();
  size_t position = 0;
  for (StringRef literal : llvm::split(dottedPattern, '*')) {
    position = dottedName.find(literal, position);
    if (position == std::string::npos)
      return false;
    position += literal.size();
  }
  return true;
}

bool matchesSymbol(StringRef pattern, Operation *symbol) {
  return llvm::any_of(namesOf(symbol), [&](StringRef name) { return matchesName(pattern, name); });
}

std::string printable(std::string text) {
  llvm::transform(text, text.begin(),
                  [](unsigned char c) { return c < ' ' || c == 127 ? '?' : c; });
  return text;
}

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
