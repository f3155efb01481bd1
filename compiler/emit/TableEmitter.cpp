// Prints a plan's bindings and entries as the tables of runtime/abi/Program.h. They are constant
// data, with no code for any launch, so that the time to compile them stays small as models grow.

#include "compiler/emit/TableEmitter.h"

#include "compiler/emit/Buckets.h"
#include "compiler/emit/KernelNames.h"
#include "compiler/emit/Literals.h"
#include "compiler/emit/Sites.h"
#include "compiler/emit/SizePrinter.h"
#include "compiler/emit/TransferCalls.h"
#include "dialects/ElementTypes.h"
#include "dialects/Names.h"
#include "dialects/graph/GraphOps.h"
#include "dialects/graph/Layouts.h"
#include "dialects/plan/PlanQueries.h"
#include "passes/kernels/Places.h"
#include "passes/quantize/WeightView.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>
#include <set>

using namespace mlir;
using llvm::formatv;

namespace berth::emit {
namespace {

/// The one element of a splat, or all of them, as the runtime stores them.
std::string elementBytes(DenseElementsAttr dense) {
  if (!dense.getElementType().isInteger(1))
    return {dense.getRawData().data(), dense.getRawData().size()};
  if (dense.isSplat())
    return {static_cast<char>(dense.getSplatValue<bool>())};
  auto values = dense.getValues<bool>();
  return {values.begin(), values.end()};
}

std::string longLiteral(StringRef bytes) {
  constexpr size_t bytesPerLine = 256;
  std::string text = "\"\"";
  for (size_t start = 0; start < bytes.size(); start += bytesPerLine)
    text += "\n     " + stringLiteral(bytes.substr(start, bytesPerLine));
  return text;
}

std::string initializerText(Attribute initializer) {
  if (!initializer)
    return "{}";
  if (auto normal = dyn_cast<graph::NormalAttr>(initializer))
    return formatv("{{Initializer::Normal, nullptr, {0}}", doubleLiteral(normal.getDeviation()));
  if (auto uniform = dyn_cast<graph::UniformAttr>(initializer))
    return formatv("{{Initializer::Uniform, nullptr, {0}, {1}}",
                   doubleLiteral(uniform.getHigh() - uniform.getLow()),
                   doubleLiteral(uniform.getLow()));

  auto dense = cast<DenseElementsAttr>(initializer);
  std::string bytes = elementBytes(dense);
  if (dense.isSplat())
    return formatv("{{Initializer::Repeat, {0}}", stringLiteral(bytes));
  return "{Initializer::Dense, " + longLiteral(bytes) + "}";
}

std::string layoutsField(ModuleOp module) {
  Attribute layouts = module->getAttr(graph::layoutsAttribute);
  std::optional<std::string> json = layouts ? graph::layoutsAsJson(layouts) : std::nullopt;
  return json ? "    .layouts = " + longLiteral(*json) + ",\n" : "";
}

std::string purposeText(plan::BindingOp binding) {
  auto text = [](StringAttr name) { return name ? stringLiteral(name) : "nullptr"; };
  return formatv("{0}, {1}, {2}", text(binding.getOwnerAttr()), text(binding.getSlotAttr()),
                 binding.getGroup().value_or(-1));
}

std::string kindText(plan::EntryOp entry) {
  auto model = entry->getParentOfType<ModuleOp>();
  auto trains = [](plan::EntryOp other) { return other.getKind() == plan::EntryKind::train; };
  SmallVector<StringAttr> outputs(entry.getOutputNames());
  bool givesLoss = !outputs.empty() &&
                   model.lookupSymbol<plan::BindingOp>(outputs.front()).getType().getRank() == 0;
  if (entry.getKind() == plan::EntryKind::evaluate && !givesLoss &&
      llvm::any_of(model.getOps<plan::EntryOp>(), trains))
    return "PREDICT";
  return plan::stringifyEntryKind(entry.getKind()).upper();
}

plan::Pacing pacingOf(Operation *kernel) {
  auto routine = dyn_cast<plan::RoutineOp>(kernel);
  return routine ? routine.getPacing() : plan::Pacing::one_job;
}

std::string spaceText(plan::Space space) { return "BERTH_SPACE_" + stringifySpace(space).upper(); }

/// A call of a kernel of runtime/abi/Poison.h.
struct PoisonCall {
  StringRef kernel;
  int64_t begin;
  int64_t end;
  bool isAway = false;
};
/// By the count of launches before them.
using Poisoning = std::multimap<size_t, PoisonCall>;

/// The arena starts dead, lest fresh memory's zeros hide a read of what nothing wrote.
Poisoning poisoningOf(plan::EntryOp entry, TargetKind target) {
  bool isCpu = target == TargetKind::Cpu;
  StringRef kill = isCpu ? "poisonAndForbid" : "poison";
  Poisoning calls = {{0, {kill, 0, arenaBytes(entry)}}};
  auto addForEachBuffer = [&](StringRef kernel, size_t end) {
    for (auto alloc : entry.getOps<plan::AllocOp>()) {
      int64_t offset = alloc.getOffsetAttr().getInt();
      if (end == 1 || !alloc.getAway())
        calls.emplace(alloc.getLiveAttr()[end],
                      PoisonCall{alloc.getAway() ? "poisonSpill" : kernel, offset,
                                 offset + alloc.getBytes(), alloc.getAway()});
    }
  };
  addForEachBuffer(kill, 1);
  if (isCpu) {
    addForEachBuffer("allow", 0);
    calls.emplace(llvm::range_size(entry.getOps<plan::LaunchOp>()),
                  PoisonCall{"allow", 0, arenaBytes(entry)});
  }
  return calls;
}

class TableEmitter {
public:
  TableEmitter(ModuleOp module, const ProjectOptions &options, raw_ostream &out)
      : module(module), symbols(module), sites(symbols, options.hidesFolders), kernelNames(module),
        transfers(module), options(options), out(out) {
    for (auto [index, binding] : llvm::enumerate(module.getOps<plan::BindingOp>()))
      bindingNumbers[binding.getSymNameAttr()] = index;
    for (auto kernel : module.getOps<plan::KernelOpInterface>())
      if (!isa<plan::TransferOp>(kernel) && SizePrinter(kernel).varies())
        varyingKernels.insert(SymbolTable::getSymbolName(kernel));
  }

