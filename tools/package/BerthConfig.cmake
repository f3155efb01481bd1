# What find_package(Berth) gives: the driver, as Berth_EXECUTABLE, and
#
#   berth_add_model(NAME MODEL.mlir [OPTION...])
#
# which adds the library NAME, with the header NAME.h and the function NAME_program(). It is static,
# unless BUILD_SHARED_LIBS is set. The model may be an exported folder, and the options are those of
# `berth compile`.

if(CMAKE_VERSION VERSION_LESS 3.20)
  set(Berth_FOUND FALSE)
  set(Berth_NOT_FOUND_MESSAGE "Berth's package needs CMake 3.20 or later")
  return()
endif()

get_filename_component(Berth_EXECUTABLE "${CMAKE_CURRENT_LIST_DIR}/../../../bin/berth" ABSOLUTE)
if(NOT EXISTS "${Berth_EXECUTABLE}")
  set(Berth_FOUND FALSE)
  set(Berth_NOT_FOUND_MESSAGE "the driver, ${Berth_EXECUTABLE}, is missing")
  return()
endif()
# The function may be called from folders that do not see the variable.
set_property(GLOBAL PROPERTY BERTH_EXECUTABLE "${Berth_EXECUTABLE}")

# An application in C is linked with the runtime, which is C++.
enable_language(CXX)

cmake_policy(PUSH)
cmake_policy(VERSION 3.20)

# Which sources there are depends on the model, so it is compiled while CMake configures. A change to
# the model or the driver makes the next build configure again.
function(berth_add_model name model)
  get_property(driver GLOBAL PROPERTY BERTH_EXECUTABLE)
  cmake_path(ABSOLUTE_PATH model NORMALIZE)
  if(IS_DIRECTORY "${model}")
    cmake_path(APPEND model model.mlir)
  endif()
  if(NOT EXISTS "${model}" OR IS_DIRECTORY "${model}")
    message(FATAL_ERROR "berth_add_model: there is no model file '${model}'")
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${model}" "${driver}")

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/berth/${name}")
  set(command "${driver}" compile "${model}" --name "${name}" -o "${folder}" ${ARGN})

  # Planning can take seconds, so it is not repeated when CMake configures for another reason.
  file(SHA256 "${model}" model_hash)
  file(TIMESTAMP "${driver}" driver_time UTC)
  set(inputs "${command} ${model_hash} ${driver_time}")
  set(earlier "")
  if(EXISTS "${folder}/inputs.txt")
    file(READ "${folder}/inputs.txt" earlier)
  endif()
  if(NOT inputs STREQUAL earlier)
    message(STATUS "Compiling the model ${name}")
    file(REMOVE "${folder}/inputs.txt")
    execute_process(COMMAND ${command} RESULT_VARIABLE status)
    if(NOT status EQUAL 0)
      message(FATAL_ERROR "berth_add_model: '${model}' did not compile")
    endif()
    file(WRITE "${folder}/inputs.txt" "${inputs}")
  endif()
  add_subdirectory("${folder}" "${folder}-build")
endfunction()

cmake_policy(POP)
