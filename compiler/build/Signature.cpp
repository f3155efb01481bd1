#include "compiler/build/Signature.h"

#include "dialects/ElementTypes.h"
#include "dialects/plan/PlanOps.h"
#include "runtime/files/TensorInfo.h"

using namespace mlir;
namespace json = llvm::json;

namespace berth::build {
namespace {

Port portOf(plan::BindingOp binding) {
  TensorType type = binding.getType();
  Port port = {binding.getSymName().str(),
               binding.getSlot().value_or("").str(),
               findElementType(type)->dtype,
               type.getBounds(),
               {},
               {}};
  for (Size size : type.getShape())
    port.axes.push_back(size.isConstant() ? "" : size.name());
  return port;
}

/// The gradient of an input has that input's shape, and so its rows, if it has the batch.
model::Joining joiningOfGradient(const Port &gradient, ArrayRef<Port> inputs) {
  const Port *first = llvm::find_if(inputs, [](const Port &x) { return !x.bounds.empty(); });
  bool hasRows = first != inputs.end() && !gradient.bounds.empty() &&
                 gradient.bounds[0] == first->bounds[0] && gradient.axes[0] == first->axes[0];
  return hasRows ? model::Joining{model::Joining::Rows, 0} : model::Joining();
}

/// JSON holds only valid UTF-8, and a name may be any bytes.
bool mapName(json::ObjectMapper &fields, llvm::StringLiteral key, std::string &out) {
  std::string digits;
  return fields.map(key, digits) && llvm::tryGetFromHex(digits, out);
}

template <typename Enum>
bool mapEnum(json::ObjectMapper &fields, llvm::StringLiteral key, Enum &out) {
  int number = 0;
  bool isPresent = fields.map(key, number);
  out = static_cast<Enum>(number);
  return isPresent;
}

} // namespace

bool Port::varies() const {
  return llvm::any_of(axes, [](const std::string &axis) { return !axis.empty(); });
}

std::string Port::typeText() const {
  auto texts = llvm::map_to_vector(
      axes, [](const std::string &axis) { return axis.empty() ? nullptr : axis.c_str(); });
  berth_tensor_info info = {}; // NOLINT(bugprone-invalid-enum-default-initialization): no role.
  info.dtype = dtype;
  info.rank = bounds.size();
  info.shape = bounds.data();
  info.axes = texts.data();
  return runtime::typeText(info);
}

std::vector<Signature> signaturesOf(ModuleOp module) {
  SymbolTable symbols(module);
  std::vector<Signature> signatures;
  for (auto entry : module.getOps<plan::EntryOp>()) {
    Signature &signature = signatures.emplace_back();
    signature.name = entry.getName();
    signature.trains = entry.getKind() == plan::EntryKind::train;
    signature.evaluates = entry.getKind() == plan::EntryKind::evaluate;
    for (StringAttr name : entry.getInputNames())
      signature.inputs.push_back(portOf(symbols.lookup<plan::BindingOp>(name)));
    SmallVector<model::Joining> joinings = model::joiningsOf(module, entry.getName());
    for (auto [number, name] : llvm::enumerate(entry.getOutputNames())) {
      Port &port = signature.outputs.emplace_back(portOf(symbols.lookup<plan::BindingOp>(name)));
      port.joining =
          number < joinings.size() ? joinings[number] : joiningOfGradient(port, signature.inputs);
    }
  }
  return signatures;
}

json::Value toJSON(const Port &port) {
  return json::Object{{"name", llvm::toHex(port.name)},
                      {"slot", llvm::toHex(port.slot)},
                      {"dtype", static_cast<int>(port.dtype)},
                      {"bounds", port.bounds},
                      {"axes", port.axes},
                      {"joining", static_cast<int>(port.joining.kind)},
                      {"number", port.joining.number}};
}

json::Value toJSON(const Signature &entry) {
  return json::Object{{"name", llvm::toHex(entry.name)},
                      {"trains", entry.trains},
                      {"evaluates", entry.evaluates},
                      {"inputs", entry.inputs},
                      {"outputs", entry.outputs}};
}

bool fromJSON(const json::Value &stored, Port &port, json::Path path) {
  json::ObjectMapper fields(stored, path);
  return fields && mapName(fields, "name", port.name) && mapName(fields, "slot", port.slot) &&
         mapEnum(fields, "dtype", port.dtype) && fields.map("bounds", port.bounds) &&
         fields.map("axes", port.axes) && mapEnum(fields, "joining", port.joining.kind) &&
         fields.map("number", port.joining.number);
}

bool fromJSON(const json::Value &stored, Signature &entry, json::Path path) {
  json::ObjectMapper fields(stored, path);
  return fields && mapName(fields, "name", entry.name) && fields.map("trains", entry.trains) &&
         fields.map("evaluates", entry.evaluates) && fields.map("inputs", entry.inputs) &&
         fields.map("outputs", entry.outputs);
}

} // namespace berth::build