  void emit(const report::MemoryReport &report) {
    StringRef name = options.name;
    StringRef space = runtimeNamespace(report.target.kind);
    StringRef backend = mayUseCudnn(module, report.target.kind) ? "backendWithCudnn" : "backend";
    out << formatv("#include \"{0}.h\"\n\n", name) << "#include \"runtime/abi/Instructions.h\"\n"
        << (options.poisonsArena ? "#include \"runtime/abi/Poison.h\"\n" : "")
        << "#include \"runtime/abi/Program.h\"\n"
        << (transfers.slotCount() > 0 ? "#include \"runtime/abi/Transfers.h\"\n\n" : "\n")
        << "#include <limits>\n\n"
        << "using namespace berth::runtime;\n\n"
        << formatv("namespace {0} {{\nextern const Backend {1};\n}\n\n", space, backend)
        << formatv("namespace {0}_kernels {{\n", name);
    for (auto kernel : module.getOps<plan::KernelOpInterface>())
      if (!isa<plan::TransferOp>(kernel))
        out << formatv("void {0}(Device &, void *const *);\n",
                       kernelNames.functionOf(SymbolTable::getSymbolName(kernel)));
    out << formatv("}\n\nnamespace {{\n\nnamespace kernels = {0}_kernels;\n", name)
        << "using enum Writes;\n[[maybe_unused]] constexpr int32_t arena = Address::arena;\n\n";

    std::string quantized = emitQuantizedWeights();
    std::string bindings = emitBindings();
    std::string names = emitNames();
    SmallVector<std::string> rows;
    for (auto entry : module.getOps<plan::EntryOp>())
      rows.push_back(emitEntry(entry, std::to_string(rows.size()), report.target.kind));
    std::string entries = emitTable("Entry", "entries", rows);
    std::string accumulation = emitAccumulation(report);
    std::string sizes = emitSizes();
    std::string siteTable = emitTable("Site", "sites", sites.rows());

    bool isCuda = report.target.kind == TargetKind::Cuda;
    out << "constexpr berth_program program = {\n"
        << formatv("    .target = BERTH_TARGET_{0},\n", isCuda ? "CUDA" : "CPU")
        << formatv("    .backend = &{0}::{1},\n", space, backend)
        << formatv("    .threads = {0},\n", report.target.threads)
        << (report.target.precision == Precision::Tf32 ? "    .allowsTf32 = true,\n" : "")
        << "    .instructions = instructionsOfThisFile,\n"
        << formatv("    .alignment = {0},\n", report.target.alignment())
        << formatv("    .arenaBytes = {0},\n", report.largestEntry().arenaBytes)
        << formatv("    .bindings = {0},\n    .names = {1},\n    .entries = {2},\n", bindings,
                   names, entries)
        << formatv("    .sites = {0},\n", siteTable) << accumulation
        << formatv("    .quantizedWeights = {0},\n", quantized)
        << formatv("    .optimizer = {0},\n", module->getAttr(plan::optimizerAttribute))
        << formatv("    .sizes = {0},\n", sizes) << layoutsField(module) << spacesFields(report)
        << "};\n\n} // namespace\n\n"
        << formatv("const berth_program *{0}_program(void) {{ return &program; }\n", name);
  }

private:
  std::string spacesFields(const report::MemoryReport &report) const {
    if (report.offloadedBytes() == 0 && report.target.shards == 1)
      return "";
    return formatv("    .offload = {0},\n    .offloadFolder = {1},\n    .spillBytes = {2},\n"
                   "    .transferSlots = {3},\n    .shards = {4},\n",
                   spaceText(report.offloadSpace()), stringLiteral(options.offloadFolder),
                   report.spillBytes(), transfers.slotCount(), report.target.shards);
  }

