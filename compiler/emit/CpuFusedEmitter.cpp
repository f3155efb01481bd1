// Prints a fused kernel as loops that a C++ compiler vectorizes without fast-math.
//
// Threads share the rows. Reductions keep an array of partial results, which makes their order
// explicit: the same for any compiler, vector width and number of threads.

#include "compiler/emit/FusedEmitter.h"
#include "compiler/emit/ScalarPrinter.h"
#include "compiler/emit/Sweeps.h"

using namespace mlir;
using llvm::formatv;

namespace berth::emit {
namespace {

/// Scalar operations below which a thread is not worth waking.
constexpr int64_t workPerTask = 1 << 16;
/// How much of the innermost row loop one task takes, without and with partial results to keep.
constexpr int64_t elementsPerStrip = 4096;
constexpr int64_t columnsPerStrip = 256;
/// Partial results of a reduction along lanes: enough vectors to hide an addition's latency.
constexpr int64_t maxPartials = 64;
/// Inner loops this short are left to unroll inside the vectorized one.
constexpr int64_t maxUnrolled = 4;
/// A compiler may unroll a strip this narrow whole.
constexpr int64_t maxShortStrip = 96;
/// Elements that are likely not in a cache, and how far ahead they are asked for.
constexpr int64_t fewestPrefetched = 1 << 18;
constexpr int64_t elementsAhead = 1024;
/// Elements below which interleaving takes longer to compile than it can save.
constexpr int64_t fewestInterleaved = 1 << 16;

class CpuEmitter {
public:
  CpuEmitter(plan::FusedOp op, raw_ostream &out) : op(op), kernel(op), printer(op, out) {}

  void emit(StringRef name) {
    printer.block(
        formatv("void {0}(berth::runtime::Device &device, void *const *arguments)", name).str(),
        [&] {
          for (const std::string &definition : printer.size.definitions("berth::cpu"))
            printer.line("{0}", definition);
          if (kernel.acrossRows && kernel.rowLoops > 0)
            emitAcrossRows();
          else
            emitRowByRow();
        });
  }

private:
  using Body = function_ref<void()>;

  int64_t elements() const { return kernel.rowCount.highest() * kernel.laneCount.highest(); }

  /// Runs `body` for each `task` in [0, count), on the device's threads. That is the whole kernel.
  void emitTasks(Size count, Body body) {
    auto operations = static_cast<int64_t>(op.getBody()->getOperations().size());
    int64_t work = std::max<int64_t>(1, elements() / count.highest() * operations);
    std::string header = formatv("berth::cpu::parallelFor(device, {0}, {1}, "
                                 "[=](int64_t begin, int64_t end)",
                                 printer.size(count), llvm::divideCeilSigned(workPerTask, work));
    auto lambda = [&] {
      for (auto [number, pointer] : llvm::enumerate(printer.pointers()))
        printer.line("auto *{0} = static_cast<{1}>(arguments[{2}]);", pointer.name, pointer.type,
                     number);
      printer.block("for (int64_t task = begin; task < end; ++task)", body);
    };
    printer.block(header, lambda, ");");
  }

  /// Plain loops from `first` up to `last`.
  void emitLoops(unsigned first, unsigned last, Body body) {
    if (first >= last)
      return body();
    printer.block(formatv("for (int64_t i{0} = 0; i{0} < {1}; ++i{0})", first,
                          printer.size(kernel.loops[first]))
                      .str(),
                  [&] { emitLoops(first + 1, last, body); });
  }

  /// Each rounding to bf16 is five instructions that wait for each other.
  bool hasLongChains() const {
    auto rounds = [](Operation &inner) { return ScalarPrinter::rounds(&inner); };
    return kernel.sweeps.empty() && kernel.rowCount.highest() >= fewestInterleaved &&
           llvm::count_if(*op->getRegion(0).begin(), rounds) >= 3;
  }

  /// A vectorized loop in which `k` counts from 0 and the loop's own counter from `start`.
  void emitVectorLoop(unsigned loop, StringRef start, const Twine &count, Body body,
                      bool isShort = false) {
    printer.line(isShort           ? "BERTH_SHORT_SIMD"
                 : hasLongChains() ? "BERTH_INTERLEAVED_SIMD"
                                   : "BERTH_SIMD");
    printer.block(("for (int64_t k = 0; k < " + count + "; ++k)").str(), [&] {
      printer.line("const int64_t i{0} = {1} + k;", loop, start);
      body();
    });
  }

  std::string partials(plan::ReduceOp reduction) {
    return formatv("partial{0}",
                   partialNumbers.try_emplace(reduction, partialNumbers.size()).first->second);
  }

  void declarePartials(const Sweep &sweep, int64_t count) {
    for (plan::ReduceOp reduction : sweep.reductions) {
      printer.line("alignas(64) {0} {1}[{2}];", ScalarPrinter::typeName(reduction.getType()),
                   partials(reduction), count);
      printer.line("for (auto &partial : {0}) partial = {1};", partials(reduction),
                   ScalarPrinter::identity(reduction));
    }
  }

  void accumulate(plan::ReduceOp reduction, StringRef term) {
    std::string partial = partials(reduction) + "[k]";
    printer.line("{0} = {1};", partial, ScalarPrinter::combine(reduction, partial, term));
  }

