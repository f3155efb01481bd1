// Gives bindings their first values.

#include "runtime/model/Initializers.h"

#include "runtime/abi/Halves.h"
#include "runtime/files/TensorInfo.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>

namespace berth::runtime {
namespace {

/// Steele, Lea and Flood's SplitMix64, started from a hash (FNV-1a) of a name.
class RandomStream {
public:
  RandomStream(uint64_t seed, std::string_view name) : state(mix(seed)) {
    for (char c : name)
      state = (state ^ static_cast<unsigned char>(c)) * 0x100000001b3;
    state = mix(state);
  }

  double uniform() {
    state += 0x9e3779b97f4a7c15;
    return static_cast<double>(mix(state) >> 11) * 0x1p-53;
  }

  /// The Box-Muller transform, which makes two at a time.
  double normal() {
    hasSpare = !hasSpare;
    if (!hasSpare)
      return spare;
    double radius = std::sqrt(-2 * std::log(1 - uniform()));
    double angle = 2 * std::numbers::pi * uniform();
    spare = radius * std::sin(angle);
    return radius * std::cos(angle);
  }

private:
  static uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t state;
  double spare = 0;
  bool hasSpare = false;
};

/// Hands on what `writeElement` makes, a few pages at a time.
template <typename WriteElement>
Status generate(const berth_tensor_info &tensor, const TakeChunk &take, WriteElement writeElement) {
  std::array<char, 16384> chunk;
  size_t step = elementBytes(tensor.dtype);
  for (size_t done = 0; done < tensor.bytes; done += chunk.size()) {
    size_t bytes = std::min(chunk.size(), tensor.bytes - done);
    for (size_t offset = 0; offset < bytes; offset += step)
      writeElement(&chunk[offset]);
    BERTH_TRY(take(chunk.data(), bytes));
  }
  return {};
}

std::string_view repeatedElement(const Binding &binding) {
  return {binding.initializer.bytes, elementBytes(binding.info.dtype)};
}

Status draw(const Binding &binding, uint64_t seed, const TakeChunk &take) {
  const Initializer &initializer = binding.initializer;
  RandomStream stream(seed, binding.info.name);
  return generate(binding.info, take, [&](char *out) {
    double standard = initializer.kind == Initializer::Normal ? stream.normal() : stream.uniform();
    double value = initializer.shift + initializer.scale * standard;
    auto put = [&](auto element) { std::memcpy(out, &element, sizeof element); };
    auto single = static_cast<float>(value);
    if (binding.info.dtype == BERTH_F64)
      put(value);
    else if (binding.info.dtype == BERTH_BF16)
      put(toBf16(single));
    else if (binding.info.dtype == BERTH_F16)
      put(toF16(single));
    else
      put(single);
  });
}

} // namespace

Status forEachInitialChunk(const Binding &binding, uint64_t seed, const TakeChunk &take) {
  switch (binding.initializer.kind) {
  case Initializer::None:
    break;
  case Initializer::Repeat:
    return generate(binding.info, take, [element = repeatedElement(binding)](char *out) {
      element.copy(out, element.size());
    });
  case Initializer::Dense:
    return take(binding.initializer.bytes, binding.info.bytes);
  case Initializer::Normal:
  case Initializer::Uniform:
    return draw(binding, seed, take);
  }
  return {};
}

std::optional<uint8_t> repeatedByte(const Binding &binding) {
  const char *first = binding.initializer.bytes;
  if (binding.initializer.kind != Initializer::Repeat ||
      repeatedElement(binding).find_first_not_of(*first) != std::string_view::npos)
    return std::nullopt;
  return *first;
}

} // namespace berth::runtime