  /// Each row ends with its own comma. Returns an expression for the table, since C++ has no
  /// empty arrays.
  std::string emitTable(StringRef type, const Twine &name, ArrayRef<std::string> rows) {
    if (rows.empty())
      return "{}";
    out << "constexpr " << type << (type.ends_with("*") ? "" : " ") << name << "[] = {\n";
    for (const std::string &row : rows)
      out << "    " << row << "\n";
    out << "};\n\n";
    return name.str();
  }

  std::string emitShape(ArrayRef<int64_t> shape) {
    if (shape.empty())
      return "{}";
    std::string name = formatv("shape{0:$[x]}", llvm::make_range(shape.begin(), shape.end()));
    if (shapes.insert(name).second)
      out << formatv("constexpr int64_t {0}[] = {1};\n", name, integerList(shape));
    return name;
  }

  std::string emitAxes(const Twine &label, TensorType type) {
    if (!type.varies())
      return "nullptr";
    return emitTable("const char *", "axes" + label,
                     llvm::map_to_vector(type.getShape(), [](Size size) {
                       return (size.isConstant() ? "nullptr" : stringLiteral(size.name())) + ",";
                     }));
  }

  /// The last fields of a binding whose sizes vary.
  std::string emitMeasure(size_t number, TensorType type) {
    uint64_t slots = 0;
    auto variable = [&](const Atom &symbol) {
      slots |= uint64_t{1} << slotOf(symbol, module);
      return formatv("sizes[{0}]", slotOf(symbol, module)).str();
    };
    out << formatv("void measure{0}(const int64_t *sizes, int64_t *shape) {{\n", number);
    for (auto [axis, size] : llvm::enumerate(type.getShape()))
      out << formatv("  shape[{0}] = {1};\n", axis, sizeExpression(size, variable));
    out << "}\n\n";
    return formatv(", measure{0}, {1}U", number, slots);
  }

  std::string emitSizes() {
    return emitTable("berth_size_info", "sizeTable",
                     llvm::map_to_vector(plan::givenSizes(module), [](Size size) {
                       return formatv("{{{0}, {1}, {2}},", stringLiteral(size.name()),
                                      size.lowest(), size.highest())
                           .str();
                     }));
  }

  /// A binding's description and initializer. `label` makes the names of its tables unique.
  std::string bindingText(const Twine &label, StringRef name, plan::Role role, TensorType type,
                          ArrayRef<StringRef> otherNames, Attribute initializer, bool isInitialized,
                          StringRef purpose = "nullptr, nullptr, -1",
                          plan::Space space = plan::Space::device) {
    auto aliases =
        llvm::map_to_vector(otherNames, [](StringRef alias) { return stringLiteral(alias) + ","; });
    std::string aliasTable = emitTable("const char *", "aliases" + label, aliases);
    return formatv(
        "{{{0}, BERTH_ROLE_{1}, BERTH_{2}, {3}, {4}, {5}, {6}, {7}, {8}, {10}, {11}, {12}}, {9}",
        stringLiteral(name), plan::stringifyRole(role).upper(), findElementType(type)->inFiles,
        type.getRank(), emitShape(type.getBounds()), bytesOf(type), aliases.size(), aliasTable,
        isInitialized ? 1 : 0, initializerText(initializer), purpose, emitAxes(label, type),
        spaceText(space));
  }

