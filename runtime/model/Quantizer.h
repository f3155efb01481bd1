// Quantizer: turns a weight into its codes and scales as its bytes go by.

#pragma once

#include "runtime/model/Model.h"

namespace berth::runtime {

/// Fills the codes of a whole block, whose size tells their format, and returns its scale.
float encodeBlock(const float *elements, std::span<uint8_t> codes);

/// Holds about a mebibyte, or the codes of the whole weight if those are transposed.
class Quantizer {
public:
  Quantizer(Model &model, const QuantizedWeight &weight);

  /// Takes the next whole elements, in row-major order. The last give both tensors their values.
  Status append(const void *data, size_t bytes);

private:
  /// Encodes `pending`, which is a row of the weight, or as many as a block has if it is
  /// transposed.
  void encodePending();
  void encodeRun(const float *first, size_t stride, size_t count, size_t block);
  Status flush();

  Model &model;
  const QuantizedWeight &weight;
  const Binding &codesBinding;
  const Binding &scalesBinding;
  size_t rowLength;
  size_t bytesPerBlock;
  size_t taken = 0;   ///< Elements.
  size_t flushed = 0; ///< Blocks.
  std::vector<float> pending;
  std::vector<uint8_t> codes;
  std::vector<float> scales;
};

} // namespace berth::runtime
