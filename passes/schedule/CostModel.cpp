// A kernel is first described as work: arithmetic, bytes, and how finely it can be shared out. Each
// target then prices that work. The rates are those of one typical machine, and never measured at
// compile time, so that a model gets the same plan everywhere.

#include "passes/schedule/CostModel.h"

#include "dialects/plan/PlanOps.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace berth {
namespace {

struct Machine {
  double launchSeconds;
  /// Rates of one CPU thread, or of a whole GPU.
  double flopsPerSecond, instructionsPerSecond, bytesPerSecond;
  /// The share of `flopsPerSecond` that attention and unknown routines reach.
  double attentionEfficiency, otherEfficiency;
  /// A product is computed in whole tiles of this many rows and columns.
  int64_t tileRows, tileColumns;
  /// How many times as fast matmul and attention are on bf16.
  double bf16MatmulGain, bf16AttentionGain;
};

/// A server core with AVX-512.
constexpr Machine cpu = {0.3e-6, 165e9, 40e9, 12e9, 0.7, 0.8, 6, 16, 2, 1.5};
constexpr double cpuWakeSeconds = 2e-6;
/// A matmul fetches its operands behind its arithmetic, which hides the rest of their time.
constexpr double cpuExposedMatmulTraffic = 0.45;
/// Less work than this is not worth another thread.
constexpr double cpuSecondsPerThread = 6e-6;
/// Beyond this many threads, memory gets no faster.
constexpr double cpuThreadsThatFillMemory = 12;

/// A data-centre GPU in plain f32.
constexpr Machine gpu = {4e-6, 40e12, 15e12, 2e12, 0.3, 0.6, 32, 32, 10, 2};
/// With this many independent pieces of work, it runs at half its rates.
constexpr double gpuHalfBusy = 100e3;
/// The terms of a sum that one GPU thread takes before the sum is worth splitting.
constexpr double gpuTermsPerThread = 512;
/// The threads that can share one row of a fused kernel.
constexpr double gpuThreadsPerRow = 256;

struct Work {
  /// Including the padding of tiles and the routine's overhead.
  double flops = 0;
  double instructions = 0;
  double bytes = 0;
  /// Into how many pieces a CPU can cut it.
  double tasks = std::numeric_limits<double>::max();
  /// How many GPU threads it can keep busy.
  double width = 1;
};

double padded(int64_t size, int64_t unit) {
  return static_cast<double>(llvm::divideCeilSigned(size, unit) * unit);
}

double elementsReached(ArrayRef<int64_t> sizes, ArrayRef<int64_t> strides) {
  double elements = 1;
  for (auto [size, stride] : llvm::zip_equal(sizes, strides))
    elements *= stride == 0 ? 1 : static_cast<double>(size);
  return elements;
}

Work describe(plan::FusedOp kernel) {
  constexpr double functionInstructions = 12;
  Shape loops(kernel.getRows());
  llvm::append_range(loops, kernel.getLanes());
  auto rows = static_cast<double>(llvm::product_of(kernel.getRows()));
  auto lanes = static_cast<double>(llvm::product_of(kernel.getLanes()));

  Work work = {.tasks = rows, .width = rows * std::min(lanes, gpuThreadsPerRow)};
  ArrayRef<Type> operands = kernel.getSignature().getInputs();
  SmallVector<double> loaded(operands.size());
  for (Operation &op : *kernel.getBody()) {
    if (op.hasTrait<OpTrait::ConstantLike>())
      continue;
    work.instructions +=
        rows * lanes * (isa<math::MathDialect>(op.getDialect()) ? functionInstructions : 1);
    if (auto load = dyn_cast<plan::LoadOp>(op))
      loaded[load.getSource()] +=
          load.getShift() ? rows * lanes : elementsReached(loops, load.getStrides());
    else if (auto store = dyn_cast<plan::StoreOp>(op))
      work.bytes +=
          elementsReached(loops, store.getStrides()) * elementBytes(store.getValue().getType());
  }
  for (auto [type, elements] : llvm::zip_equal(operands, loaded))
    work.bytes += std::min<double>(elements * elementBytes(type), bytesOf(type));
  return work;
}

/// Packing `rhs` is among the bytes, so a product with few rows costs mostly that.
void shapeMatmul(Work &work, ArrayRef<int64_t> lhs, ArrayRef<int64_t> out, const Machine &machine) {
  auto batches = static_cast<double>(llvm::product_of(out.drop_back(2)));
  auto depth = static_cast<double>(lhs.back());
  double tiled = batches * padded(out[out.size() - 2], machine.tileRows) *
                 padded(out.back(), machine.tileColumns);
  work.flops = 2 * tiled * depth;
  // The CPU's threads split the result, in blocks of about this size, and never the sum.
  work.tasks = std::max(batches, tiled / (48 * 64));
  work.width = tiled * std::max(1.0, depth / gpuTermsPerThread);
}

/// Each product expands its weight again, which takes as long as moving it would.
void shapeQuantizedMatmul(Work &work, Type factors, ArrayRef<int64_t> lhs, ArrayRef<int64_t> out,
                          const Machine &machine) {
  shapeMatmul(work, lhs, out, machine);
  work.bytes += static_cast<double>(lhs.back() * out.back() * elementBytes(factors));
}

void shapeAttention(Work &work, plan::RoutineOp kernel, ArrayRef<int64_t> query,
                    ArrayRef<int64_t> key, const Machine &machine) {
  constexpr int64_t block = 64;
  double queries = padded(query[2], block);
  work.flops = static_cast<double>(kernel.getFlops()) / machine.attentionEfficiency;
  bool causal = llvm::any_of(kernel.getSettings().getAsRange<ArrayAttr>(), [](ArrayAttr setting) {
    auto flag = dyn_cast<BoolAttr>(setting[1]);
    return cast<StringAttr>(setting[0]) == "causal" && flag && flag.getValue();
  });
  // Blocks above the diagonal are skipped.
  if (causal)
    work.flops *= std::min(1.0, (queries + block) / (2 * padded(key[2], block)));
  work.tasks = static_cast<double>(query[0] * query[1]) * queries / block;
}

Work describe(plan::RoutineOp kernel, const Machine &machine) {
  FunctionType signature = kernel.getSignature();
  SmallVector<ArrayRef<int64_t>> shapes;
  Work work;
  for (Attribute entry : kernel.getViews()) {
    auto view = dyn_cast<plan::ViewAttr>(entry);
    if (!view)
      continue;
    size_t number = shapes.size();
    size_t operands = signature.getNumInputs();
    shapes.push_back(view.getSizes());
    // Without FLOPs, a routine that works in place touches only what its other operands name.
    bool inPlace = kernel.getFlops() == 0 && !kernel.getOverwrites().empty();
    if (inPlace && (number == operands || llvm::is_contained(kernel.getOverwrites(), number)))
      continue;
    Type type =
        number < operands ? signature.getInput(number) : signature.getResult(number - operands);
    double elements = elementsReached(view.getSizes(), view.getStrides());
    work.bytes +=
        (inPlace ? 2 : 1) * std::min<double>(elements * elementBytes(type), bytesOf(type));
    work.width = std::max(work.width, elements);
  }

  StringRef kind = kernel.getSettingsType();
  if (kind == "Matmul" && shapes.size() >= 3 && shapes[0].size() >= 2 && shapes.back().size() >= 2)
    shapeMatmul(work, shapes[0], shapes.back(), machine);
  else if (kind == "QuantizedMatmul" && shapes.size() >= 4)
    shapeQuantizedMatmul(work, signature.getInput(0), shapes[0], shapes.back(), machine);
  else if (kind == "Attention" && shapes.size() >= 2 && shapes[0].size() == 4 &&
           shapes[1].size() == 4)
    shapeAttention(work, kernel, shapes[0], shapes[1], machine);
  else
    work.flops = static_cast<double>(kernel.getFlops()) / machine.otherEfficiency;
  if (work.flops > 0 && signature.getNumInputs() > 0 &&
      getElementTypeOrSelf(signature.getInput(0)).isBF16())
    work.flops /= kind == "Attention" ? machine.bf16AttentionGain : machine.bf16MatmulGain;
  return work;
}

double kernelSeconds(plan::KernelOpInterface kernel, Target target) {
  bool onGpu = target.kind == TargetKind::Cuda;
  const Machine &machine = onGpu ? gpu : cpu;
  auto fused = dyn_cast<plan::FusedOp>(*kernel);
  Work work = fused ? describe(fused) : describe(cast<plan::RoutineOp>(*kernel), machine);
  double computing =
      work.flops / machine.flopsPerSecond + work.instructions / machine.instructionsPerSecond;
  double moving = work.bytes / machine.bytesPerSecond;

  // A GPU hides one behind the other, but only with enough threads.
  if (onGpu)
    return machine.launchSeconds +
           std::max(computing, moving) * (1 + gpuHalfBusy / std::max(1.0, work.width));

  if (!fused && cast<plan::RoutineOp>(*kernel).getSettingsType() == "Matmul")
    moving *= cpuExposedMatmulTraffic;
  double threads = std::min({static_cast<double>(target.threads), std::floor(work.tasks),
                             std::floor((computing + moving) / cpuSecondsPerThread)});
  if (threads <= 1)
    return machine.launchSeconds + computing + moving;
  return machine.launchSeconds + cpuWakeSeconds + computing / threads +
         moving / std::min(threads, cpuThreadsThatFillMemory);
}

double sumSeconds(Operation *op, Target target, SymbolTableCollection &symbols,
                  DenseMap<Attribute, double> &known) {
  if (auto launch = dyn_cast<plan::LaunchOp>(op)) {
    FlatSymbolRefAttr name = launch.getKernelAttr();
    auto [entry, fresh] = known.try_emplace(name);
    if (fresh)
      entry->second =
          kernelSeconds(symbols.lookupNearestSymbolFrom<plan::KernelOpInterface>(op, name), target);
    return entry->second;
  }
  double seconds = 0;
  for (Region &region : op->getRegions())
    for (Operation &inner : region.getOps())
      seconds += sumSeconds(&inner, target, symbols, known);
  auto loop = dyn_cast<plan::LoopOp>(op);
  return loop ? seconds * static_cast<double>(loop.getCount()) : seconds;
}

} // namespace

int64_t bytesMovedBy(Operation *kernel) {
  auto fused = dyn_cast<plan::FusedOp>(kernel);
  Work work = fused ? describe(fused) : describe(cast<plan::RoutineOp>(kernel), cpu);
  return static_cast<int64_t>(work.bytes);
}

double estimateSeconds(Operation *op, Target target, SymbolTableCollection &symbols) {
  if (auto kernel = dyn_cast<plan::KernelOpInterface>(op))
    return kernelSeconds(kernel, target);
  DenseMap<Attribute, double> known;
  return sumSeconds(op, target, symbols, known);
}

} // namespace berth