  /// Also finds the codes and scales that their weight's initializer gives values.
  std::string emitQuantizedWeights() {
    SmallVector<std::string> rows;
    for (auto codes : module.getOps<plan::BindingOp>()) {
      auto source = codes->getAttrOfType<DictionaryAttr>(quantize::quantizedFromAttribute);
      if (!source)
        continue;
      auto scales = source.getAs<StringAttr>("scales");
      Attribute initializer = source.get("initializer");
      if (initializer)
        initializedParts.insert_range(ArrayRef{codes.getSymNameAttr(), scales});
      SmallVector<StringRef> aliases;
      if (auto names = source.getAs<ArrayAttr>("aliases"))
        llvm::append_range(aliases, names.getAsValueRange<StringAttr>());
      rows.push_back(formatv(
          "{{{{{0}}, {1}, {2}, {3}},",
          bindingText("Quantized" + Twine(rows.size()), source.getAs<StringAttr>("name"),
                      codes.getRole(), cast<TensorType>(source.getAs<TypeAttr>("type").getValue()),
                      aliases, initializer, static_cast<bool>(initializer)),
          bindingNumbers.at(codes.getSymNameAttr()), bindingNumbers.at(scales),
          source.getAs<BoolAttr>("transposed").getValue()));
    }
    return emitTable("QuantizedWeight", "quantizedWeights", rows);
  }

  std::string emitBindings() {
    SmallVector<std::string> rows;
    kernels::Places places(module);
    for (auto binding : module.getOps<plan::BindingOp>()) {
      Attribute initializer = binding.getInitializerAttr();
      std::string host = binding.getType().varies() ? ", -1" : "";
      if (!places.isHost(binding))
        host = formatv(", {0}", bindingNumbers.at(places.hostOf(binding).getSymNameAttr()));
      if (binding.getType().varies())
        host += emitMeasure(rows.size(), binding.getType());
      bool isInitialized = initializer || initializedParts.contains(binding.getSymNameAttr());
      std::string text =
          bindingText(Twine(rows.size()), binding.getSymName(), binding.getRole(),
                      binding.getType(), ArrayRef(namesOf(binding)).drop_front(), initializer,
                      isInitialized, purposeText(binding), binding.getSpace());
      rows.push_back(formatv("/* {0} */ {{{1}{2}},", rows.size(), text, host));
    }
    out << "\n// berth_tensor_info, initializer, host\n";
    return emitTable("Binding", "bindings", rows);
  }

  std::string emitNames() {
    std::map<StringRef, size_t> sorted;
    for (auto [index, binding] : llvm::enumerate(module.getOps<plan::BindingOp>())) {
      sorted[binding.getSymName()] = index;
      for (StringRef name : namesOf(binding))
        sorted.try_emplace(name, index);
    }
    SmallVector<std::string> rows;
    for (auto [name, index] : sorted)
      rows.push_back(formatv("{{{0}, {1}},", stringLiteral(name), index));
    return emitTable("Name", "names", rows);
  }

  /// Returns the program's field, if it has one.
  std::string emitAccumulation(const report::MemoryReport &report) {
    if (!report.accumulation)
      return "";
    plan::EntryOp update = updateEntry(module);
    auto rows =
        llvm::map_to_vector(update.getAccumulationAttr().getBuckets(), [&](Attribute bucket) {
          ArrayRef<Attribute> names = cast<ArrayAttr>(bucket).getValue();
          return formatv("{{{0}, {1}},", bindingNumbers.at(cast<StringAttr>(names.front())),
                         bindingNumbers.at(cast<StringAttr>(names.back())))
              .str();
        });
    auto entries = module.getOps<plan::EntryOp>();
    return formatv("    .accumulation = {{{0}, {1}, {2}, {3}},\n", report.accumulation->calls,
                   report.accumulation->isDataParallel,
                   std::distance(entries.begin(), llvm::find(entries, update)),
                   emitTable("Bucket", "buckets", rows));
  }

