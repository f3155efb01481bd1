#include "dialects/graph/Entry.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace berth::graph {

std::optional<EntryKind> parseEntryKind(StringRef text) {
  return llvm::StringSwitch<std::optional<EntryKind>>(text)
      .Case("train", EntryKind::Train)
      .Case("evaluate", EntryKind::Evaluate)
      .Case("split", EntryKind::Split)
      .Case("update", EntryKind::Update)
      .Default(std::nullopt);
}

EntryKind entryKind(func::FuncOp entry) {
  auto text = entry->getAttrOfType<StringAttr>(entryAttribute);
  return parseEntryKind(text ? text.getValue() : "").value_or(EntryKind::Train);
}

StringRef originalName(func::FuncOp entry) {
  auto original = entry->getAttrOfType<FlatSymbolRefAttr>(variantAttribute);
  return original ? original.getValue() : entry.getName();
}

std::string inputName(func::FuncOp entry, unsigned argument) {
  if (auto name = entry.getArgAttrOfType<StringAttr>(argument, nameAttribute))
    return name.str();
  return "input" + std::to_string(argument);
}

std::string outputName(func::FuncOp entry, unsigned result) {
  if (auto name = entry.getResultAttrOfType<StringAttr>(result, nameAttribute))
    return name.str();
  if (result == 0 && entryKind(entry) == EntryKind::Train)
    return "loss";
  return "output" + std::to_string(result);
}

} // namespace berth::graph
