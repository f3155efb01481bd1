berth_unit_test(CudaRuntimeTest
  CudnnTest.cpp DeviceTest.cpp GraphTest.cpp RoutinesTest.cpp SimulatedLibrariesTest.cpp
  SimulatorTest.cpp TileTest.cpp LINK BerthRuntime BerthSimulatedCuda)
