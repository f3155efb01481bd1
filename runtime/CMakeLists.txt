# These libraries serve the driver and the tests. A generated model builds its own copy of the
# same sources, which compiler/emit embeds.

berth_library(BerthRuntime PLAIN
  Api.cpp CallGroup.cpp Checkpoint.cpp Checksums.cpp Cores.cpp EntryLookup.cpp File.cpp
  Initializers.cpp JsonReader.cpp Model.cpp Profile.cpp Program.cpp Quantizer.cpp Safetensors.cpp
  SafetensorsHeader.cpp Save.cpp Shards.cpp Spelling.cpp TensorInfo.cpp)

add_subdirectory(cpu)
