#include "dialects/Names.h"

#include "mlir/IR/SymbolTable.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace berth {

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

} // namespace berth
