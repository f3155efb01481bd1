// quantizedMatmul: a product whose blocks of `rhs` are expanded from codes as they are packed.

#include "runtime/abi/QuantizedFormat.h"
#include "runtime/cpu/Bf16Matmul.h"
#include "runtime/cpu/Device.h"
#include "runtime/cpu/Gemm.h"

namespace berth::cpu {
namespace {

using math::minsi;
using runtime::quantizationBlock;

template <typename T>
Matrix<T> asMatrix(const View<T> &view) {
  return {view.data, view.strides[0], view.sizes[1] == 1 ? 1 : view.strides[1]};
}

BERTH_INLINE Vector int8Levels(const int8_t *codes) {
  using Bytes [[gnu::vector_size(lanes)]] = int8_t;
  Bytes bytes;
  __builtin_memcpy(&bytes, codes, sizeof bytes);
  return __builtin_convertvector(__builtin_convertvector(bytes, IntVector), Vector);
}

/// A word holds eight codes. Each lane takes the word that has its own, and shifts that down.
template <int... Lane>
BERTH_INLINE Vector fourBitLevels(const int8_t *codes, const runtime::Levels &levels,
                                  std::integer_sequence<int, Lane...>) {
  int32_t words[2] = {};
  __builtin_memcpy(words, codes, lanes / 2);
  const IntVector own = IntVector{Lane...} < 8 ? words[0] + IntVector{} : words[1] + IntVector{};
  return lookUp(levels.of, own >> IntVector{((Lane % 8) ^ 1) * 4 ...});
}

/// The right-hand side that the codes stand for.
class QuantizedRhs {
public:
  using Square = Vector[lanes];

  QuantizedRhs(const runtime::QuantizedMatmul &settings, const View<const int8_t> &codes,
               const View<const float> &scales)
      : settings(settings), levels(runtime::fourBitLevels(settings.fp4)), codes(asMatrix(codes)),
        scales(asMatrix(scales)) {}

  /// Calls `visit(k, j, square, count)` with `count` rows of one vector, at (k, j) of the block,
  /// until they cover it. Both ranges begin at multiples of `lanes`.
  template <typename Visit>
  void forEachSquare(Range depth, Range columns, const Visit &visit) const {
    settings.bits == 4 ? walk<4>(depth, columns, visit) : walk<8>(depth, columns, visit);
  }

  /// The block as panels of floats, each rounded to a `Factor`.
  template <typename Factor>
  Panels panels(Range depth, Range columns, float *buffer) const {
    const int64_t width = minsi(roundUp(columns.size, lanes), panelWidth);
    const int64_t panelStride = depth.size * panelWidth;
    forEachSquare(depth, columns, [=](int64_t k, int64_t j, auto &square, int64_t count) {
      float *first = buffer + (j / panelWidth * panelStride) + (k * width) + (j % panelWidth);
      BERTH_UNROLL
      for (int i = 0; i < lanes; ++i)
        if (i < count)
          store(first + (i * width), roundedTo<Factor>(square[i]));
    });
    return {.data = buffer, .rowStride = width, .panelStride = panelStride};
  }

  Runs source(Range depth, Range columns) const {
    const Range rows = settings.transposed ? columns : depth;
    const Range along = settings.transposed ? depth : columns;
    constexpr int64_t bytes = sizeof(float);
    return {reinterpret_cast<const float *>(&codes(rows.begin, along.begin * settings.bits / 8)),
            rows.size, divideUp(along.size * settings.bits / 8, bytes), codes.rowStride / bytes};
  }

private:
  /// Follows the rows of the codes, whichever way they lie in the block.
  template <int Bits, typename Visit>
  void walk(Range depth, Range columns, const Visit &visit) const {
    const Range rows = settings.transposed ? columns : depth;
    const Range along = settings.transposed ? depth : columns;
    for (int64_t i = 0; i < rows.size; i += lanes) {
      for (int64_t j = 0; j < along.size; j += lanes) {
        Square square;
        BERTH_UNROLL
        for (int row = 0; row < lanes; ++row)
          square[row] = expand<Bits>(rows.begin + minsi(i + row, rows.size - 1), along.begin + j);
        if (settings.transposed)
          transpose(square);
        const int64_t k = settings.transposed ? j : i;
        visit(k, settings.transposed ? i : j, square, minsi<int64_t>(lanes, depth.size - k));
      }
    }
  }

