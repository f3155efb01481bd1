berth_executable(berth
  Arguments.cpp BufferTable.cpp Build.cpp Compile.cpp Import.cpp Main.cpp OlderGlibc.cpp Outputs.cpp
  Pack.cpp Plan.cpp Train.cpp train/DataSet.cpp train/Feed.cpp train/Interrupts.cpp
  train/Lengths.cpp train/LoadedModel.cpp train/StepLog.cpp
  LINK BerthBuild BerthRuntime ${CMAKE_DL_LIBS})
set_property(SOURCE Arguments.cpp PROPERTY COMPILE_DEFINITIONS BERTH_VERSION="${PROJECT_VERSION}")

# The driver is one file, which needs little more than the C library where it is installed.
set_target_properties(berth PROPERTIES BERTH_STATIC_MLIR ON)
target_link_options(berth PRIVATE ${BERTH_STANDALONE})
