// Prints a fused kernel as a __global__ function and the host function that launches it.
//
// CudaMapping says which elements each thread takes. It takes the same ones in every sweep, so a
// result that replaces an operand needs no barrier.

#include "compiler/emit/CudaMapping.h"
#include "compiler/emit/FusedEmitter.h"
#include "compiler/emit/ScalarPrinter.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using llvm::formatv;

namespace berth::emit {
namespace {

class CudaEmitter {
public:
  CudaEmitter(plan::FusedOp op, raw_ostream &out)
      : op(op), kernel(op), mapping(op, kernel), tile(mapping.tile), printer(op, out),
        index(mapping.fitsInt32 ? "int32_t" : "int64_t") {}

  void emit(StringRef name) {
    SmallVector<std::string> parameters = {"const berth::cuda::FaultRecord *record"};
    for (auto [number, pointer] : llvm::enumerate(printer.pointers()))
      parameters.push_back(pointer.type + (mayAlias(number) ? "" : "__restrict__ ") + pointer.name);
    for (const std::string &variable : printer.size.variables())
      parameters.push_back(formatv("[[maybe_unused]] {0} {1}", index, variable));
    // Told that one block is enough, ptxas never spills in order to fit more.
    printer.line("static __global__ void __launch_bounds__({0}, 1)", tile.threads());
    printer.block(formatv("{0}Kernel({1})", name, llvm::join(parameters, ", ")).str(),
                  [&] { emitBody(); });
    printer.line("");
    printer.block(
        formatv("void {0}(berth::runtime::Device &device, void *const *arguments)", name).str(),
        [&] { emitLaunch(name); });
  }

private:
  /// Whether some launch may pass the address of this operand or result as another too.
  bool mayAlias(size_t pointer) {
    unsigned operands = op.getSignature().getNumInputs();
    if (pointer < operands)
      return llvm::any_of(llvm::seq(op.getSignature().getNumResults()),
                          [&](unsigned result) { return op.mayOverwrite(result, pointer); });
    return llvm::any_of(llvm::seq(operands), [&](unsigned operand) {
      return op.mayOverwrite(pointer - operands, operand);
    });
  }

  void emitLaunch(StringRef name) {
    for (const std::string &definition : printer.size.definitions("berth::cuda"))
      printer.line("{0}", definition);
    printer.line("auto &gpu = berth::cuda::deviceOf(device);");
    std::string call =
        formatv("gpu.launch({0}Kernel, {{.blocks = {1}, .threads = {2}}, gpu.faultRecord()", name,
                printer.size(mapping.rowCount.ceilDiv(tile.rows)), tile.threads());
    for (auto [number, pointer] : llvm::enumerate(printer.pointers()))
      call += formatv(",\n           static_cast<{0}>(arguments[{1}])", pointer.type, number);
    for (const std::string &variable : printer.size.variables())
      call += formatv(", static_cast<{0}>({1})", index, variable);
    printer.line("{0});", call);
  }

  void emitBody() {
    printer.line("using Tile = berth::cuda::Tile<{0}, {1}{2}>;", tile.rows, tile.width,
                 tile.acrossRows && tile.width > 1 ? ", berth::cuda::Adjacent::Rows" : "");
    printer.line("const {0} row = Tile::row<{0}>();", index);
    bool ragged = !mapping.rowCount.isMultipleOf(tile.rows);
    // Threads past the last row must still take part in reductions. They see no lanes.
    bool spareThreadsStay = ragged && tile.width > 1;
    printer.line("if (record->raised{0}) return;",
                 ragged && !spareThreadsStay
                     ? formatv(" || row >= {0}", printer.size(mapping.rowCount)).str()
                     : "");
    if (spareThreadsStay) {
      printer.line("const bool spare = row >= {0};", printer.size(mapping.rowCount));
      printer.line("const {0} firstLane = spare ? {1} : Tile::lane();", index,
                   printer.size(mapping.laneCount));
    } else if (!kernel.sweeps.empty()) {
      printer.line("const {0} firstLane = Tile::lane();", index);
    }
    emitCounters(spareThreadsStay ? "(spare ? 0 : row)" : "row", mapping.rowDigits);

    for (const Sweep &sweep : kernel.sweeps)
      emitSweep(sweep);
    auto storeRow = [&] {
      if (mapping.packsRows())
        emitPack({.reductions = {}, .stores = kernel.rowStores}, {});
      else
        printer.printStores(kernel.rowStores);
    };
    if (tile.width == 1)
      storeRow();
    else if (!kernel.rowStores.empty())
      printer.block("if (firstLane == 0)", storeRow);
  }

  /// The packed loop's counter is that of the pack's first part.
  void emitCounters(StringRef flat, ArrayRef<CudaMapping::Digit> digits) {
    llvm::MapVector<unsigned, SmallVector<std::string>> terms;
    Size lower = 1;
    for (const CudaMapping::Digit &digit : digits)
      lower *= digit.size;
    for (const CudaMapping::Digit &digit : digits) {
      lower /= digit.size;
      std::string &term = terms[digit.loop].emplace_back(flat);
      if (lower != 1)
        term += formatv(" / {0}", printer.size(lower));
      if (&digit != digits.begin())
        term += formatv(" % {0}", printer.size(digit.size));
      if (digit.step != 1)
        term += formatv(" * {0}", digit.step);
    }
    for (const auto &[loop, sum] : terms)
      printer.line("const {0} i{1} = {2};", index, loop, llvm::join(sum, " + "));
  }

