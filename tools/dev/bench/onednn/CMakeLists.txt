# Builds `ceiling`. Given a folder that `berth compile` wrote, as -DMODEL=FOLDER, it also builds
# `compare` against that folder's runtime.

cmake_minimum_required(VERSION 3.20)
project(Kernels CXX)

set(CMAKE_CXX_STANDARD 20)
find_library(DNNL dnnl REQUIRED)

add_executable(ceiling Ceiling.cpp)
target_link_libraries(ceiling PRIVATE ${DNNL})

if(MODEL)
  add_subdirectory("${MODEL}" model EXCLUDE_FROM_ALL)
  add_executable(compare Compare.cpp)
  target_link_libraries(compare PRIVATE berth_runtime_cpu ${DNNL})
endif()
