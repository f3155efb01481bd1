#include "runtime/checkpoints/StoredValue.h"

#include "runtime/abi/ElementTypes.h"
#include "runtime/abi/Halves.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace berth::runtime {
namespace {

float valueOf(F16 half) { return widen(half); }
float valueOf(Bf16 half) { return widen(half); }
float valueOf(float value) { return value; }
double valueOf(double value) { return value; }

float beforeRounding(float value) { return value; }
/// The odd one of the two nearest floats, since rounding twice could make a false tie.
float beforeRounding(double value) {
  auto near = static_cast<float>(value);
  auto bits = std::bit_cast<uint32_t>(near);
  if (near != value && std::isfinite(near))
    bits = (bits - (std::abs(near) > std::abs(value) ? 1 : 0)) | 1;
  return std::bit_cast<float>(bits);
}

/// Neither side need be aligned. Strides are in elements.
using Copy = void (*)(const char *from, int64_t fromStride, char *to, int64_t toStride,
                      int64_t count);

template <typename From, typename To>
void copyAs(const char *from, int64_t fromStride, char *to, int64_t toStride, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    From stored;
    std::memcpy(&stored, from + (i * fromStride * sizeof stored), sizeof stored);
    To value;
    if constexpr (std::is_same_v<From, To>)
      value = stored;
    else if constexpr (std::is_enum_v<To>)
      value = narrow<To>(beforeRounding(valueOf(stored)));
    else
      value = static_cast<To>(valueOf(stored));
    std::memcpy(to + (i * toStride * sizeof value), &value, sizeof value);
  }
}

struct Conversion {
  Copy copy = nullptr;
  size_t fromBytes = 0;
};

template <typename To>
Conversion floatsTo(std::string_view stored) {
  if (stored == dtypeName(BERTH_F16))
    return {copyAs<F16, To>, sizeof(F16)};
  if (stored == dtypeName(BERTH_BF16))
    return {copyAs<Bf16, To>, sizeof(Bf16)};
  if (stored == dtypeName(BERTH_F32))
    return {copyAs<float, To>, sizeof(float)};
  if (stored == dtypeName(BERTH_F64))
    return {copyAs<double, To>, sizeof(double)};
  return {};
}

Conversion conversionOf(std::string_view stored, berth_dtype dtype) {
  if (dtype == BERTH_BF16)
    return floatsTo<Bf16>(stored);
  if (dtype == BERTH_F16)
    return floatsTo<F16>(stored);
  if (dtype == BERTH_F32)
    return floatsTo<float>(stored);
  if (dtype == BERTH_F64)
    return floatsTo<double>(stored);
  if (stored != dtypeName(dtype))
    return {};
  size_t bytes = elementBytes(dtype);
  return {bytes == 8   ? copyAs<int64_t, int64_t>
          : bytes == 4 ? copyAs<int32_t, int32_t>
                       : copyAs<char, char>,
          bytes};
}

/// Copies those elements of a region that lie in [begin, end) of the weight.
struct Gather {
  Conversion conversion;
  const char *stored;
  char *out;
  size_t outBytes; ///< Of an element.
  int64_t begin;
  int64_t end;

  /// From the first element of a box to its last, in the weight.
  static int64_t spanOf(std::span<const Region::Axis> axes) {
    int64_t span = 0;
    for (const Region::Axis &axis : axes)
      span += (axis.size - 1) * axis.toStride;
    return span;
  }

  // NOLINTNEXTLINE(misc-no-recursion): once for each axis.
  void run(std::span<const Region::Axis> axes, int64_t from, int64_t to) const {
    auto [size, fromStride, toStride] = axes.front();
    std::span<const Region::Axis> inner = axes.subspan(1);
    auto stepsOver = [stride = toStride](int64_t gap) {
      return gap > 0 ? ((gap - 1) / stride) + 1 : 0;
    };
    int64_t first = stepsOver(begin - to - spanOf(inner));
    int64_t last = std::min(size, stepsOver(end - to));
    if (inner.empty() && first < last)
      conversion.copy(stored + ((from + (first * fromStride)) * conversion.fromBytes), fromStride,
                      out + ((to + (first * toStride) - begin) * outBytes), toStride, last - first);
    for (int64_t i = first; i < last && !inner.empty(); ++i)
      run(inner, from + (i * fromStride), to + (i * toStride));
  }
};

} // namespace

bool convertsTo(std::string_view stored, berth_dtype dtype) {
  return conversionOf(stored, dtype).copy != nullptr;
}

const StoredValue::Part *StoredValue::verbatim() const {
  const Part &first = parts.front();
  return !first.region && first.tensor->stored->dtype == dtypeName(dtype) ? &first : nullptr;
}

Status StoredValue::read(size_t offset, void *outData, size_t count) const {
  if (const Part *same = verbatim())
    return same->tensor->read(offset, outData, count);
  size_t step = elementBytes(dtype);
  auto begin = static_cast<int64_t>(offset / step);
  auto end = static_cast<int64_t>((offset + count) / step);
  Region whole = {.axes = {{static_cast<int64_t>(bytes / step), 1, 1}}};
  for (const Part &part : parts) {
    const Region &region = part.region ? *part.region : whole;
    if (region.to >= end || region.to + Gather::spanOf(region.axes) < begin)
      continue;
    // Mapped for this call alone, so that the pages do not pile up in the process.
    std::shared_ptr<char> file;
    BERTH_TRY(part.tensor->file->map(file));
    Gather gather = {conversionOf(part.tensor->stored->dtype, dtype),
                     file.get() + part.tensor->file->offsetInFile(*part.tensor->stored),
                     static_cast<char *>(outData),
                     step,
                     begin,
                     end};
    gather.run(region.axes, region.from, region.to);
  }
  return {};
}

} // namespace berth::runtime
