# Registers every test but pytest's with ctest. A folder is picked up if it
# has a CMakeLists.txt.

find_package(GTest REQUIRED)

# berth_unit_test(NAME [MLIR] sources... [LINK libraries...]) builds one GoogleTest program.
# MLIR says that the sources include MLIR's headers.
function(berth_unit_test name)
  cmake_parse_arguments(ARG "MLIR" "" "" ${ARGN})
  if(NOT ARG_MLIR)
    set(plain PLAIN)
  endif()
  berth_executable(${name} ${plain} ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE GTest::gmock GTest::gtest_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

file(GLOB_RECURSE lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(FILTER lists EXCLUDE REGEX "^lit/.+/")
foreach(list ${lists})
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
