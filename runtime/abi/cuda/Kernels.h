// Everything that generated CUDA source uses.

#pragma once

#include "runtime/abi/Halves.h"
#include "runtime/abi/Math.h"
#include "runtime/abi/Sizes.h"
#include "runtime/abi/cuda/Device.h"
#include "runtime/abi/cuda/Pack.h"
#include "runtime/abi/cuda/Routines.h"
#include "runtime/abi/cuda/Tile.h"

// Generated kernels declare a counter for every loop, whether or not an address uses it.
#ifdef __NVCC__
#pragma nv_diag_suppress declared_but_not_referenced
#endif
