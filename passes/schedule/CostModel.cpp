// A kernel is first described as work: arithmetic, bytes, and how finely it can be shared out. Each
// target then prices that work.

#include "passes/schedule/CostModel.h"

#include "dialects/plan/PlanQueries.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace berth::schedule {
namespace {

enum class Kind : uint8_t { Other, Matmul, Attention };

/// A solid-state disk, and a network between hosts.
constexpr double fileBytesPerSecond = 2e9;
constexpr double networkBytesPerSecond = 1e9;
constexpr double transferStartSeconds = 10e-6;
constexpr double collectiveStartSeconds = 50e-6;
/// A core of a CPU copies for this share of a transfer's time.
constexpr double copyingShare = 0.4;
/// The share of the shorter of arithmetic and transfers that the other fails to hide.
constexpr double exposedShare = 0.1;

/// What each second of transfers adds to the arithmetic.
double stolenShare(const Target &target) {
  return target.kind == TargetKind::Cpu ? copyingShare / static_cast<double>(target.threads) : 0;
}

struct Work {
  Kind kind = Kind::Other;
  /// Of the factors.
  Precision precision = Precision::F32;
  bool hasOddPitch = false;
  /// Including the padding of tiles.
  double flops = 0;
  double instructions = 0;
  double bytes = 0;
  /// Into how many pieces a CPU can cut it.
  double tasks = std::numeric_limits<double>::max();
  /// How many GPU threads it can keep busy, over all its nodes.
  double width = 1;
  double nodes = 1;
};

double padded(int64_t size, int64_t unit) {
  return static_cast<double>(llvm::divideCeilSigned(size, unit) * unit);
}

double elementsReached(ArrayRef<Size> sizes, ArrayRef<Size> strides) {
  double elements = 1;
  for (auto [size, stride] : llvm::zip_equal(sizes, strides))
    elements *= stride == 0 ? 1 : static_cast<double>(size.atBounds());
  return elements;
}

Work describe(plan::FusedOp kernel) {
  constexpr double functionInstructions = 12;
  Shape loops(kernel.getRows());
  llvm::append_range(loops, kernel.getLanes());
  auto rows = static_cast<double>(llvm::product_of(atBounds(kernel.getRows())));
  auto lanes = static_cast<double>(llvm::product_of(atBounds(kernel.getLanes())));

  Work work = {.tasks = rows, .width = rows * std::min(lanes, Gpu::threadsPerRow)};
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
void shapeMatmul(Work &work, ArrayRef<int64_t> lhs, ArrayRef<int64_t> out, bool onGpu) {
  auto batches = static_cast<double>(llvm::product_of(out.drop_back(2)));
  auto depth = static_cast<double>(lhs.back());
  // A product is computed in whole tiles.
  double tiled =
      batches * padded(out[out.size() - 2], onGpu ? 32 : 6) * padded(out.back(), onGpu ? 32 : 16);
  work.kind = Kind::Matmul;
  work.flops = 2 * tiled * depth;
  // The CPU's threads split the result, in blocks of about this size, and never the sum.
  work.tasks = std::max(batches, tiled / (48 * 64));
  work.width = tiled * std::max(1.0, depth / Gpu::termsPerThread);
}

void shapeAttention(Work &work, plan::RoutineOp kernel, ArrayRef<int64_t> query,
                    ArrayRef<int64_t> key, bool onGpu) {
  const int64_t block = onGpu ? 128 : 64;
  auto heads = static_cast<double>(query[0] * query[1]);
  double queries = padded(query[2], block);
  // Blocks above the diagonal are skipped.
  double seen =
      kernel.getSetting("causal")
          ? std::min(1.0, (queries + static_cast<double>(block)) / (2 * padded(key[2], block)))
          : 1;
  // And those outside a window.
  if (uint64_t width = kernel.getSetting("before") + kernel.getSetting("after"))
    seen = std::min(seen, static_cast<double>(width + (2 * block)) / padded(key[2], block));
  work.kind = Kind::Attention;
  work.flops *= seen;
  work.tasks = heads * queries / static_cast<double>(block);
  if (!onGpu)
    return;
  // Blocks write each score, and read it for the softmax and again for a product. Of cuDNN's
  // kernels only backward's store anything, but a mask of dropout is stored for them.
  bool isBackward = kernel.getSignature().getNumResults() == 3;
  double scores = heads * static_cast<double>(query[2]) * static_cast<double>(key[2]) * seen;
  double bytesOfScore = (work.precision >= Precision::Bf16 ? 12 : 16) * (isBackward ? 2.2 : 1);
  if (kernel.getSetting("fusedHeads")) {
    bool drops = isa<plan::ViewAttr>(kernel.getViews()[4]);
    bytesOfScore = (isBackward ? 4 : 0) + (drops ? 2 + 2 / seen : 0);
  }
  work.bytes += scores * bytesOfScore;
  work.width = std::max(work.width, scores / 4);
}

Work describe(plan::RoutineOp kernel, const Target &target) {
  bool onGpu = target.kind == TargetKind::Cuda;
  FunctionType signature = kernel.getSignature();
  SmallVector<Integers> shapes;
  Work work;
  for (Attribute entry : kernel.getViews()) {
    auto view = dyn_cast<plan::ViewAttr>(entry);
    if (!view)
      continue;
    size_t number = shapes.size();
    size_t operands = signature.getNumInputs() - plan::countsOf(kernel).size();
    shapes.push_back(atBounds(view.getSizes()));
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
    if (view.getStrides().size() >= 2 && llvm::is_contained(view.getStrides().take_back(2), 1))
      work.hasOddPitch |= llvm::any_of(view.getStrides().take_back(2), [&](Size stride) {
        return stride != 1 && stride.atBounds() * elementBytes(type) % 16 != 0;
      });
  }

  work.flops = static_cast<double>(kernel.getFlops());
  work.nodes = static_cast<double>(kernel.getNodes());
  work.precision = precisionOf(kernel);
  if (work.precision == Precision::F32 &&
      (target.precision == Precision::Tf32 || kernel.getSetting("tf32")))
    work.precision = Precision::Tf32;

  plan::Family family = kernel.getFamily();
  if (family == plan::Family::matmul && shapes.size() >= 3 && shapes[0].size() == 2 &&
      shapes.back().size() == 3) {
    // A stack of matrices, each summed over some of the rows.
    shapeMatmul(work, {shapes[0][1], shapes[0][0]}, ArrayRef(shapes.back()).drop_front(), onGpu);
  } else if (family == plan::Family::matmul && shapes.size() >= 3 && shapes[0].size() >= 2 &&
             shapes.back().size() >= 2) {
    shapeMatmul(work, shapes[0], shapes.back(), onGpu);
  } else if (family == plan::Family::quantized_matmul && shapes.size() >= 4) {
    shapeMatmul(work, shapes[0], shapes.back(), onGpu);
    // Each product expands its weight again, which takes as long as moving it would.
    work.bytes += static_cast<double>(shapes[0].back() * shapes.back().back() *
                                      elementBytes(signature.getInput(0)));
    work.hasOddPitch = false;
  } else if (family == plan::Family::attention && shapes.size() >= 2 && shapes[0].size() == 4 &&
             shapes[1].size() == 4) {
    shapeAttention(work, kernel, shapes[0], shapes[1], onGpu);
  }
  work.flops *= kernel.getSlowdown().convertToDouble();
  return work;
}

double gpuSeconds(const Work &work, const Gpu &gpu) {
  double peak =
      std::array{gpu.f32, gpu.tf32, gpu.bf16, gpu.f16}[static_cast<size_t>(work.precision)];
  bool onTensorCores = work.flops > 0 && peak > gpu.f32;
  double rate = peak * (work.kind == Kind::Matmul ? Gpu::matmulEfficiency : Gpu::otherEfficiency);
  if (onTensorCores && work.kind == Kind::Matmul && work.hasOddPitch)
    rate /= Gpu::oddPitchSlowdown;
  auto underused = [&](double halfBusy) {
    return 1 + gpu.multiprocessors * halfBusy * work.nodes / std::max(work.nodes, work.width);
  };
  // The peak counts a multiply-add as two.
  double computing = work.flops / rate + work.instructions / (gpu.f32 / 2);
  double moving = work.bytes / (gpu.bytesPerSecond * Gpu::memoryEfficiency);
  // A GPU hides one behind the other, but only with enough threads.
  return Gpu::launchSeconds * work.nodes +
         std::max(computing * underused(onTensorCores ? Gpu::tensorCoresHalfBusy : Gpu::halfBusy),
                  moving * underused(Gpu::halfBusy));
}

double cpuSeconds(const Work &work, int64_t maxThreads, bool isPlainMatmul) {
  bool attends = work.kind == Kind::Attention;
  double flops = work.flops;
  if (work.kind != Kind::Matmul)
    flops /= attends ? Cpu::attentionEfficiency : Cpu::otherEfficiency;
  if (work.precision == Precision::Bf16)
    flops /= attends ? Cpu::bf16AttentionGain : Cpu::bf16MatmulGain;
  double computing = flops / Cpu::flopsPerSecond + work.instructions / Cpu::instructionsPerSecond;
  double moving =
      work.bytes / Cpu::bytesPerSecond * (isPlainMatmul ? Cpu::exposedMatmulTraffic : 1);
  double threads = std::min({static_cast<double>(maxThreads), std::floor(work.tasks),
                             std::floor((computing + moving) / Cpu::secondsPerThread)});
  if (threads <= 1)
    return Cpu::launchSeconds + computing + moving;
  return Cpu::launchSeconds + Cpu::wakeSeconds + computing / threads +
         moving / std::min(threads, Cpu::threadsThatFillMemory);
}

double kernelSeconds(plan::KernelOpInterface kernel, Target target) {
  if (isa<plan::TransferOp>(kernel))
    return 0;
  auto routine = dyn_cast<plan::RoutineOp>(*kernel);
  Work work = routine ? describe(routine, target) : describe(cast<plan::FusedOp>(*kernel));
  if (target.kind == TargetKind::Cuda)
    return gpuSeconds(work, target.gpu());
  return cpuSeconds(work, target.threads, routine && routine.getFamily() == plan::Family::matmul);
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

/// Follows the device and the link through an entry that has no loops.
double replaySeconds(plan::EntryOp entry, Target target, SymbolTableCollection &symbols) {
  const SymbolTable &table = symbols.getSymbolTable(entry->getParentOp());
  DenseMap<Attribute, double> known;
  DenseMap<Value, double> arrivals;
  double now = 0;
  double linkFreeAt = 0;
  for (auto launch : entry.getOps<plan::LaunchOp>()) {
    plan::TransferOp transfer = transferOf(launch, table);
    if (!transfer) {
      now += sumSeconds(launch, target, symbols, known);
    } else if (transfer.getMotion() == plan::Motion::wait) {
      now = std::max(now, arrivals.lookup(launch.getInputs().back()));
    } else {
      double seconds = linkSeconds(transfer, target);
      arrivals[launch.getResult(0)] = linkFreeAt = std::max(linkFreeAt, now) + seconds;
      now += stolenShare(target) * seconds;
    }
  }
  return now;
}

} // namespace

Precision precisionOf(plan::RoutineOp kernel) {
  ArrayRef<Type> operands = kernel.getSignature().getInputs();
  if (operands.empty())
    return Precision::F32;
  Type element = getElementTypeOrSelf(operands.front());
  return element.isBF16() ? Precision::Bf16 : element.isF16() ? Precision::F16 : Precision::F32;
}

double linkSeconds(int64_t bytes, plan::Space space, const Target &target) {
  auto size = static_cast<double>(bytes);
  if (space == plan::Space::ranks)
    return collectiveStartSeconds + size / (target.kind == TargetKind::Cuda
                                                ? target.gpu().peerBytesPerSecond
                                                : networkBytesPerSecond);
  return transferStartSeconds +
         size / (space == plan::Space::file ? fileBytesPerSecond : target.gpu().hostBytesPerSecond);
}

double linkSeconds(plan::TransferOp transfer, const Target &target) {
  if (!transfer.getLocal())
    return linkSeconds(bytesOf(transfer), transfer.getSpace(), target);
  return static_cast<double>(bytesOf(transfer)) /
         (target.kind == TargetKind::Cuda ? target.gpu().bytesPerSecond : Cpu::bytesPerSecond);
}

double overlappedSeconds(double computing, double moving, const Target &target) {
  computing += stolenShare(target) * moving;
  return std::max(computing, moving) + exposedShare * std::min(computing, moving);
}

int64_t bytesMovedBy(Operation *kernel) {
  if (auto transfer = dyn_cast<plan::TransferOp>(kernel))
    return transfer.getMotion() == plan::Motion::wait ? 0 : bytesOf(transfer);
  auto fused = dyn_cast<plan::FusedOp>(kernel);
  Work work = fused ? describe(fused) : describe(cast<plan::RoutineOp>(kernel), Target());
  return static_cast<int64_t>(work.bytes);
}

double estimateSeconds(Operation *op, Target target, SymbolTableCollection &symbols) {
  if (auto kernel = dyn_cast<plan::KernelOpInterface>(op))
    return kernelSeconds(kernel, target);
  if (auto entry = dyn_cast<plan::EntryOp>(op))
    for (auto transfer : entry->getParentOfType<ModuleOp>().getOps<plan::TransferOp>())
      if (transfer.getMotion() == plan::Motion::wait)
        return replaySeconds(entry, target, symbols);
  DenseMap<Attribute, double> known;
  return sumSeconds(op, target, symbols, known);
}

} // namespace berth::schedule
