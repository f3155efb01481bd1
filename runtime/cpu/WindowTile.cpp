#include "runtime/cpu/WindowTile.h"

#include "runtime/cpu/PairVector.h"

namespace berth::cpu {
namespace {

using math::minsi;

/// Stands in for padding, and for an absent addend.
template <typename T>
constexpr T zeros[maxTileDepth * inLane<T>] = {};

BERTH_INLINE Vector addProduct(const float *element, const float *row, Vector sum) {
  return mulAdd(broadcast(*element), load(row), sum);
}
#ifdef BERTH_DOT_PRODUCTS
BERTH_INLINE Vector addProduct(const Bf16 *pair, const Bf16 *row, Vector sum) {
  return dotAdd(broadcastPair<2>(pair), loadPairs(row), sum);
}
#endif

/// Computes one panel. Rows from `count` on are not stored, and its last vector may be short.
template <int Rows, int Vectors, typename Factor>
void multiplyPanel(const WindowTile<Factor> &tile, int64_t count, int64_t column) {
  Vector sums[Rows][Vectors];
  uint64_t anyInside = 0;
  uint64_t allInside = ~uint64_t{0};
  BERTH_UNROLL
  for (int i = 0; i < Rows; ++i) {
    anyInside |= tile.rows[i].inside;
    allInside &= tile.rows[i].inside;
    BERTH_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      sums[i][j] = Vector{};
      if (j * lanes % floatsPerLine == 0)
        claim(tile.rows[i].out, column + (j * lanes));
    }
  }

  const int64_t channels = tile.channels;
  const int64_t rightStride = tile.filters.width * inLane<Factor>;
  const uint64_t joined = tile.adjoinsNext & allInside & (allInside >> 1U);
  while (anyInside != 0) {
    const int tap = __builtin_ctzll(anyInside);
    const int further = __builtin_ctzll(~(joined >> tap));
    const int64_t depth = (further + 1) * channels;
    anyInside &= ~uint64_t{1} << (tap + further);
    const Factor *left[Rows];
    BERTH_UNROLL
    for (int i = 0; i < Rows; ++i)
      left[i] = ((tile.rows[i].inside >> tap) & 1U) != 0
                    ? tile.image + (tile.rows[i].origin + tile.tapOffsets[tap])
                    : zeros<Factor>;
    const Factor *right = tile.filters.at(tap * channels, column);
    // Taps and panels take turns to prefetch a pixel of the next tile.
    const int64_t ahead = (tileRows + ((tap + (column / panelWidth)) % tileRows)) * tile.pixelStep;
    const auto step = [&](int64_t c) __attribute__((always_inline)) {
      BERTH_UNROLL
      for (int i = 0; i < Rows; ++i) {
        BERTH_UNROLL
        for (int j = 0; j < Vectors; ++j)
          sums[i][j] = addProduct(left[i] + c, right + (j * lanes * inLane<Factor>), sums[i][j]);
      }
      right += rightStride;
    };
    int64_t c = 0;
    BERTH_NO_UNROLL
    for (constexpr int stride = unrolledDepth * inLane<Factor>; c + stride <= depth; c += stride) {
      prefetch(left[0], ahead + c);
      BERTH_UNROLL
      for (int more = 0; more < stride; more += inLane<Factor>)
        step(c + more);
    }
    BERTH_NO_UNROLL
    for (; c < depth; c += inLane<Factor>)
      step(c);
  }

  const int64_t last = minsi<int64_t>(tile.columns - column - ((Vectors - 1) * lanes), lanes);
  BERTH_UNROLL
  for (int i = 0; i < Rows; ++i) {
    if (i >= count)
      break;
    const auto &row = tile.rows[i];
    const float *source = row.addend != nullptr ? row.addend + column : zeros<float>;
    float *destination = row.out + column;
    BERTH_UNROLL
    for (int j = 0; j < Vectors - 1; ++j, source += lanes, destination += lanes)
      store(destination, sums[i][j] + load(source));
    storeFirst(destination, sums[i][Vectors - 1] + loadFirst(source, last), last);
  }
}

template <int Rows, int Vectors = tileVectors>
void multiplyPanels(const auto &tile, int64_t count, int64_t column = 0) {
  for (; tile.columns - column > (Vectors - 1) * lanes; column += panelWidth)
    multiplyPanel<Rows, Vectors>(tile, count, column);
  if constexpr (Vectors > 1)
    multiplyPanels<Rows, Vectors - 1>(tile, count, column);
}

} // namespace

template <typename Factor>
void WindowTile<Factor>::multiply(int64_t count) const {
  if (count <= 2)
    multiplyPanels<2>(*this, count);
  else
    multiplyPanels<tileRows>(*this, count);
}

template struct WindowTile<float>;
#ifdef BERTH_DOT_PRODUCTS
template struct WindowTile<Bf16>;
#endif

} // namespace berth::cpu