  void emitLane(const Sweep &sweep) {
    for (plan::ReduceOp reduction : sweep.reductions)
      accumulate(reduction, printer.print(reduction.getValue()));
    printer.printStores(sweep.stores);
  }

  /// A sweep down columns jumps from strip to strip, which the hardware is slow to follow.
  void emitPrefetches(unsigned loop, int64_t width) {
    if (elements() < fewestPrefetched)
      return;
    for (plan::LoadOp load : op.getOps<plan::LoadOp>()) {
      Shape strides(load.getStrides());
      if (load.getShift() || strides[loop] != 1 || strides.back().highest() < width)
        continue;
      Size ahead = llvm::divideCeilSigned(elementsAhead, width) * strides.back();
      strides[loop] = 0;
      printer.line("berth::cpu::prefetchRun(in{0}, start + {1}, {2});", load.getSource(),
                   printer.address(strides, load.getOffset() + ahead), width);
    }
  }

  /// Each task takes a strip of one row loop, whose rows lie side by side in vectors.
  void emitAcrossRows() {
    unsigned loop = kernel.rowLoops - 1;
    if (kernel.sweeps.empty() && loop > 0 && kernel.loops[loop].highest() <= maxUnrolled)
      --loop;
    Size size = kernel.loops[loop];
    int64_t width =
        std::min(size.highest(), kernel.sweeps.empty() ? elementsPerStrip : columnsPerStrip);
    Size strips = size.ceilDiv(width);
    ArrayRef<Size> outer = ArrayRef(kernel.loops).take_front(loop);
    std::string count = size.isMultipleOf(width) ? std::to_string(width) : "count";
    auto emitStrip = [&](Body body) {
      emitVectorLoop(loop, "start", count, body, width <= maxShortStrip);
    };

    emitTasks(llvm::product_of(outer) * strips, [&] {
      printer.counters("int64_t", strips == 1 ? "task" : "task / " + printer.size(strips), 0,
                       outer);
      printer.line("const int64_t start = task % {0} * {1};", printer.size(strips), width);
      if (!size.isMultipleOf(width))
        printer.line("const int64_t count = start + {0} <= {1} ? {0} : {2};", width,
                     printer.size(size), printer.size(size - (strips - 1) * width));
      printer.printInvariants(
          llvm::map_to_vector(kernel.rowStores,
                              [](plan::StoreOp op) -> Value { return op.getValue(); }),
          loop);
      for (const Sweep &sweep : kernel.sweeps) {
        declarePartials(sweep, width);
        emitLoops(kernel.rowLoops, kernel.loops.size(), [&] {
          emitPrefetches(loop, width);
          emitStrip([&] { emitLane(sweep); });
        });
      }
      emitStrip([&] {
        for (plan::ReduceOp reduction : op.getOps<plan::ReduceOp>())
          printer.bind(reduction, partials(reduction) + "[k]");
        emitLoops(loop + 1, kernel.rowLoops, [&] { printer.printStores(kernel.rowStores); });
      });
    });
  }

  /// Each task takes one row, whose lanes lie side by side in vectors.
  void emitRowByRow() {
    emitTasks(kernel.rowCount, [&] {
      printer.counters("int64_t", "task", 0, op.getRows());
      for (const Sweep &sweep : kernel.sweeps)
        emitSweep(sweep);
      printer.printStores(kernel.rowStores);
    });
  }

  void emitSweep(const Sweep &sweep) {
    // Without lanes, one lane of a loop that nothing reads stands in for them.
    unsigned loop = std::max<size_t>(kernel.loops.size(), kernel.rowLoops + 1) - 1;
    Size size = op.getLanes().empty() ? 1 : op.getLanes().back();
    int64_t width =
        sweep.reductions.empty()
            ? size.highest()
            : std::min(maxPartials, static_cast<int64_t>(llvm::PowerOf2Ceil(size.highest())));
    Size whole = size.floorDiv(width) * width;
    auto lane = [&] { emitLane(sweep); };

    printer.printInvariants(sweep.values(), kernel.rowLoops);
    declarePartials(sweep, width);
    emitLoops(kernel.rowLoops, loop, [&] {
      printer.printInvariants(sweep.values(), loop);
      if (whole != 0)
        printer.block(formatv("for (int64_t start = 0; start < {0}; start += {1})",
                              printer.size(whole), width)
                          .str(),
                      [&] { emitVectorLoop(loop, "start", Twine(width), lane); });
      if (whole != size)
        emitVectorLoop(loop, printer.size(whole), printer.size(size - whole), lane);
    });
    for (plan::ReduceOp reduction : sweep.reductions) {
      printer.line(
          "const auto {0}Total = berth::cpu::fold({0}, [](auto x, auto y) {{ return {1}; });",
          partials(reduction), ScalarPrinter::combine(reduction, "x", "y"));
      printer.bind(reduction, partials(reduction) + "Total");
    }
  }

  plan::FusedOp op;
  KernelSweeps kernel;
  ScalarPrinter printer;
  DenseMap<Operation *, unsigned> partialNumbers;
};

} // namespace

void emitCpuFused(plan::FusedOp kernel, StringRef name, raw_ostream &out) {
  CpuEmitter(kernel, out).emit(name);
}

} // namespace berth::emit
