# The driver holds these libraries, and links each model that it builds against them. A generated
# folder builds its own from the same sources, which compiler/emit embeds.

function(berth_runtime_library name)
  berth_library(${name} PLAIN ${ARGN})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
endfunction()

berth_runtime_library(BerthRuntime
  Api.cpp
  checkpoints/Adapter.cpp checkpoints/Checkpoint.cpp checkpoints/Checksums.cpp
  checkpoints/Layouts.cpp checkpoints/Save.cpp checkpoints/StoredValue.cpp
  checkpoints/WeightFile.cpp
  files/File.cpp files/HomeFile.cpp files/JsonReader.cpp files/Safetensors.cpp
  files/SafetensorsHeader.cpp files/Shards.cpp files/TensorInfo.cpp
  model/CallGroup.cpp model/Cores.cpp model/EntryLookup.cpp model/Homes.cpp model/IndexFaults.cpp
  model/Initializers.cpp model/Lockstep.cpp model/Model.cpp model/Mover.cpp model/Poison.cpp
  model/Profile.cpp model/Program.cpp model/Quantizer.cpp model/Running.cpp model/Schedule.cpp
  model/Sizes.cpp model/Values.cpp)
target_compile_options(BerthRuntime PRIVATE -O2)

# No contraction into FMAs, so that a value which is computed twice has the same bits twice.
set(BERTH_KERNEL_FLAGS -O3 -DNDEBUG -ffp-contract=off -fno-math-errno -fno-trapping-math
  CACHE INTERNAL "")

add_subdirectory(cpu)
