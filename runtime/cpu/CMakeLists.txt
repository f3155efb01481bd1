find_package(Threads REQUIRED)

# The routines, built for one instruction set: the extensions that follow, as `-m` takes them.
function(berth_cpu_library name)
  berth_runtime_library(${name}
    Attention.cpp Bf16Matmul.cpp Blocks.cpp Convolution.cpp Courier.cpp Device.cpp WidenedMatmul.cpp
    Gemm.cpp Grouped.cpp Indexing.cpp Matmul.cpp NarrowProduct.cpp PairBlocks.cpp Patches.cpp
    Pooling.cpp QuantizedMatmul.cpp ThreadPool.cpp WeightGradient.cpp WindowTile.cpp
    LINK Threads::Threads)
  list(TRANSFORM ARGN PREPEND -m OUTPUT_VARIABLE flags)
  if(ARGN)
    list(APPEND flags -mprefer-vector-width=512)
  endif()
  target_compile_options(${name} PRIVATE ${BERTH_KERNEL_FLAGS} ${flags})
  list(JOIN ARGN " " extensions)
  set_target_properties(${name} PROPERTIES BERTH_EXTENSIONS "${extensions}" BERTH_FLAGS "${flags}")
  set_property(GLOBAL APPEND PROPERTY BERTH_CPU_LIBRARIES ${name})
endfunction()

# From the oldest to the newest.
berth_cpu_library(BerthCpu)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx512 avx2 fma avx512f avx512bw avx512dq avx512vl)
  berth_cpu_library(BerthCpuAvx2 avx2 fma)
  berth_cpu_library(BerthCpuAvx512 ${avx512})
  berth_cpu_library(BerthCpuAvx512Bf16 ${avx512} avx512bf16)
endif()
