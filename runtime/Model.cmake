# Builds a generated model, from the variables berth_* that its folder's CMakeLists.txt sets. The
# first folder that an application adds defines the runtime's libraries, which all its models share.
# With BUILD_SHARED_LIBS, each model is a shared library that holds them, since its kernels call
# routines that are no part of the C API.

if(berth_target STREQUAL "cuda")
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  set(dependencies CUDA::cublas CUDA::cublasLt CUDA::cudart_static)
  # CMake before 3.25.2 does not know that nvcc has C++20.
  if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  endif()
else()
  find_package(Threads REQUIRED)
  set(dependencies Threads::Threads)
endif()

# The application's own flags come before these, and must not change the numbers.
function(berth_add_library name type cpp_flags)
  add_library(${name} ${type} ${ARGN})
  target_include_directories(${name} PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
  target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math;${cpp_flags}>"
    "$<$<COMPILE_LANGUAGE:CUDA>:${berth_cuda_flags}>")
  set_target_properties(${name} PROPERTIES CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON
    CUDA_STANDARD 20 CUDA_ARCHITECTURES OFF POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()

# Fails unless the library was defined by a folder that agrees with this one.
function(berth_require library property value remedy)
  get_target_property(first ${library} ${property})
  if(first STREQUAL "first-NOTFOUND")
    set_target_properties(${library} PROPERTIES ${property} "${value}")
  elseif(NOT first STREQUAL value)
    message(FATAL_ERROR "'${berth_name}' is for ${value}, but an earlier model, whose runtime it "
      "shares, is for ${first}; ${remedy}")
  endif()
endfunction()

if(NOT TARGET berth_runtime)
  berth_add_library(berth_runtime STATIC "${berth_portable_flags}" ${berth_portable_sources})
endif()
berth_require(berth_runtime BERTH_RUNTIME "runtime ${berth_release}"
  "compile all with one release of Berth")

set(routines berth_runtime_${berth_target})
if(NOT TARGET ${routines})
  berth_add_library(${routines} STATIC "${berth_cpp_flags}" ${berth_target_sources})
  target_link_libraries(${routines} PUBLIC berth_runtime ${dependencies})
  # The linker keeps the first copy of an inline function. This puts the portable library first, so
  # that it can tell of an old CPU without running an instruction that the CPU lacks.
  if(berth_target STREQUAL "cpu")
    set_property(TARGET berth_runtime APPEND PROPERTY INTERFACE_LINK_LIBRARIES
      $<LINK_ONLY:${routines}>)
  endif()
endif()
berth_require(${routines} BERTH_ARCH "${berth_arch}" "give all the same --arch")

# Attention and convolutions use cuDNN 9 if it is found, and Berth's own kernels otherwise.
if(berth_cudnn_sources AND NOT TARGET berth_runtime_cudnn)
  berth_add_library(berth_runtime_cudnn STATIC -O0 ${berth_cudnn_sources})
  target_link_libraries(berth_runtime_cudnn PUBLIC ${routines})
  find_path(BERTH_CUDNN_HEADERS cudnn_graph.h
    HINTS "$ENV{CUDNN_ROOT}/include" ${CUDAToolkit_INCLUDE_DIRS})
  find_path(BERTH_CUDNN_FRONTEND cudnn_frontend.h
    HINTS "$ENV{CUDNN_FRONTEND_ROOT}/include" ${CUDAToolkit_INCLUDE_DIRS})
  find_library(BERTH_CUDNN_LIBRARY libcudnn.so.9
    HINTS "$ENV{CUDNN_ROOT}/lib" ${CUDAToolkit_LIBRARY_DIR})
  if(BERTH_CUDNN_HEADERS AND BERTH_CUDNN_FRONTEND AND BERTH_CUDNN_LIBRARY)
    target_compile_definitions(berth_runtime_cudnn PRIVATE BERTH_CUDNN)
    target_include_directories(berth_runtime_cudnn SYSTEM PRIVATE
      "${BERTH_CUDNN_HEADERS}" "${BERTH_CUDNN_FRONTEND}")
    target_link_libraries(berth_runtime_cudnn PUBLIC "${BERTH_CUDNN_LIBRARY}" CUDA::nvrtc)
  else()
    message(WARNING "cuDNN 9 or its frontend was not found, so attention and convolutions will be "
      "slower; set CUDNN_ROOT and CUDNN_FRONTEND_ROOT")
  endif()
endif()

set(runtime berth_runtime ${routines})
if(berth_cudnn_sources)
  list(APPEND runtime berth_runtime_cudnn)
endif()
if(BUILD_SHARED_LIBS)
  # The model calls none of the C API, which a linker would so leave in its archive.
  berth_add_library(${berth_name} SHARED "${berth_cpp_flags}" ${berth_model_sources}
    $<TARGET_OBJECTS:berth_runtime>)
  target_link_libraries(${berth_name} PRIVATE ${runtime})
  # Hidden visibility leaves the standard library's templates exported.
  set(exports "${CMAKE_CURRENT_BINARY_DIR}/${berth_name}.exports")
  file(GENERATE OUTPUT "${exports}"
    CONTENT "{ global: berth_*; ${berth_name}_program; local: *; };\n")
  target_link_options(${berth_name} PRIVATE -Xlinker "--version-script=${exports}")
else()
  berth_add_library(${berth_name} STATIC "${berth_cpp_flags}" ${berth_model_sources})
  target_link_libraries(${berth_name} PUBLIC ${runtime})
endif()
