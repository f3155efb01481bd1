# It lies beside the driver, and like that needs little more than the C library.
add_library(berth_rules MODULE Rules.cpp ../berth/OlderGlibc.cpp)
target_link_libraries(berth_rules PRIVATE BerthRuntime)
target_link_options(berth_rules PRIVATE ${BERTH_STANDALONE} LINKER:--exclude-libs,ALL)
set_target_properties(berth_rules PROPERTIES CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_dependencies(berth berth_rules)
