// Prints a kernel that calls a routine of the runtime. It knows no routine by name.

#include "compiler/emit/RoutineEmitter.h"

#include "compiler/emit/Literals.h"
#include "compiler/emit/SizePrinter.h"
#include "dialects/ElementTypes.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <set>

using namespace mlir;
using llvm::formatv;

namespace berth::emit {
namespace {

std::string settingValue(Attribute value, const SizePrinter &size) {
  if (auto varying = dyn_cast<bounded::SizeAttr>(value))
    return size(varying.getValue());
  if (auto flag = dyn_cast<BoolAttr>(value))
    return flag.getValue() ? "true" : "false";
  if (auto integer = dyn_cast<IntegerAttr>(value))
    return integerLiteral(integer.getInt());
  if (auto integers = dyn_cast<DenseI64ArrayAttr>(value))
    return integerList(integers.asArrayRef());
  return doubleLiteral(cast<FloatAttr>(value).getValueAsDouble());
}

std::string settingsText(plan::RoutineOp routine, const SizePrinter &size) {
  SmallVector<std::string> fields;
  for (auto pair : routine.getSettings().getAsRange<ArrayAttr>())
    fields.push_back(
        formatv(".{0} = {1}", cast<StringAttr>(pair[0]).getValue(), settingValue(pair[1], size)));
  return formatv("berth::runtime::{0}{{{1}}", routine.getSettingsType(), llvm::join(fields, ", "));
}

std::string viewText(StringRef element, size_t argument, plan::ViewAttr view,
                     const SizePrinter &size) {
  std::string data = formatv("static_cast<{0} *>(arguments[{1}])", element, argument);
  if (view.getOffset() != 0)
    data += formatv(" + {0}", size(view.getOffset()));
  return formatv("View<{0}>{{{1}, {2}, {3}, {4}}", element, data, view.getSizes().size(),
                 size.list(view.getSizes()), size.list(view.getStrides()));
}

/// No routine takes an empty view. Its results are then its addend, or zeros. `views` are their
/// texts.
std::string whenEmpty(plan::RoutineOp routine, ArrayRef<std::string> views, StringRef space,
                      const SizePrinter &size) {
  llvm::SetVector<std::string, SmallVector<std::string>, std::set<std::string>> conditions;
  for (Attribute entry : routine.getViews())
    if (auto view = dyn_cast<plan::ViewAttr>(entry))
      for (Size each : view.getSizes())
        if (each.lowest() == 0)
          conditions.insert(size(each) + " == 0");
  if (conditions.empty())
    return "";
  std::string text = formatv("  if ({0}) {{\n", llvm::join(conditions, " || "));
  std::optional<int64_t> addend = routine.getAddend();
  for (const std::string &result : views.take_back(routine.getSignature().getNumResults())) {
    text += formatv("    {0}::assign({0}::deviceOf(device), {1}, {2});\n", space,
                    addend ? views[*addend] : "{}", result);
    addend.reset();
  }
  return text + "    return;\n  }\n";
}

} // namespace

void emitRoutine(plan::RoutineOp routine, StringRef name, StringRef space, raw_ostream &out) {
  SizePrinter size(routine);
  FunctionType signature = routine.getSignature();
  auto types =
      llvm::to_vector(llvm::concat<const Type>(signature.getInputs(), signature.getResults()));
  size_t operandCount = routine.getViews().size() - signature.getNumResults();

  SmallVector<std::string> arguments = {formatv("{0}::deviceOf(device)", space),
                                        settingsText(routine, size)};
  size_t next = 0;
  for (auto [index, entry] : llvm::enumerate(routine.getViews())) {
    std::string element = index < operandCount ? "const " : "";
    if (auto absent = dyn_cast<TypeAttr>(entry)) {
      arguments.push_back("View<" + element + findElementType(absent.getValue())->inCpp + ">{}");
      continue;
    }
    next = index == operandCount ? signature.getNumInputs() : next;
    element += findElementType(types[next])->inCpp;
    arguments.push_back(viewText(element, next++, cast<plan::ViewAttr>(entry), size));
  }
  std::string guard = whenEmpty(routine, ArrayRef(arguments).drop_front(2), space, size);
  int64_t workspaceBytes = routine.getWorkspaceBytes();
  arguments.push_back(
      workspaceBytes == 0
          ? "Workspace{}"
          : formatv("Workspace{{arguments[{0}], {1}}", types.size(), workspaceBytes).str());

  out << formatv("void {0}(berth::runtime::Device &device, void *const *arguments) {{\n", name);
  for (const std::string &definition : size.definitions(space))
    out << "  " << definition << "\n";
  out << guard
      << formatv("  {0}::{1}(\n      {2});\n}\n", space, routine.getCallee(),
                 llvm::join(arguments, ",\n      "));
}

} // namespace berth::emit
