# The same tests run against the runtime as it is built for each instruction set. They skip a set
# that this machine lacks.

add_library(CpuTestCases OBJECT
  AttentionTest.cpp IndexingTest.cpp MathTest.cpp MatmulTest.cpp QuantizedMatmulTest.cpp
  WindowTest.cpp)
target_link_libraries(CpuTestCases PRIVATE GTest::gmock)
add_library(CpuBf16Cases OBJECT Bf16Test.cpp)
target_link_libraries(CpuBf16Cases PRIVATE GTest::gmock)

berth_unit_test(CpuDeviceTests DeviceTest.cpp LINK BerthCpu)

get_property(libraries GLOBAL PROPERTY BERTH_CPU_LIBRARIES)
foreach(library ${libraries})
  # The cases come first, so that the linker keeps their copy of any inline function.
  berth_unit_test(${library}Tests $<TARGET_OBJECTS:CpuTestCases> $<TARGET_OBJECTS:CpuBf16Cases>
    MathLoops.cpp LINK ${library})
  get_target_property(flags ${library} BERTH_FLAGS)
  target_compile_options(${library}Tests PRIVATE ${BERTH_KERNEL_FLAGS} ${flags})
endforeach()
