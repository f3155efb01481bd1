# The simulator, and runtime/cuda built against it, for GoogleTest. Generated models get both from
# the `nvcc` script beside this file.

berth_library(BerthSimulator PLAIN
  Cublas.cpp CublasLt.cpp Cudnn.cpp CudnnAttention.cpp CudnnConvolution.cpp Executor.cpp Exports.cpp
  Fiber.cpp Machine.cpp Products.cpp Streams.cpp)
target_include_directories(BerthSimulator PUBLIC include)

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/cuda/*.cu)
set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX)
berth_library(BerthSimulatedCuda PLAIN ${sources}
  ${PROJECT_SOURCE_DIR}/runtime/cuda/CudnnLibrary.cpp LINK BerthSimulator)
target_compile_definitions(BerthSimulatedCuda PRIVATE BERTH_CUDNN)
# A GPU faults on a misaligned access, which the host would let pass.
target_compile_options(BerthSimulatedCuda PUBLIC
  -fsanitize=alignment -fsanitize-undefined-trap-on-error)