  void emitSweep(const Sweep &sweep) {
    // Where a thread has a pack of rows, it has a total for each.
    bool packsRows = mapping.packsRows();
    printer.printInvariants(sweep.values(), packsRows ? *mapping.packedLoop : kernel.rowLoops);
    SmallVector<std::string> totals;
    for (plan::ReduceOp reduction : sweep.reductions) {
      std::string name = formatv("total{0}", nextName++);
      printer.line(packsRows ? "{0} {1}[] = {{{2}, {2}, {2}, {2}};" : "{0} {1} = {2};",
                   ScalarPrinter::typeName(reduction.getType()), name,
                   ScalarPrinter::identity(reduction));
      totals.push_back(packsRows ? name + "[part]" : name);
    }
    std::string loop = formatv("for ({0} lane = firstLane; lane < {1}; lane += {2})", index,
                               printer.size(mapping.laneCount), tile.width);
    // Two packs of each operand in flight are enough, and more cost registers and time to compile.
    if (mapping.packedLoop)
      printer.line("BERTH_UNROLL_BY(2)");
    printer.block(loop, [&] {
      emitCounters("lane", mapping.laneDigits);
      if (mapping.packedLoop) {
        emitPack(sweep, totals);
        return;
      }
      emitTerms(sweep, totals);
      printer.printStores(sweep.stores);
    });
    for (auto [total, reduction] : llvm::zip_equal(totals, sweep.reductions)) {
      std::string combine =
          "[](auto x, auto y) { return " + ScalarPrinter::combine(reduction, "x", "y") + "; }";
      if (tile.width > 1 && packsRows)
        printer.line("Tile::reduceEach({0}, {1});", StringRef(total).split('[').first, combine);
      else if (tile.width > 1)
        printer.line("{0} = Tile::reduce({0}, {1});", total, combine);
      printer.bind(reduction->getResult(0), total);
    }
  }

  void emitTerms(const Sweep &sweep, ArrayRef<std::string> totals) {
    for (auto [total, reduction] : llvm::zip_equal(totals, sweep.reductions)) {
      std::string term = printer.print(reduction->getOperand(0));
      printer.line("{0} = {1};", total, ScalarPrinter::combine(reduction, total, term));
    }
  }

  /// Loads packs, does the work for each part in turn, and stores packs.
  void emitPack(const Sweep &work, ArrayRef<std::string> totals) {
    SmallVector<std::pair<Value, std::string>> loaded;
    for (plan::LoadOp load : packedLoads(work.values()))
      loaded.emplace_back(load, emitPackLoad(load));
    SmallVector<ScalarPrinter::Pointer> pointers = printer.pointers();
    auto packed = [&](plan::StoreOp store) { return mapping.movesPack(store); };
    for (plan::StoreOp store : llvm::make_filter_range(work.stores, packed)) {
      StringRef type = pointers[op.getSignature().getNumInputs() + store.getDestination()].type;
      printer.line("berth::cuda::Pack<{0}> result{1};", type.rtrim(" *"), store.getDestination());
    }

    std::string first = formatv("first{0}", nextName++);
    printer.line("const {0} {1} = i{2};", index, first, *mapping.packedLoop);
    printer.line("BERTH_UNROLL");
    printer.block(
        formatv("for (int part = 0; part < {0}; ++part)", CudaMapping::partsPerPack).str(), [&] {
          printer.line("const {0} i{1} = {2} + part;", index, *mapping.packedLoop, first);
          for (const auto &[value, part] : loaded)
            printer.bind(value, part);
          emitTerms(work, totals);
          for (plan::StoreOp store : llvm::make_filter_range(work.stores, packed))
            printer.line("result{0}.parts[part] = {1};", store.getDestination(),
                         printer.toMemory(store.getValue()));
          printer.printStores(llvm::filter_to_vector(work.stores, std::not_fn(packed)));
        });
    for (plan::StoreOp store : llvm::make_filter_range(work.stores, packed))
      printer.line("berth::cuda::storePack(out{0} + ({1}), result{0});", store.getDestination(),
                   printer.address(store.getStrides(), 0));
  }

  /// Returns an expression for one part.
  std::string emitPackLoad(plan::LoadOp load) {
    std::string place = printer.address(load.getStrides(), load.getOffset());
    if (load.getShift())
      place += " + " + printer.print(load.getShift());
    std::string guard = load.getGuard() ? ", " + printer.print(load.getGuard()) : "";
    std::string name = formatv("pack{0}", nextName++);
    printer.line("const auto {0} = berth::cuda::loadPack(in{1} + ({2}){3});", name,
                 load.getSource(), place, guard);
    return ScalarPrinter::fromMemory(load.getType(), name + ".parts[part]");
  }

  /// Those that `values` need, apart from what earlier sweeps have reduced.
  SmallVector<plan::LoadOp> packedLoads(ArrayRef<Value> values) const {
    llvm::SetVector<Value> needed(values.begin(), values.end());
    SmallVector<plan::LoadOp> loads;
    for (size_t next = 0; next < needed.size(); ++next) {
      Operation *source = needed[next].getDefiningOp();
      if (mapping.movesPack(source))
        loads.push_back(cast<plan::LoadOp>(source));
      else if (!isa<plan::ReduceOp>(source))
        needed.insert_range(source->getOperands());
    }
    return loads;
  }

  plan::FusedOp op;
  KernelSweeps kernel;
  CudaMapping mapping;
  CudaMapping::Tile tile;
  ScalarPrinter printer;
  StringRef index;
  unsigned nextName = 0;
};

} // namespace

void emitCudaFused(plan::FusedOp kernel, StringRef name, raw_ostream &out) {
  CudaEmitter(kernel, out).emit(name);
}

} // namespace berth::emit
