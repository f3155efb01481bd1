#include "runtime/model/Quantizer.h"

#include "runtime/abi/Halves.h"
#include "runtime/abi/QuantizedFormat.h"
#include "runtime/files/TensorInfo.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace berth::runtime {
namespace {

constexpr auto blockSize = static_cast<size_t>(quantizationBlock);
constexpr size_t maxHeldBytes = size_t{1} << 20;
constexpr float largestInt8 = 127;

template <typename T>
T unaligned(const char *address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

float elementAt(const char *address, berth_dtype dtype) {
  if (dtype == BERTH_F64)
    return static_cast<float>(unaligned<double>(address));
  if (dtype == BERTH_F16)
    return widen(unaligned<F16>(address));
  return dtype == BERTH_F32 ? unaligned<float>(address) : widen(unaligned<Bf16>(address));
}

} // namespace

float encodeBlock(const float *elements, std::span<uint8_t> codes) {
  bool isInt8 = codes.size() == blockSize;
  float largest = 0;
  for (size_t i = 0; i < blockSize; ++i)
    largest = std::max(largest, std::abs(elements[i]));
  float scale = isInt8 ? largest / largestInt8 : largest;
  float scaled[blockSize];
  for (size_t i = 0; i < blockSize; ++i)
    scaled[i] = elements[i] / (scale == 0 ? 1 : scale);

  // The lower of two levels wins a tie.
  unsigned levels[blockSize] = {};
  for (size_t level = 0; !isInt8 && level + 1 < std::size(nf4Levels.of); ++level)
    for (size_t i = 0; i < blockSize; ++i)
      levels[i] += scaled[i] > (nf4Levels.of[level] + nf4Levels.of[level + 1]) / 2 ? 1 : 0;
  for (size_t i = 0; i < codes.size(); ++i)
    codes[i] =
        static_cast<uint8_t>(isInt8 ? std::lrint(std::clamp(scaled[i], -largestInt8, largestInt8))
                                    : (levels[2 * i] << 4) | levels[2 * i + 1]);
  return scale;
}

Quantizer::Quantizer(Model &model, const QuantizedWeight &weight)
    : model(model), weight(weight), codesBinding(model.bindings()[weight.codes]),
      scalesBinding(model.bindings()[weight.scales]),
      rowLength(static_cast<size_t>(weight.source.info.shape[weight.source.info.rank - 1])),
      bytesPerBlock(static_cast<size_t>(codesBinding.info.shape[1] / scalesBinding.info.shape[1])) {
}

Status Quantizer::append(const void *data, size_t bytes) {
  const berth_tensor_info &tensor = weight.source.info;
  size_t step = elementBytes(tensor.dtype);
  size_t total = tensor.bytes / step;
  size_t batch = rowLength * (weight.transposed ? blockSize : 1);
  for (size_t offset = 0; offset < bytes; offset += step) {
    float element = elementAt(static_cast<const char *>(data) + offset, tensor.dtype);
    if (!std::isfinite(element))
      return Status::error(BERTH_INVALID_ARGUMENT,
                           "cannot quantize '%s': its element [%zu, %zu] is not finite",
                           tensor.name, taken / rowLength, taken % rowLength);
    pending.push_back(element);
    if (++taken < total && pending.size() < batch)
      continue;
    encodePending();
    if (taken == total || (!weight.transposed && codes.size() >= maxHeldBytes))
      BERTH_TRY(flush());
  }
  return {};
}

void Quantizer::encodePending() {
  auto blocksPerRow = static_cast<size_t>(scalesBinding.info.shape[1]);
  size_t held = scales.size();
  scales.resize(weight.transposed ? rowLength * blocksPerRow : held + blocksPerRow);
  codes.resize(scales.size() * bytesPerBlock);
  if (weight.transposed) {
    size_t block = (taken - 1) / rowLength / blockSize;
    for (size_t row = 0; row < rowLength; ++row)
      encodeRun(&pending[row], rowLength, pending.size() / rowLength, row * blocksPerRow + block);
  } else {
    for (size_t first = 0; first < rowLength; first += blockSize)
      encodeRun(&pending[first], 1, std::min(blockSize, rowLength - first), held++);
  }
  pending.clear();
}

void Quantizer::encodeRun(const float *first, size_t stride, size_t count, size_t block) {
  float elements[blockSize] = {};
  for (size_t i = 0; i < count; ++i)
    elements[i] = first[i * stride];
  scales[block] = encodeBlock(elements, {&codes[block * bytesPerBlock], bytesPerBlock});
}

Status Quantizer::flush() {
  BERTH_TRY(model.requireStorage(codesBinding));
  BERTH_TRY(model.requireStorage(scalesBinding));
  BERTH_TRY(model.writePart(codesBinding, flushed * bytesPerBlock, codes.data(), codes.size()));
  BERTH_TRY(model.writePart(scalesBinding, flushed * sizeof(float), scales.data(),
                            scales.size() * sizeof(float)));
  flushed += scales.size();
  codes.clear();
  scales.clear();
  return {};
}

} // namespace berth::runtime
