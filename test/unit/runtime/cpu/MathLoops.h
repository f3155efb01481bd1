// The float transcendentals of runtime/abi/Math.h, built for the instruction set under test.

#pragma once

#include <cstddef>

namespace berth::test {

enum class Function { Cos, Erf, Exp, Expm1, Log, Log1p, Pow, Sin, Tanh };

/// Runs a loop like those that the emitter prints. Only `Pow` reads `y`.
void applyInLoop(Function function, const float *x, const float *y, float *out, size_t count);

} // namespace berth::test
