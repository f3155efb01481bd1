#include "dialects/graph/Layouts.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "llvm/Support/JSON.h"

using namespace mlir;

namespace berth::graph {
namespace {

// NOLINTNEXTLINE(misc-no-recursion): the reader of a model bounds its nesting.
bool print(Attribute value, llvm::json::OStream &out) {
  bool isPlain = true;
  if (auto text = dyn_cast<StringAttr>(value); text && llvm::json::isUTF8(text.getValue())) {
    out.value(text.getValue());
  } else if (auto number = dyn_cast<IntegerAttr>(value);
             number && number.getType().isSignlessInteger(64)) {
    out.value(number.getInt());
  } else if (auto array = dyn_cast<ArrayAttr>(value)) {
    out.arrayBegin();
    for (Attribute element : array)
      isPlain &= print(element, out);
    out.arrayEnd();
  } else if (auto fields = dyn_cast<DictionaryAttr>(value)) {
    out.objectBegin();
    for (NamedAttribute field : fields) {
      out.attributeBegin(llvm::json::isUTF8(field.getName()) ? field.getName().getValue() : "?");
      isPlain &= print(field.getValue(), out);
      out.attributeEnd();
    }
    out.objectEnd();
  } else {
    out.value(nullptr);
    return false;
  }
  return isPlain;
}

} // namespace

std::optional<std::string> layoutsAsJson(Attribute layouts) {
  std::string json;
  llvm::raw_string_ostream stream(json);
  llvm::json::OStream out(stream);
  return print(layouts, out) && isa<ArrayAttr>(layouts) ? std::optional(json) : std::nullopt;
}

} // namespace berth::graph
