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

bool matchesSymbol(StringRef pattern, Operation *symbol) {
  return llvm::any_of(namesOf(symbol), [&](StringRef name) { return matchesName(pattern, name); });
}

std::string printable(std::string text) {
  llvm::transform(text, text.begin(),
                  [](unsigned char c) { return c < ' ' || c == 127 ? '?' : c; });
  return text;
}

std::optional<StringRef> nearestWord(StringRef word, llvm::ArrayRef<std::string> known) {
  std::optional<StringRef> nearest;
  auto least = static_cast<unsigned>(std::max<size_t>(2, word.size() / 8) + 1);
  for (StringRef name : known) {
    unsigned slips = word.edit_distance_insensitive(name, true, least);
    if (slips < least && 2 * slips <= word.size())
      std::tie(nearest, least) = std::pair(name, slips);
    else if (!nearest && word.size() >= 4 && name.starts_with(word))
      nearest = name;
  }
  return nearest;
}

std::string suggestName(StringRef pattern, llvm::ArrayRef<std::string> names) {
  auto wanted = partsOf(pattern);
  std::vector<std::string> runs;
  for (const std::string &name : names) {
    auto parts = partsOf(name);
    for (size_t first = 0; first + wanted.size() <= parts.size(); ++first) {
      auto run = llvm::to_vector(llvm::ArrayRef(parts).slice(first, wanted.size()));
      for (auto [part, asked] : llvm::zip_equal(run, wanted))
        part = matchesName(asked, part) ? asked : part;
      runs.push_back(llvm::join(run, "."));
    }
  }
  if (auto nearest = nearestWord(pattern, runs); nearest && !nearest->starts_with(pattern))
    return "; did you mean '" + printable(nearest->str()) + "'?";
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
