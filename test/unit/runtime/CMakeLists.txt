berth_unit_test(RuntimeTests ApiTest.cpp CancelTest.cpp CheckpointTest.cpp SafetensorsTest.cpp
  SizesTest.cpp TestProgram.cpp LINK BerthRuntime BerthCpu)
