// Prints a kernel that calls a routine of the runtime. It knows no routine by name.

#include "compiler/emit/RoutineEmitter.h"

#include "compiler/emit/Literals.h"
#include "dialects/ElementTypes.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace berth::emit {
namespace {

std::string settingValue(Attribute value) {
  if (auto flag = dyn_cast<BoolAttr>(value))
    return flag.getValue() ? "true" : "false";
  if (auto integer = dyn_cast<IntegerAttr>(value))
    return integerLiteral(integer.getInt());
  if (auto integers = dyn_cast<DenseI64ArrayAttr>(value))
    return integerList(integers.asArrayRef());
  return doubleLiteral(cast<FloatAttr>(value).getValueAsDouble());
}

std::string settingsText(plan::RoutineOp routine) {
  SmallVector<std::string> fields;
  for (auto pair : routine.getSettings().getAsRange<ArrayAttr>())
    fields.push_back(
        formatv(".{0} = {1}", cast<StringAttr>(pair[0]).getValue(), settingValue(pair[1])));
  return formatv("berth::runtime::{0}{{{1}}", routine.getSettingsType(), llvm::join(fields, ", "));
}

std::string viewText(StringRef element, size_t argument, plan::ViewAttr view) {
  std::string data = formatv("static_cast<{0} *>(arguments[{1}])", element, argument);
  if (view.getOffset() != 0)
    data += formatv(" + {0}", view.getOffset());
  return formatv("View<{0}>{{{1}, {2}, {3}, {4}}", element, data, view.getSizes().size(),
                 integerList(view.getSizes().asArrayRef()),
                 integerList(view.getStrides().asArrayRef()));
}

} // namespace

void emitRoutine(plan::RoutineOp routine, StringRef name, StringRef space, raw_ostream &out) {
  FunctionType signature = routine.getSignature();
  auto types =
      llvm::to_vector(llvm::concat<const Type>(signature.getInputs(), signature.getResults()));
  size_t operandCount = routine.getViews().size() - signature.getNumResults();

  SmallVector<std::string> arguments = {formatv("{0}::deviceOf(device)", space),
                                        settingsText(routine)};
  size_t next = 0;
  for (auto [index, entry] : llvm::enumerate(routine.getViews())) {
    std::string element = index < operandCount ? "const " : "";
    if (auto absent = dyn_cast<TypeAttr>(entry)) {
      arguments.push_back("View<" + element + findElementType(absent.getValue())->inCpp + ">{}");
      continue;
    }
    element += findElementType(types[next])->inCpp;
    arguments.push_back(viewText(element, next++, cast<plan::ViewAttr>(entry)));
  }
  int64_t workspaceBytes = routine.getWorkspaceBytes();
  arguments.push_back(workspaceBytes == 0
                          ? "Workspace{}"
                          : formatv("Workspace{{arguments[{0}], {1}}", next, workspaceBytes).str());

  out << formatv("void {0}(berth::runtime::Device &device, void *const *arguments) {{\n", name)
      << formatv("  {0}::{1}(\n      {2});\n}\n", space, routine.getCallee(),
                 llvm::join(arguments, ",\n      "));
}

} // namespace berth::emit
