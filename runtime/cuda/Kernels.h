// Everything that generated CUDA source uses.

#pragma once

#include "runtime/Bf16.h"
#include "runtime/Math.h"
#include "runtime/cuda/Device.h"
#include "runtime/cuda/Pack.h"
#include "runtime/cuda/Routines.h"
#include "runtime/cuda/Tile.h"

// Generated kernels declare a counter for every loop, whether or not an address uses it.
#ifdef __NVCC__
#pragma nv_diag_suppress declared_but_not_referenced
#endif