  /// Where a tensor lies, or where a buffer starts.
  std::string addressOf(Value value) {
    auto inBinding = [&](auto op) {
      return formatv("{{{0}, {1}},", bindingNumbers.at(op.getBindingAttr().getAttr()),
                     op.getOffset())
          .str();
    };
    if (auto launch = value.getDefiningOp<plan::LaunchOp>())
      return addressOf(launch.getDestinations()[cast<OpResult>(value).getResultNumber()]);
    if (auto read = value.getDefiningOp<plan::ReadOp>())
      return inBinding(read);
    if (auto bound = value.getDefiningOp<plan::BoundOp>())
      return inBinding(bound);
    return formatv("{{arena, {0}},", value.getDefiningOp<plan::AllocOp>().getOffsetAttr().getInt());
  }

  /// As an enumerator of `Writes`.
  StringRef writesOf(plan::LaunchOp launch) {
    bool overwrites = false;
    for (Value destination : launch.getDestinations()) {
      if (StringAttr name = bindingOf(destination);
          name && !llvm::is_contained({plan::Role::output, plan::Role::saved},
                                      symbols.lookup<plan::BindingOp>(name).getRole()))
        return "State";
      std::string address = addressOf(destination);
      overwrites |= !transferOf(launch, symbols) && llvm::any_of(launch.getInputs(), [&](Value x) {
        return addressOf(x) == address;
      });
    }
    return overwrites ? "Operands" : "Fresh";
  }

  /// A fault's position is within the view that the check reads, so the tensor is named only when
  /// that view is the whole of it, in order.
  std::string checkRow(plan::LaunchOp launch, size_t index, plan::RoutineOp routine) {
    auto view = cast<plan::ViewAttr>(routine.getViews()[0]);
    ArrayRef<Size> shape = view.getSizes();
    StringRef tensor;
    if (auto read = launch.getInputs()[0].getDefiningOp<plan::ReadOp>();
        read && plan::isWhole(view, read.getType())) {
      tensor = read.getBinding();
      shape = read.getType().getShape();
    }
    Origin origin = sites.originOf(launch);
    auto message = launch->getAttrOfType<StringAttr>(plan::messageAttribute);
    return formatv("{{{0}, {1}, {2}, {3}, {4}, {5}, {6}},", index, stringLiteral(origin.source),
                   stringLiteral(origin.module), stringLiteral(tensor), emitShape(boundsOf(shape)),
                   stringLiteral(message ? message.getValue() : ""),
                   !llvm::all_of(shape, std::mem_fn(&Size::isConstant)));
  }

  /// Returns "count, table".
  std::string emitSignature(ArrayRef<StringAttr> names, const Twine &table) {
    SmallVector<std::string> rows;
    for (StringAttr name : names)
      rows.push_back(formatv("&bindings[{0}].info,", bindingNumbers.at(name)));
    return formatv("{0}, {1}", rows.size(), emitTable("const berth_tensor_info *", table, rows));
  }

  template <typename... Users>
  std::string emitUses(plan::EntryOp entry, const Twine &name) {
    std::set<size_t> used;
    auto add = [&](auto users) {
      for (auto user : users)
        used.insert(bindingNumbers.at(user.getBindingAttr().getAttr()));
    };
    (add(entry.getOps<Users>()), ...);
    if (used.empty())
      return "{}";
    out << formatv("constexpr uint32_t {0}[] = {{{1}};\n\n", name.str(),
                   llvm::make_range(used.begin(), used.end()));
    return name.str();
  }

  struct Call {
    std::string function;
    SmallVector<std::string> arguments;
    bool isOneJob = false;
    /// Whether the host has a part in it, so that a GPU cannot record it once for all runs.
    bool varies = true;
  };

  Call callOf(plan::LaunchOp launch) {
    auto address = [&](Value x) { return addressOf(x); };
    if (transferOf(launch, symbols))
      return {transfers.kernelOf(launch).str(),
              transfers.argumentsOf(launch, address, bindingNumbers)};
    StringAttr kernel = launch.getKernelAttr().getAttr();
    plan::Pacing pacing = pacingOf(symbols.lookup(kernel));
    // A launch's operands are its inputs, destinations and workspace, as kernels take them.
    Call call = {"kernels::" + kernelNames.functionOf(kernel),
                 llvm::map_to_vector(launch.getOperands(), address),
                 pacing == plan::Pacing::one_job,
                 varyingKernels.contains(kernel) || pacing == plan::Pacing::by_counts};
    if (varyingKernels.contains(kernel))
      call.arguments.emplace_back("{Address::sizes, 0},");
    if (auto iterations = launch->getAttrOfType<DenseI64ArrayAttr>(plan::iterationsAttribute))
      for (int64_t iteration : iterations.asArrayRef())
        call.arguments.push_back(formatv("{{Address::number, {0}},", iteration));
    return call;
  }

