// Gives bindings their first values.

#include "runtime/model/Initializers.h"

#include "runtime/abi/Bf16.h"
#include "runtime/files/TensorInfo.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <utility>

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

bool repeatsOneByte(const Binding &binding) {
  return binding.initializer.kind == Initializer::Repeat &&
         repeatedElement(binding).find_first_not_of(*binding.initializer.bytes) ==
             std::string_view::npos;
}

Status draw(const Binding &binding, uint64_t seed, const TakeChunk &take) {
  const Initializer &initializer = binding.initializer;
  RandomStream stream(seed, binding.info.name);
  return generate(binding.info, take, [&](char *out) {
    double standard = initializer.kind == Initializer::Normal ? stream.normal() : stream.uniform();
    double value = initializer.shift + initializer.scale * standard;
    auto narrow = static_cast<float>(value);
    Bf16 half = toBf16(narrow);
    if (binding.info.dtype == BERTH_F64)
      std::memcpy(out, &value, sizeof value);
    else if (binding.info.dtype == BERTH_BF16)
      std::memcpy(out, &half, sizeof half);
    else
      std::memcpy(out, &narrow, sizeof narrow);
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

Status applyInitializer(const Binding &binding, uint64_t seed, Device &device, void *destination) {
  if (binding.info.bytes == 0 || binding.initializer.kind == Initializer::None)
    return {};
  auto *next = static_cast<char *>(destination);
  auto copy = [&](const void *data, size_t bytes) {
    return device.copyFromHost(std::exchange(next, next + bytes), data, bytes);
  };
  BERTH_TRY(repeatsOneByte(binding)
                ? device.fill(destination, static_cast<uint8_t>(*binding.initializer.bytes),
                              binding.info.bytes)
                : forEachInitialChunk(binding, seed, copy));
  if (binding.info.name == randomStateName && binding.info.bytes >= sizeof seed)
    return device.copyFromHost(destination, &seed, sizeof seed);
  return {};
}

} // namespace berth::runtime
