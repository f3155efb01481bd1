// Tile: how the threads of a block share rows, and combine values along them.
//
// Reductions are trees of a fixed shape, so their results never depend on timing.

#pragma once

#include "runtime/abi/cuda/Pack.h"

#include <cstdint>

namespace berth::cuda {

inline constexpr int threadsPerWarp = 32;
inline constexpr unsigned wholeWarp = 0xffffffffU;

/// What neighbouring threads take. Accesses coalesce when that is what neighbours in memory.
enum class Adjacent : uint8_t { Lanes, Rows };

/// All of a kernel's reductions of one size share this. Sizes are powers of two, so together they
/// take less than twice the largest, however many there are.
template <size_t Bytes>
__device__ __forceinline__ void *sharedScratch() {
  static_assert(2 * Bytes <= 48 << 10, "ptxas allows a kernel 48 KiB of static shared memory");
  __shared__ uint64_t words[(Bytes + 7) / 8];
  return words;
}

/// A block that works on `Rows` rows at once, with `Width` threads for each. Every thread of the
/// block must reach each `reduce`, even if its row is past the end.
template <int Rows, int Width, Adjacent Order = Adjacent::Lanes>
class Tile {
public:
  static constexpr int threads = Rows * Width;
  static_assert(threads >= threadsPerWarp && threads <= 1024 && (threads & (threads - 1)) == 0);

  template <typename Index>
  static __device__ Index row() {
    return static_cast<Index>(blockIdx.x) * Rows + static_cast<Index>(rowInBlock());
  }

  /// This thread's place among those of its row.
  static __device__ int lane() { return static_cast<int>(threadIdx.x / laneStep % Width); }

  /// Combines one value from each thread of a row, and gives them all the same bits.
  template <typename T, typename Combine>
  static __device__ T reduce(T value, Combine combine) {
    T values[] = {value};
    reduceEach(values, combine);
    return values[0];
  }

  /// Several reductions at once, in place. They share their barriers.
  template <typename T, int Count, typename Combine>
  static __device__ __forceinline__ void reduceEach(T (&values)[Count], Combine combine) {
    // A butterfly. Partners order their operands alike, as max(0, -0) need not commute.
    for (int step = laneStep; step < (spansWarps ? threadsPerWarp : laneStep * Width); step *= 2) {
      bool upper = (threadIdx.x & step) != 0;
      BERTH_UNROLL
      for (T &value : values) {
        T other = static_cast<T>(__shfl_xor_sync(wholeWarp, value, step));
        value = combine(upper ? other : value, upper ? value : other);
      }
    }
    if constexpr (spansWarps) {
      constexpr int lanesPerPart = laneStep < threadsPerWarp ? threadsPerWarp / laneStep : 1;
      constexpr int partsPerRow = Width / lanesPerPart;
      auto *parts =
          static_cast<T(*)[Count][Rows]>(sharedScratch<sizeof(T[partsPerRow][Count][Rows])>());
      if (lane() % lanesPerPart == 0) {
        BERTH_UNROLL
        for (int i = 0; i < Count; ++i)
          parts[lane() / lanesPerPart][i][rowInBlock()] = values[i];
      }
      __syncthreads();
      BERTH_UNROLL
      for (int i = 0; i < Count; ++i)
        values[i] = parts[0][i][rowInBlock()];
      BERTH_UNROLL_BY(1)
      for (int part = 1; part < partsPerRow; ++part) {
        BERTH_UNROLL
        for (int i = 0; i < Count; ++i)
          values[i] = combine(values[i], parts[part][i][rowInBlock()]);
      }
      __syncthreads(); // The next reduction may use the same memory.
    }
  }

private:
  /// The distance between a row's threads.
  static constexpr int laneStep = Order == Adjacent::Lanes ? 1 : Rows;
  static constexpr bool spansWarps = Width > 1 && laneStep *Width > threadsPerWarp;

  static __device__ unsigned rowInBlock() {
    return Order == Adjacent::Lanes ? threadIdx.x / Width : threadIdx.x % Rows;
  }
};

} // namespace berth::cuda
