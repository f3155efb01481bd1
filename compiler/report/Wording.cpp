#include "compiler/report/Wording.h"
#include "dialects/Tensors.h"

#include "mlir/IR/BuiltinTypes.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Path.h"

using llvm::formatv;
using llvm::StringRef;

namespace berth::report {

std::string unicode(const std::string &text) {
  return llvm::json::isUTF8(text) ? text : llvm::json::fixUTF8(text);
}

std::string typeText(mlir::Type type) {
  auto tensor = llvm::cast<TensorType>(type);
  return formatv("{0}[{1}]", tensor.getElementType(),
                 llvm::join(llvm::map_range(tensor.getShape(), std::mem_fn(&Size::name)), ", "));
}

std::string lineText(const Origin &origin) {
  return printable(llvm::sys::path::filename(origin.source).rsplit(':').first.str());
}

std::string placeText(const Origin &origin) {
  std::string module = printable(origin.module);
  std::string line = lineText(origin);
  return module.empty() || line.empty() ? module + line : module + " (" + line + ")";
}

std::string titleAndPlace(const std::string &title, const Origin &origin) {
  std::string place = placeText(origin);
  if (title.empty() || place.empty())
    return printable(title) + place;
  return printable(title) + (origin.module.empty() ? " at " : " in ") + place;
}

std::string flopsText(int64_t flops) {
  auto value = static_cast<double>(flops);
  for (const char *prefix : {"", "k", "M", "G"}) {
    if (value < 1000)
      return formatv("{0:f1} {1}FLOP", value, prefix);
    value /= 1000;
  }
  return formatv("{0:f1} TFLOP", value);
}

std::string countText(int64_t count, StringRef one, StringRef many) {
  return formatv("{0:n} {1}", count, count == 1 ? one : many);
}

void printWrapped(StringRef text, size_t indent, llvm::raw_ostream &out) {
  constexpr size_t width = 100;
  size_t column = 0;
  for (StringRef word : llvm::split(text, ' ')) {
    size_t gap = column == 0 ? indent : 1;
    if (column > 0 && column + gap + word.size() > width) {
      out << "\n";
      column = 0;
      gap = indent + 2;
    }
    out.indent(gap) << word;
    column += gap + word.size();
  }
  out << "\n";
}

} // namespace berth::report
