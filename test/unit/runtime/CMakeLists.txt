berth_unit_test(RuntimeTests ApiTest.cpp CheckpointTest.cpp SafetensorsTest.cpp TestProgram.cpp
  LINK BerthRuntime BerthCpu)
