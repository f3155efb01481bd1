# Fuzzers for libFuzzer, which `./dev fuzz` builds and runs. Other builds only compile them.

function(berth_fuzzer name)
  if(BERTH_FUZZ)
    add_executable(Fuzz${name})
    target_link_options(Fuzz${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(Fuzz${name} OBJECT)
  endif()
  berth_configure_target(Fuzz${name} ${name}.cpp ${ARGN})
endfunction()

berth_fuzzer(Model LINK BerthCompiler)
berth_fuzzer(Safetensors PLAIN LINK BerthRuntime)
berth_fuzzer(Size LINK BerthCompiler)
berth_fuzzer(Table LINK BerthCompiler BerthRuntime)
if(BERTH_FUZZ)
  target_sources(FuzzTable PRIVATE ${PROJECT_SOURCE_DIR}/tools/berth/BufferTable.cpp)
endif()
