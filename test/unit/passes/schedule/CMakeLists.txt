berth_unit_test(ScheduleTests MLIR CostModelTest.cpp SchedulesTest.cpp LINK BerthCompiler)
set_source_files_properties(SchedulesTest.cpp PROPERTIES COMPILE_DEFINITIONS
  BERTH_EXAMPLE_MODEL="${PROJECT_SOURCE_DIR}/docs/examples/transformer.mlir")
