// quantizedMatmul, in tiles over cuBLAS.
//
// A tile is the part of the weight that some of the result's columns need. It is expanded into the
// workspace and used once, so that each sum is still made whole, and rounded once.

#include "runtime/abi/QuantizedFormat.h"
#include "runtime/abi/cuda/Routines.h"
#include "runtime/cuda/Gemm.h"
#include "runtime/cuda/Strided.h"

#include <algorithm>

namespace berth::cuda {
namespace {

/// Tensor cores want rows of a multiple of 16 bytes.
constexpr int64_t rowUnit = 8;

__device__ const runtime::Levels fourBitLevels[] = {runtime::nf4Levels, runtime::fp4Levels};

/// The codes and scales from one element of the weight on.
struct Source {
  const int8_t *codes;
  int64_t codesStride;
  const float *scales;
  int64_t scalesStrides[2];
  int64_t firstColumn;
  bool isFp4;
};

/// A thread for each pack of `tile`, whose rows are dense and end within their last block.
template <typename T, int Bits>
__global__ void expandKernel(const FaultRecord *record, Source source, T *tile,
                             uint32_t packsPerRow, uint32_t packs) {
  auto number = static_cast<uint32_t>(threadInGrid());
  if (record->raised || number >= packs)
    return;
  int64_t row = number / packsPerRow;
  int64_t column = source.firstColumn + int64_t{number % packsPerRow} * partsPerPack;
  const int8_t *codes = source.codes + row * source.codesStride + column * Bits / 8;
  float scale = source.scales[row * source.scalesStrides[0] +
                              column / runtime::quantizationBlock * source.scalesStrides[1]];
  // One load takes the codes of the whole pack.
  using Word = std::conditional_t<Bits == 8, uint32_t, uint16_t>;
  Word word = packAt<const Word>(codes);
  Pack<T> pack;
  BERTH_UNROLL
  for (int part = 0; part < partsPerPack; ++part) {
    auto byte = static_cast<int8_t>(word >> (part * Bits / 8 * 8));
    float level = Bits == 8
                      ? static_cast<float>(byte)
                      : fourBitLevels[source.isFp4].of[(byte >> (part % 2 == 0 ? 4 : 0)) & 15];
    pack.parts[part] = narrow<T>(level * scale);
  }
  storePack(tile + int64_t{number} * partsPerPack, pack);
}

int64_t wholeUnits(int64_t count) { return (count + rowUnit - 1) / rowUnit * rowUnit; }

} // namespace

template <typename Factor, typename Out>
void quantizedMatmul(Device &device, const runtime::QuantizedMatmul &settings,
                     const View<const Factor> &lhs, const View<const int8_t> &codes,
                     const View<const float> &scales, const View<const Out> &addend,
                     const View<Out> &out, Workspace workspace) {
  int64_t depth = lhs.sizes[1];
  int64_t columns = out.sizes[1];
  size_t blasBytes =
      std::max(minimumBlasWorkspace, workspace.bytes / 8 / blasAlignment * blasAlignment);
  size_t unitBytes = rowUnit * wholeUnits(depth) * sizeof(Factor);
  // The kernel numbers its packs in 32 bits.
  size_t room = std::min<size_t>(workspace.bytes - std::min(workspace.bytes, blasBytes), INT32_MAX);
  auto units = static_cast<int64_t>(room / unitBytes);
  if (units == 0) {
    device.fail(runtime::Status::error(
        BERTH_INVALID_ARGUMENT,
        "a quantized matmul needs %zu bytes of workspace for cuBLAS and %zu for a tile, but the "
        "plan gives %zu",
        blasBytes, unitBytes, workspace.bytes));
    return;
  }
  auto *tile = reinterpret_cast<Factor *>(static_cast<char *>(workspace.data) + blasBytes);
  int64_t tiles = (columns + units * rowUnit - 1) / (units * rowUnit);
  int64_t step = wholeUnits((columns + tiles - 1) / tiles);

  if (addend.data)
    copyView(device, addend, out);
  for (int64_t first = 0; first < columns && !device.failed(); first += step) {
    int64_t count = std::min(step, columns - first);
    int64_t firstRow = settings.transposed ? first : 0;
    Source source = {codes.data + firstRow * codes.strides[0],
                     codes.strides[0],
                     scales.data + firstRow * scales.strides[0],
                     {scales.strides[0], scales.strides[1]},
                     settings.transposed ? 0 : first,
                     settings.fp4};
    int64_t rows = settings.transposed ? count : depth;
    int64_t length = settings.transposed ? depth : count;
    View<const Factor> weight = {tile, 2, {rows, length}, {wholeUnits(length), 1}};
    auto packsPerRow = static_cast<uint32_t>(weight.strides[0] / partsPerPack);
    auto packs = static_cast<uint32_t>(rows * packsPerRow);
    device.launch(settings.bits == 4 ? expandKernel<Factor, 4> : expandKernel<Factor, 8>,
                  Grid::covering(packs), device.faultRecord(), source, tile, packsPerRow, packs);

    View<Out> part = out;
    part.data += first;
    part.sizes[1] = count;
    gemm(device, 1, lhs, settings.transposed ? transposed(weight) : weight,
         addend.data ? 1.0F : 0.0F, part, {workspace.data, blasBytes});
  }
}

BERTH_INSTANTIATE(&quantizedMatmul<float, float>, &quantizedMatmul<Bf16, float>,
                  &quantizedMatmul<Bf16, Bf16>, &quantizedMatmul<F16, float>,
                  &quantizedMatmul<F16, F16>);

} // namespace berth::cuda
