// The scalar functions that generated code calls on either target, named after MLIR's ops.
//
// None has undefined behaviour for any argument. On the CPU the float transcendentals are
// branch-free polynomials, so that a plain loop over them vectorizes; they stay within 3 ulp and
// give the same bits in vector and scalar code. Doubles and CUDA use the platform's functions.

#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define BERTH_INLINE __host__ __device__ __forceinline__
#define BERTH_LIBM(name) ::name
#else
#define BERTH_INLINE [[gnu::always_inline]] inline
// Builtins spare every generated file the cost of parsing <cmath>.
#define BERTH_LIBM(name) __builtin_##name
#endif

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "Berth's kernels need infinities and NaNs; build them without -ffast-math"
#endif

namespace berth::math {

template <typename T>
inline constexpr T infinity = static_cast<T>(__builtin_huge_valf());
template <typename T>
inline constexpr T nan = static_cast<T>(__builtin_nanf(""));

// Integers. Arithmetic wraps; on bool, it is PyTorch's: a sum is "or", a product is "and".

namespace detail {
/// An unsigned type that holds T and is not promoted to int.
template <typename T>
using Wrapping = std::conditional_t<(sizeof(T) > sizeof(uint32_t)), uint64_t, uint32_t>;

template <typename T>
BERTH_INLINE Wrapping<T> wrapping(T x) {
  return static_cast<Wrapping<T>>(static_cast<int64_t>(x));
}
} // namespace detail

template <typename T>
BERTH_INLINE T addi(T a, T b) {
  return static_cast<T>(detail::wrapping(a) + detail::wrapping(b));
}
template <typename T>
BERTH_INLINE T subi(T a, T b) {
  return static_cast<T>(detail::wrapping(a) - detail::wrapping(b));
}
template <typename T>
BERTH_INLINE T muli(T a, T b) {
  return static_cast<T>(detail::wrapping(a) * detail::wrapping(b));
}
/// Rounds towards zero. x / 0 is 0.
template <typename T>
BERTH_INLINE T divsi(T a, T b) {
  if (b == static_cast<T>(-1))
    return subi(T{0}, a);
  return b == 0 ? T{0} : static_cast<T>(a / b);
}
/// Has the sign of `a`. x % 0 is 0.
template <typename T>
BERTH_INLINE T remsi(T a, T b) {
  return b == 0 || b == static_cast<T>(-1) ? T{0} : static_cast<T>(a % b);
}
template <typename T>
BERTH_INLINE T absi(T x) {
  return x > T{0} ? x : subi(T{0}, x);
}
template <typename T>
BERTH_INLINE T maxsi(T a, T b) {
  return a > b ? a : b;
}
template <typename T>
BERTH_INLINE T minsi(T a, T b) {
  return a < b ? a : b;
}
/// A count that is negative or not less than the width gives 0.
template <typename T>
BERTH_INLINE T shrui(T x, T count) {
  using Bits = std::make_unsigned_t<T>;
  const auto shift = static_cast<Bits>(count);
  return shift < 8 * sizeof(T) ? static_cast<T>(static_cast<Bits>(x) >> shift) : T{0};
}

/// Truncates as x86 does: NaN and values out of range give the least integer, and a type narrower
/// than 32 bits takes the low bits of that result. bool asks whether `x` is nonzero.
template <typename Int, typename Float>
BERTH_INLINE Int fptosi(Float x) {
  if constexpr (std::is_same_v<Int, bool>) {
    return x != 0;
  } else {
    using Wide = std::make_signed_t<detail::Wrapping<Int>>;
    constexpr auto limit = static_cast<Float>(uint64_t{1} << (8 * sizeof(Wide) - 1));
    return static_cast<Int>(static_cast<Wide>(x > -limit && x < limit ? x : -limit));
  }
}

// Floating point.

#define BERTH_UNARY(Type, name, function)                                                          \
  BERTH_INLINE Type name(Type x) { return BERTH_LIBM(function)(x); }
#define BERTH_BINARY(Type, name, function)                                                         \
  BERTH_INLINE Type name(Type x, Type y) { return BERTH_LIBM(function)(x, y); }

BERTH_UNARY(float, absf, fabsf)
BERTH_UNARY(float, ceil, ceilf)
BERTH_UNARY(float, floor, floorf)
BERTH_UNARY(float, roundeven, rintf)
BERTH_UNARY(float, sqrt, sqrtf)
BERTH_UNARY(float, trunc, truncf)
BERTH_BINARY(float, atan2, atan2f)
BERTH_BINARY(float, remf, fmodf)

BERTH_UNARY(double, absf, fabs)
BERTH_UNARY(double, ceil, ceil)
BERTH_UNARY(double, cos, cos)
BERTH_UNARY(double, erf, erf)
BERTH_UNARY(double, exp, exp)
BERTH_UNARY(double, expm1, expm1)
BERTH_UNARY(double, floor, floor)
BERTH_UNARY(double, log, log)
BERTH_UNARY(double, log1p, log1p)
BERTH_UNARY(double, roundeven, rint)
BERTH_UNARY(double, sin, sin)
BERTH_UNARY(double, sqrt, sqrt)
BERTH_UNARY(double, tanh, tanh)
BERTH_UNARY(double, trunc, trunc)
BERTH_BINARY(double, atan2, atan2)
BERTH_BINARY(double, powf, pow)
BERTH_BINARY(double, remf, fmod)

BERTH_INLINE float rsqrt(float x) { return 1.0F / sqrt(x); }
BERTH_INLINE double rsqrt(double x) { return 1.0 / sqrt(x); }

namespace detail {
template <typename T>
BERTH_INLINE bool isNan(T x) {
  return x != x; // NOLINT(misc-redundant-expression)
}
} // namespace detail

/// NaN if either argument is. Of equal arguments, such as 0 and -0, these two give the first.
template <typename T>
BERTH_INLINE T maximumf(T a, T b) {
  const T larger = b > a ? b : a;
  return detail::isNan(b) ? b : larger;
}
template <typename T>
BERTH_INLINE T minimumf(T a, T b) {
  const T smaller = b < a ? b : a;
  return detail::isNan(b) ? b : smaller;
}

#ifdef __CUDACC__

BERTH_UNARY(float, cos, cosf)
BERTH_UNARY(float, erf, erff)
BERTH_UNARY(float, exp, expf)
BERTH_UNARY(float, expm1, expm1f)
BERTH_UNARY(float, log, logf)
BERTH_UNARY(float, log1p, log1pf)
BERTH_UNARY(float, sin, sinf)
BERTH_UNARY(float, tanh, tanhf)
BERTH_BINARY(float, powf, powf)

#else

// The coefficients below are minimax fits (Lawson's iteration), rounded one at a time.
namespace detail {

/// a * b + c, rounded once where the hardware can.
#if defined(__FMA__) || defined(__AVX512F__) || defined(__ARM_FEATURE_FMA)
BERTH_INLINE float mulAdd(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
BERTH_INLINE double mulAdd(double a, double b, double c) { return __builtin_fma(a, b, c); }
#else
BERTH_INLINE float mulAdd(float a, float b, float c) { return (a * b) + c; }
BERTH_INLINE double mulAdd(double a, double b, double c) { return (a * b) + c; }
#endif

/// Coefficients run from the constant term up.
template <typename T, typename... Rest>
BERTH_INLINE T polynomial([[maybe_unused]] T x, T constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0)
    return constant;
  else
    return mulAdd(polynomial(x, rest...), x, constant);
}

BERTH_INLINE uint32_t toBits(float x) { return __builtin_bit_cast(uint32_t, x); }
BERTH_INLINE float fromBits(uint32_t bits) { return __builtin_bit_cast(float, bits); }
BERTH_INLINE float withSign(float magnitude, float sign) {
  return __builtin_copysignf(magnitude, sign);
}

/// These two keep a NaN in `x`, and are one instruction each.
template <typename T>
BERTH_INLINE T atLeast(T x, T bound) {
  return bound > x ? bound : x;
}
template <typename T>
BERTH_INLINE T atMost(T x, T bound) {
  return bound < x ? bound : x;
}

/// For n from -126 to 127.
BERTH_INLINE float twoTo(int32_t n) { return fromBits(static_cast<uint32_t>(n + 127) << 23U); }

// ln 2 in two parts, of which the first times any exponent is exact (Cody and Waite).
inline constexpr float ln2High = 0x1.62e4p-1F;
inline constexpr float ln2Low = 0x1.7f7d1cp-20F;

/// Splits e^x into 2^exponent * (1 + result), for |x| below 128.
BERTH_INLINE float splitExp(float x, int32_t &exponent) {
  // Adding this rounds to an integer, which is then in the low bits.
  constexpr float shifter = 0x1.8p23F;
  const float shifted = mulAdd(x, 0x1.715476p0F, shifter);
  const float n = shifted - shifter;
  exponent = static_cast<int32_t>(toBits(shifted) << 23U) >> 23;
  const float r = mulAdd(n, -ln2Low, mulAdd(n, -ln2High, x));
  const float tail =
      polynomial(r, 0.49999997F, 0.166665465F, 0.0416674353F, 0.00836625881F, 0.00138706458F);
  return mulAdd(r * r, tail, r);
}

/// Splits a positive, finite x into 2^exponent * (1 + result), with 1 + result in [0.707, 1.414].
BERTH_INLINE float splitLog(float x, float &exponent) {
  constexpr uint32_t rootHalf = 0x3f3504f3;
  const bool denormal = x < 0x1p-126F;
  const uint32_t offset = toBits(x * (denormal ? 0x1p23F : 1.0F)) - rootHalf;
  exponent = static_cast<float>(static_cast<int32_t>(offset) >> 23) - (denormal ? 23.0F : 0.0F);
  return fromBits((offset & 0x7fffffU) + rootHalf) - 1.0F;
}

/// `finite` where x is positive and finite, else the special value of log x.
BERTH_INLINE float logOr(float x, float finite) {
  float result = x < infinity<float> ? finite : x;
  result = x == 0 ? -infinity<float> : result;
  return x < 0 ? nan<float> : result;
}

/// log x + small, for a positive, finite x.
BERTH_INLINE float logPlus(float x, float small) {
  float exponent = 0;
  const float f = splitLog(x, exponent);
  const float tail =
      polynomial(f, -0.499999881F, 0.333333254F, -0.250016034F, 0.200020075F, -0.166086674F,
                 0.141809359F, -0.13245289F, 0.129109621F, -0.0762456283F);
  return mulAdd(exponent, ln2High, f + mulAdd(f * f, tail, mulAdd(exponent, ln2Low, small)));
}

BERTH_INLINE double fraction(double x) { return x - roundeven(x); }

/// x / 2 pi, less the nearest integer. After Payne and Hanek: 1 / 2 pi comes in pieces of 29 bits,
/// whose products with a float are exact, so whole turns drop out of even the largest argument.
BERTH_INLINE double turns(float angle) {
  const double x = angle;
  double sum = fraction(x * 0x1.45f306dp-3);
  sum = fraction(sum + fraction(x * 0x1.9391054p-32));
  sum = fraction(sum + fraction(x * 0x1.4fe13abp-61));
  sum = fraction(sum + fraction(x * 0x1.d1f534dp-90));
  sum = fraction(sum + fraction(x * 0x1.b81b6c5p-119));
  return fraction(sum + (x * 0x1.5993c439041fep-150));
}

/// sin 2 pi t, for |t| up to a quarter.
BERTH_INLINE float sinOfTurns(double t) {
  return static_cast<float>(t * polynomial(t * t, 6.283185273791, -41.34167747836, 81.60223124018,
                                           -76.57499211923, 39.71091765532));
}

} // namespace detail

BERTH_INLINE float exp(float x) {
  using namespace detail;
  constexpr float lowest = -104;
  int32_t n = 0;
  const float mantissa = 1.0F + splitExp(atMost(atLeast(x, lowest), 89.0F), n);
  // Two factors reach both denormals and infinity. Masked scores multiply by a true zero, as
  // underflow is slow on some CPUs.
  const int32_t half = n >> 1;
  return (mantissa * twoTo(half)) * (x < lowest ? 0.0F : twoTo(n - half));
}

BERTH_INLINE float expm1(float x) {
  using namespace detail;
  int32_t n = 0;
  const float small = splitExp(atMost(atLeast(x, -18.0F), 89.0F), n);
  const float halfScale = twoTo(n - 1); // 2^128 is not a float.
  const float large = 2.0F * mulAdd(halfScale, small, halfScale - 0.5F);
  return withSign(n == 0 ? small : large, x);
}

BERTH_INLINE float log(float x) { return detail::logOr(x, detail::logPlus(x, 0)); }

BERTH_INLINE float log1p(float x) {
  using namespace detail;
  const float sum = 1.0F + x;
  const float roundedAway = x - (sum - 1.0F);
  return withSign(logOr(sum, logPlus(sum, roundedAway / sum)), x);
}

BERTH_INLINE float tanh(float x) {
  using namespace detail;
  int32_t n = 0;
  const float small = splitExp(atMost(2.0F * absf(x), 20.0F), n);
  const float scale = twoTo(n);
  const float grown = mulAdd(scale, small, scale - 1.0F); // e^2|x| - 1
  return withSign(grown / (grown + 2.0F), x);
}

BERTH_INLINE float erf(float x) {
  using namespace detail;
  const float size = atMost(absf(x), 4.0F);
  const float slope = polynomial(size * size, 0.128379166F, -0.37612626F, 0.112835787F,
                                 -0.0268533472F, 0.0051871622F, -0.00079978531F, 7.80690316e-05F);
  const float logErfc = polynomial(size - 1.0F, -1.84960556F, -2.63895988F, -0.843218088F,
                                   -0.0410471484F, 0.00904631894F, -0.00115696806F);
  int32_t n = 0;
  const float mantissa = 1.0F + splitExp(logErfc, n);
  const float near = mulAdd(size, slope, size);
  const float far = mulAdd(-mantissa, twoTo(n), 1.0F);
  return withSign(size < 1.0F ? near : far, x);
}

BERTH_INLINE float sin(float x) {
  const double t = detail::turns(x);
  const double mirrored = __builtin_copysign(0.5, t) - t;
  const float result = detail::sinOfTurns(absf(t) > 0.25 ? mirrored : t);
  return x == 0 ? x : result;
}

BERTH_INLINE float cos(float x) { return detail::sinOfTurns(0.25 - absf(detail::turns(x))); }

BERTH_INLINE float powf(float x, float y) {
  using namespace detail;
  const float size = absf(x);
  // y log |x| needs more bits than a float has. The series is that of 2 atanh s.
  float exponent = 0;
  const double f = splitLog(size, exponent);
  const double s = f / (2.0 + f);
  const double series =
      polynomial(s * s, 2.0, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13);
  // The exponent carries the special values, as they would be the same in any base.
  const double logSize = mulAdd(double{logOr(size, exponent)}, 0x1.62e42fefa39efp-1, s * series);
  const double power = atMost(atLeast(logSize * y, -200.0), 200.0);
  const auto high = static_cast<float>(power * (1 - 0x1p-23)); // Rounded up, it could overflow.
  const auto low = static_cast<float>(power - high);
  const float rough = exp(high);
  float result = mulAdd(rough, low, rough);

  result = size == 1.0F ? (absf(y) == infinity<float> ? 1.0F : result) : result;
  const float ifOdd = trunc(0.5F * y) != 0.5F * y ? withSign(result, x) : result;
  const float ifFractional = x < 0 ? (size < infinity<float> ? nan<float> : result) : result;
  result = trunc(y) == y ? ifOdd : ifFractional;
  result = x == 1.0F ? 1.0F : result;
  return y == 0 ? 1.0F : result;
}

#endif

#undef BERTH_BINARY
#undef BERTH_UNARY
#undef BERTH_LIBM

} // namespace berth::math
