#include "test/unit/runtime/cpu/MathLoops.h"

#include "runtime/abi/cpu/Simd.h"

namespace berth::test {

void applyInLoop(Function function, const float *x, const float *y, float *out, size_t count) {
#define BERTH_LOOP(name, expression)                                                               \
  case Function::name:                                                                             \
    BERTH_SIMD                                                                                     \
    for (size_t i = 0; i < count; ++i)                                                             \
      out[i] = (expression);                                                                       \
    return;
  switch (function) {
    BERTH_LOOP(Cos, math::cos(x[i]))
    BERTH_LOOP(Erf, math::erf(x[i]))
    BERTH_LOOP(Exp, math::exp(x[i]))
    BERTH_LOOP(Expm1, math::expm1(x[i]))
    BERTH_LOOP(Log, math::log(x[i]))
    BERTH_LOOP(Log1p, math::log1p(x[i]))
    BERTH_LOOP(Pow, math::powf(x[i], y[i]))
    BERTH_LOOP(Sin, math::sin(x[i]))
    BERTH_LOOP(Tanh, math::tanh(x[i]))
  }
}

} // namespace berth::test