  template <int Bits>
  BERTH_INLINE Vector expand(int64_t row, uint64_t column) const {
    const int8_t *first = codes.data + (row * codes.rowStride) + (column * Bits / 8);
    const Vector own = Bits == 4
                           ? fourBitLevels(first, levels, std::make_integer_sequence<int, lanes>())
                           : int8Levels(first);
    return own * scales(row, static_cast<int64_t>(column / quantizationBlock));
  }

  runtime::QuantizedMatmul settings;
  runtime::Levels levels;
  Matrix<const int8_t> codes;
  Matrix<const float> scales;
};

class FloatProduct final : public Gemm {
public:
  FloatProduct(Matrix<const float> lhs, const QuantizedRhs &rhs, Matrix<const float> addend,
               Matrix<float> out)
      : lhs(lhs), rhs(rhs), addend(addend), out(out) {}

  Access lhsAccess() const { return lhs.columnStride == 1 ? Access::AlongDepth : Access::Built; }

private:
  Matrix<const float> lhsBlock(int64_t /*batch*/, Range rows, Range depth,
                               float *buffer) const override {
    const Matrix<const float> block = lhs.from(rows.begin, depth.begin);
    if (lhsAccess() != Access::Built)
      return block;
    const Matrix<float> packed = {buffer, roundUp(depth.size, lanes)};
    copyPadded(block, rows.size, depth.size, packed);
    return packed;
  }

  Panels rhsBlock(int64_t /*batch*/, Range depth, Range columns, float *buffer) const override {
    return rhs.panels<float>(depth, columns, buffer);
  }

  Runs rhsSource(int64_t /*batch*/, Range depth, Range columns) const override {
    return rhs.source(depth, columns);
  }
  Matrix<const float> addendMatrix(int64_t /*batch*/) const override { return addend; }
  Matrix<float> outMatrix(int64_t /*batch*/) const override { return out; }

  Matrix<const float> lhs;
  const QuantizedRhs &rhs;
  Matrix<const float> addend;
  Matrix<float> out;
};

template <typename Half>
class RoundedRhs final : public Bf16Rhs, public WidenedRhs {
public:
  explicit RoundedRhs(const QuantizedRhs &rhs) : rhs(rhs) {}

  Panels build(int64_t /*batch*/, Range depth, Range columns, float *buffer) const override {
    return rhs.panels<Half>(depth, columns, buffer);
  }

  Runs source(int64_t /*batch*/, Range depth, Range columns) const override {
    return rhs.source(depth, columns);
  }

  void build(int64_t /*batch*/, Range depth, Range columns, PairPanels out) const override {
    rhs.forEachSquare(depth, columns, [=](int64_t k, int64_t j, auto &square, int64_t count) {
      Bf16 *first = out.at(k, j);
      BERTH_UNROLL
      for (int i = 0; i < lanes; i += 2)
        if (i < count)
          storePairs(first + (i * out.width),
                     roundToPairs(square[i], i + 1 < count ? square[i + 1] : Vector{}));
    });
  }

private:
  const QuantizedRhs &rhs;
};

} // namespace

template <typename Factor, typename Out>
void quantizedMatmul(Device &device, const runtime::QuantizedMatmul &settings,
                     const View<const Factor> &lhs, const View<const int8_t> &codes,
                     const View<const float> &scales, const View<const Out> &addend,
                     const View<Out> &out, Workspace workspace) {
  const QuantizedRhs rhs(settings, codes, scales);
  if constexpr (!std::is_same_v<Factor, float>) {
    multiplyHalves(device, 1, lhs, RoundedRhs<Factor>(rhs), addend, out, workspace);
  } else {
    const FloatProduct product(asMatrix(lhs), rhs, asMatrix(addend), asMatrix(out));
    product.run(device,
                {.rows = out.sizes[0],
                 .columns = out.sizes[1],
                 .depth = lhs.sizes[1],
                 .lhs = product.lhsAccess()},
                workspace);
  }
}

BERTH_INSTANTIATE(&quantizedMatmul<float, float>, &quantizedMatmul<Bf16, float>,
                  &quantizedMatmul<Bf16, Bf16>, &quantizedMatmul<F16, float>,
                  &quantizedMatmul<F16, F16>);

} // namespace berth::cpu
