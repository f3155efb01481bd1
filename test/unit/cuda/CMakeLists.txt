berth_unit_test(CudaRuntimeTest
  CudnnTest.cpp DeviceTest.cpp GraphTest.cpp RoutinesTest.cpp SimulatedLibrariesTest.cpp
  SimulatorTest.cpp TileTest.cpp LINK BerthRuntime BerthSimulatedCuda)
berth_unit_test(CudaFusedEmitterTest MLIR FusedEmitterTest.cpp LINK BerthCompiler)