  std::string emitEntry(plan::EntryOp entry, const std::string &suffix, TargetKind target) {
    out << "// Entry " << stringLiteral(entry.getName()) << "\n\n";
    SmallVector<std::string> launches;
    SmallVector<std::string> arguments;
    SmallVector<std::string> checks;
    SmallVector<size_t> rowsBefore = {0}; // For each count of launches, with their poisoning.
    SmallVector<size_t> siteNumbers = sites.add(entry);
    Poisoning poisoning = options.poisonsArena ? poisoningOf(entry, target) : Poisoning();
    auto addPoisoning = [&](size_t time) {
      for (auto [_, call] : llvm::make_range(poisoning.equal_range(time))) {
        launches.push_back(formatv(call.isAway ? "{{{0}, 3, Fresh, false, UINT32_MAX, true},"
                                               : "{{{0}, 2, Fresh},",
                                   call.kernel));
        arguments.push_back(
            formatv("{0}{{{1}, {2}}, {{{1}, {3}},", call.isAway ? "{Address::mover, 0}, " : "",
                    call.isAway ? "Address::number" : "arena", call.begin, call.end));
      }
    };
    addPoisoning(0);
    for (auto [time, launch] : llvm::enumerate(entry.getOps<plan::LaunchOp>())) {
      size_t index = launches.size();
      Origin origin = sites.originOf(launch);
      Call call = callOf(launch);
      arguments.push_back(formatv("/* {0} */ {1}", index, llvm::join(call.arguments, " ")));
      launches.push_back(
          formatv("/* {0} */ {{{1}, {2}, {3}, {4}, {5}{6}}, // {7}", index, call.function,
                  call.arguments.size(), writesOf(launch), call.isOneJob, siteNumbers[time],
                  call.varies ? ", true" : "",
                  stringLiteral(origin.module.empty() ? origin.source : origin.module)));
      auto routine = symbols.lookup<plan::RoutineOp>(launch.getKernel());
      if (routine && routine.canFault())
        checks.push_back(checkRow(launch, index, routine));
      addPoisoning(time + 1);
      rowsBefore.push_back(launches.size());
    }
    auto bucketsReady = llvm::map_to_vector(findBucketsReady(entry, symbols), [&](size_t count) {
      return std::to_string(rowsBefore[count]) + ",";
    });

    // One statement each, since each prints a table and the order must not vary.
    std::string row =
        formatv("{{{{{0}, BERTH_ENTRY_{1}, ", stringLiteral(entry.getName()), kindText(entry));
    row += emitSignature(entry.getInputNames(), "inputs" + suffix) + ", ";
    row += emitSignature(entry.getOutputNames(), "outputs" + suffix) + "},\n     ";
    row += emitTable("Launch", "launches" + suffix, launches) + ", ";
    row += emitTable("Address", "arguments" + suffix, arguments) + ", ";
    row += emitTable("Check", "checks" + suffix, checks) + ", ";
    row += emitUses<plan::ReadOp>(entry, "reads" + suffix) + ", ";
    row += emitUses<plan::WriteOp, plan::BoundOp>(entry, "writes" + suffix) + ", ";
    return row + emitTable("uint32_t", "bucketsReady" + suffix, bucketsReady) + "},";
  }

  ModuleOp module;
  SymbolTable symbols;
  Sites sites;
  KernelNames kernelNames;
  TransferCalls transfers;
  const ProjectOptions &options;
  raw_ostream &out;
  DenseMap<StringAttr, size_t> bindingNumbers;
  DenseSet<StringAttr> initializedParts;
  DenseSet<StringAttr> varyingKernels;
  std::set<std::string> shapes;
};

} // namespace

bool mayUseCudnn(ModuleOp module, TargetKind target) {
  return target == TargetKind::Cuda &&
         llvm::any_of(module.getOps<plan::RoutineOp>(), [](plan::RoutineOp routine) {
           return routine.getFamily() == plan::Family::convolution ||
                  routine.getSetting("fusedHeads");
         });
}

StringRef runtimeNamespace(TargetKind target) {
  return target == TargetKind::Cuda ? "berth::cuda" : "berth::cpu";
}

void emitTables(ModuleOp module, const report::MemoryReport &report, const ProjectOptions &options,
                raw_ostream &out) {
  TableEmitter(module, options, out).emit(report);
}

} // namespace berth::emit
