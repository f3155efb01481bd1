// Numbers pass through a long double, which holds every value of every type.

#include "tools/berth/data/Conversion.h"

#include "compiler/Errors.h"
#include "runtime/abi/Halves.h"
#include "runtime/files/TensorInfo.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/MathExtras.h"

#include <cmath>
#include <cstring>
#include <limits>

using llvm::StringRef;

namespace berth::driver::data {
namespace {

using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

enum class Bool : uint8_t {};

Number valueOf(auto x) { return x; }
Number valueOf(Bf16 x) { return widen(x); }
Number valueOf(Bool x) { return x != Bool{}; }
Number valueOf(F16 x) { return widen(x); }

template <typename T>
Number load(const void *element) {
  T x;
  std::memcpy(&x, element, sizeof x);
  return valueOf(x);
}

template <typename T>
void store(Number number, void *element) {
  T x = {};
  if constexpr (std::is_enum_v<T>)
    x = narrow<T>(static_cast<float>(number));
  else
    x = static_cast<T>(number);
  std::memcpy(element, &x, sizeof x);
}

struct NumberType {
  StringRef name;
  size_t bytes;
  bool isFloat;
  Number lowest;
  Number highest;
  Number (*load)(const void *);
  void (*store)(Number, void *);

  bool holds(Number x) const {
    return isFloat ? !std::isfinite(x) || std::abs(x) <= highest
                   : x >= lowest && x <= highest && x == std::trunc(x);
  }
};

template <typename T>
constexpr NumberType native(StringRef name) {
  using Limits = std::numeric_limits<T>;
  return {name, sizeof(T), !Limits::is_integer, Limits::lowest(), Limits::max(), load<T>, store<T>};
}

/// Above this, a float rounds to a bf16 that is infinite.
constexpr Number largestForBf16 = 0x1.fefffep127;

constexpr NumberType numberTypes[] = {
    native<double>("F64"),
    native<float>("F32"),
    {"BF16", 2, true, -largestForBf16, largestForBf16, load<Bf16>, store<Bf16>},
    {"F16", 2, true, -65504, 65504, load<F16>, store<F16>},
    native<int64_t>("I64"),
    native<int32_t>("I32"),
    native<int16_t>("I16"),
    native<int8_t>("I8"),
    native<uint64_t>("U64"),
    native<uint32_t>("U32"),
    native<uint16_t>("U16"),
    native<uint8_t>("U8"),
    {"BOOL", 1, false, 0, 1, load<Bool>, store<uint8_t>},
};

const NumberType *findType(StringRef name) {
  const auto *found = std::ranges::find(numberTypes, name, &NumberType::name);
  return found == std::end(numberTypes) ? nullptr : found;
}

const NumberType &typeOf(berth_dtype dtype) { return *findType(runtime::dtypeName(dtype)); }

std::string positionText(size_t index, llvm::ArrayRef<int64_t> shape) {
  std::vector<int64_t> position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
    position[axis] = static_cast<int64_t>(index % shape[axis]);
  return runtime::shapeText(position);
}

} // namespace

bool Conversion::knows(StringRef storedType) { return findType(storedType); }

llvm::Error Conversion::check() const {
  const NumberType &from = *findType(stored.dtype);
  const NumberType &to = typeOf(dtype);
  uint64_t count = 1;
  for (int64_t size : stored.shape)
    count = llvm::SaturatingMultiply<uint64_t>(count, size);
  // The reader checks this only for the types that weights may have.
  if (llvm::SaturatingMultiply<uint64_t>(count, from.bytes) != stored.end - stored.begin)
    return makeError("'{0}' is damaged: '{1}' is {2}, but has {3} bytes", file.path(), name,
                     runtime::typeText(stored.dtype, stored.shape), stored.end - stored.begin);
  if (to.holds(from.lowest) && to.holds(from.highest) && (to.isFloat || !from.isFloat))
    return llvm::Error::success();

  constexpr uint64_t chunk = 1 << 16;
  std::vector<char> unused(chunk * to.bytes);
  for (uint64_t first = 0; &from != &to && first < count; first += chunk)
    BERTH_CHECK(read(first, std::min(chunk, count - first), unused.data()));
  return llvm::Error::success();
}

llvm::Error Conversion::read(size_t first, size_t count, void *outData) const {
  const NumberType &from = *findType(stored.dtype);
  const NumberType &to = typeOf(dtype);
  if (&from == &to)
    return toError(file.read(stored, first * from.bytes, outData, count * from.bytes));
  std::vector<char> bytes(count * from.bytes);
  BERTH_CHECK(toError(file.read(stored, first * from.bytes, bytes.data(), bytes.size())));
  for (size_t i = 0; i < count; ++i) {
    Number x = from.load(&bytes[i * from.bytes]);
    if (!to.holds(x)) {
      std::string text;
      llvm::raw_string_ostream(text) << llvm::format(from.isFloat ? "%.9Lg" : "%.0Lf", x);
      return makeError("'{0}' holds {1} at {2} of '{3}' ({4}), but the model needs {5}, which "
                       "cannot hold that",
                       file.path(), text, positionText(first + i, stored.shape), name, from.name,
                       to.name);
    }
    to.store(x, static_cast<char *>(outData) + (i * to.bytes));
  }
  return llvm::Error::success();
}

bool isFloat(berth_dtype dtype) { return typeOf(dtype).isFloat; }

void storeNumber(long double number, berth_dtype dtype, void *outElement) {
  typeOf(dtype).store(number, outElement);
}

long double numberAt(const void *element, berth_dtype dtype) { return typeOf(dtype).load(element); }

} // namespace berth::driver::data
