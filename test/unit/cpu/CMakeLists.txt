# The same tests run against the runtime built for each instruction set, with the flags of a
# generated model. They skip a set that this machine lacks.

find_package(Threads REQUIRED)
get_target_property(sources BerthCpu SOURCES)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/runtime/cpu/)

add_library(CpuTestCases OBJECT
  AttentionTest.cpp IndexingTest.cpp MathTest.cpp MatmulTest.cpp QuantizedMatmulTest.cpp
  WindowTest.cpp)
target_link_libraries(CpuTestCases PRIVATE GTest::gmock)
add_library(CpuBf16Cases OBJECT Bf16Test.cpp)
target_link_libraries(CpuBf16Cases PRIVATE GTest::gmock)

berth_unit_test(CpuDeviceTests DeviceTest.cpp LINK BerthCpu)

function(berth_cpu_test name)
  # The cases come first, so that the linker keeps their copy of any inline function.
  berth_unit_test(${name} $<TARGET_OBJECTS:CpuTestCases> $<TARGET_OBJECTS:CpuBf16Cases>
    MathLoops.cpp ${sources} LINK Threads::Threads)
  target_compile_options(${name} PRIVATE
    -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math ${ARGN})
endfunction()

berth_cpu_test(CpuPortableTests)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  berth_cpu_test(CpuAvx2Tests -march=x86-64-v3)
  berth_cpu_test(CpuAvx512Tests -march=x86-64-v4 -mprefer-vector-width=512)
  # The routines that have a path for the dot-product instructions.
  list(FILTER sources INCLUDE REGEX "Attention|Bf16|Blocks|Device|Gemm|ThreadPool")
  berth_unit_test(CpuDotProductTests $<TARGET_OBJECTS:CpuBf16Cases> ${sources}
    LINK Threads::Threads)
  target_compile_options(CpuDotProductTests PRIVATE
    -O3 -ffp-contract=off -march=x86-64-v4 -mavx512bf16)
endif()
