# The target `reference` rewrites the generated pages of docs/; a test checks that they are current.

find_package(Python3 COMPONENTS Interpreter)
if(Python3_FOUND)
  set(command ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/reference.py
    ${LLVM_TOOLS_BINARY_DIR}/llvm-tblgen ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
  add_custom_target(reference COMMAND ${command})
  add_test(NAME reference COMMAND ${command} --check)
endif()
