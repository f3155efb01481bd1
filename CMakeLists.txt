# Builds Berth against an installed MLIR 21 or 22. `./dev` installs one and runs this; by hand:
#
#   cmake -B build -G Ninja && cmake --build build

cmake_minimum_required(VERSION 3.25)

# An active conda environment comes before the system. pip's backend always sets a prefix path.
find_path(MLIR_DIR MLIRConfig.cmake NO_DEFAULT_PATH PATH_SUFFIXES lib/cmake/mlir
  PATHS ENV MLIR_DIR ${CMAKE_PREFIX_PATH} ENV CONDA_PREFIX /usr/lib/llvm-22 /usr/lib/llvm-21)

# Clang with a precompiled header builds MLIR code about ten times as fast as GCC without. The one
# beside MLIR comes first, since it has the C++ library that MLIR was built with.
if(NOT DEFINED CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  get_filename_component(beside_mlir "${MLIR_DIR}/../../../bin" ABSOLUTE)
  find_program(BERTH_CLANG NAMES clang-22 clang-21 NAMES_PER_DIR HINTS ${beside_mlir})
  find_program(BERTH_CLANGXX NAMES clang++-22 clang++-21 NAMES_PER_DIR HINTS ${beside_mlir})
  if(BERTH_CLANG AND BERTH_CLANGXX)
    set(CMAKE_C_COMPILER ${BERTH_CLANG})
    set(CMAKE_CXX_COMPILER ${BERTH_CLANGXX})
  endif()
endif()

set(version_file ${CMAKE_CURRENT_SOURCE_DIR}/tools/python/berth/_version.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${version_file})
file(STRINGS ${version_file} version REGEX "^__version__")
string(REGEX MATCH "[0-9]+(\\.[0-9]+)*" version "${version}")

project(Berth VERSION ${version} LANGUAGES C CXX)
include(CTest)

#---------------------------------------------------------------------------------------------------
# Toolchain
#---------------------------------------------------------------------------------------------------

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# The default build keeps assertions and compiles quickly. Generated models set their own flags.
if(NOT CMAKE_BUILD_TYPE)
  string(PREPEND CMAKE_C_FLAGS "-O1 ")
  string(PREPEND CMAKE_CXX_FLAGS "-O1 ")
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wno-unused-parameter>")

option(BERTH_FUZZ "Instrument everything for the fuzzers of test/fuzz" OFF)
if(BERTH_FUZZ)
  # MLIR has no type information for the check of virtual calls.
  string(APPEND CMAKE_CXX_FLAGS " -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize=vptr"
    " -fno-sanitize-recover=all")
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=lld BERTH_HAVE_LLD)
if(BERTH_HAVE_LLD)
  add_link_options(-fuse-ld=lld)
endif()

# Paths are made relative to the checkout, so that every checkout shares one cache.
find_program(BERTH_CCACHE ccache)
if(BERTH_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
    env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
    CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
    ${BERTH_CCACHE})
  set(CMAKE_C_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

#---------------------------------------------------------------------------------------------------
# MLIR
#---------------------------------------------------------------------------------------------------

find_package(MLIR CONFIG)
if(NOT MLIR_FOUND)
  message(FATAL_ERROR "Berth needs MLIR 21 or 22, and found none. Run `./dev demo` first, which "
    "installs one, or set MLIR_DIR; docs/guide/install.md lists the ways.")
elseif(NOT LLVM_VERSION_MAJOR MATCHES "^(21|22)$")
  message(FATAL_ERROR "Berth needs MLIR 21 or 22, but ${MLIR_DIR} holds ${LLVM_PACKAGE_VERSION}")
endif()
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

# Set on the directory, not on targets, because TableGen reads them from there too.
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
include_directories(SYSTEM ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})

set(mlir_libraries
  MLIRArithDialect MLIRDialect MLIRDialectUtils MLIRFuncDialect MLIRMathDialect MLIROptLib
  MLIRParser MLIRSupportIndentedOstream MLIRTransforms LLVMRemarks LLVMSupport LLVMTargetParser)

# The shared libraries link in a fraction of the time.
add_library(BerthMlirShared INTERFACE)
if(TARGET MLIR AND TARGET LLVM)
  target_link_libraries(BerthMlirShared INTERFACE MLIR LLVM)
else()
  target_link_libraries(BerthMlirShared INTERFACE ${mlir_libraries})
endif()

# The archives are named as files, since their targets would bring the shared LLVM along.
set(archives "")
while(mlir_libraries)
  list(POP_FRONT mlir_libraries library)
  if(TARGET ${library} AND NOT $<TARGET_FILE:${library}> IN_LIST archives)
    get_target_property(type ${library} TYPE)
    if(type STREQUAL STATIC_LIBRARY)
      list(APPEND archives $<TARGET_FILE:${library}>)
      get_target_property(needed ${library} INTERFACE_LINK_LIBRARIES)
      if(needed)
        list(APPEND mlir_libraries ${needed})
      endif()
    endif()
  endif()
endwhile()
add_library(BerthMlirStatic INTERFACE)
if($<TARGET_FILE:MLIRIR> IN_LIST archives)
  target_link_libraries(BerthMlirStatic INTERFACE "$<LINK_GROUP:RESCAN,${archives}>")
elseif(SKBUILD)
  message(FATAL_ERROR "A wheel needs MLIR's static libraries, which ${MLIR_DIR} lacks")
else()
  target_link_libraries(BerthMlirStatic INTERFACE BerthMlirShared)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
endif()

# What a target links to use MLIR. A program with BERTH_STATIC_MLIR runs where there is none.
add_library(BerthMlir INTERFACE)
target_link_libraries(BerthMlir INTERFACE
  $<IF:$<BOOL:$<TARGET_PROPERTY:BERTH_STATIC_MLIR>>,BerthMlirStatic,BerthMlirShared>)
if(NOT LLVM_ENABLE_RTTI)
  set(BERTH_MLIR_FLAGS -fno-rtti)
endif()

# Every source that uses MLIR may count on these.
set(BERTH_MLIR_HEADERS
  llvm/ADT/MapVector.h llvm/ADT/SetVector.h llvm/ADT/StringExtras.h llvm/ADT/TypeSwitch.h
  llvm/Support/FormatVariadic.h llvm/Support/JSON.h mlir/Bytecode/BytecodeOpInterface.h
  mlir/Dialect/Func/IR/FuncOps.h mlir/IR/Builders.h mlir/IR/BuiltinOps.h
  mlir/IR/DialectImplementation.h mlir/IR/IRMapping.h mlir/IR/Matchers.h mlir/IR/PatternMatch.h
  mlir/Interfaces/InferTypeOpInterface.h mlir/Interfaces/SideEffectInterfaces.h mlir/Pass/Pass.h
  mlir/Pass/PassManager.h mlir/Transforms/GreedyPatternRewriteDriver.h)

# Clang precompiles them. CMake's own header records the path of the build tree, which would keep
# ccache from sharing anything between checkouts; this one is made from installed headers alone.
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  set(BERTH_PCH ${PROJECT_BINARY_DIR}/Mlir.pch)
  list(TRANSFORM BERTH_MLIR_HEADERS PREPEND --include= OUTPUT_VARIABLE headers)
  set(includes ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
  list(TRANSFORM includes PREPEND -isystem)
  string(TOUPPER "${CMAKE_BUILD_TYPE}" config)
  separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${config}}")
  add_custom_command(OUTPUT ${BERTH_PCH}
    COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 ${flags} ${BERTH_MLIR_FLAGS} ${includes} ${headers}
      -fpch-instantiate-templates -Xclang -fno-pch-timestamp -MD -MF ${BERTH_PCH}.d
      -c -x c++-header /dev/null -o ${BERTH_PCH}
    DEPFILE ${BERTH_PCH}.d
    WORKING_DIRECTORY /
    COMMENT "Precompiling MLIR's headers")
  add_custom_target(BerthPch DEPENDS ${BERTH_PCH})
endif()

#---------------------------------------------------------------------------------------------------
# Targets
#---------------------------------------------------------------------------------------------------

# Everything that sources include and the build generates: all that clang-tidy needs built.
add_custom_target(BerthHeaders)
if(BERTH_PCH)
  add_dependencies(BerthHeaders BerthPch)
endif()

# Gives TARGET its sources and libraries. The arguments are
#
#   [PLAIN] sources... [LINK libraries...] [DEPENDS targets...]
#
# A PLAIN target does not use MLIR. DEPENDS names targets that generate headers.
function(berth_configure_target target)
  cmake_parse_arguments(ARG "PLAIN" "" "LINK;DEPENDS" ${ARGN})
  target_sources(${target} PRIVATE ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${target} PUBLIC ${ARG_LINK})
  if(ARG_DEPENDS)
    add_dependencies(${target} ${ARG_DEPENDS})
    add_dependencies(BerthHeaders ${ARG_DEPENDS})
  endif()
  if(ARG_PLAIN)
    return()
  endif()
  target_link_libraries(${target} PUBLIC BerthMlir)
  target_compile_options(${target} PRIVATE ${BERTH_MLIR_FLAGS})
  if(BERTH_PCH)
    add_dependencies(${target} BerthPch)
    target_compile_options(${target} PRIVATE
      "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-include-pch ${BERTH_PCH}>")
  else()
    list(TRANSFORM BERTH_MLIR_HEADERS REPLACE ".+" "<\\0>" OUTPUT_VARIABLE headers)
    target_precompile_headers(${target} PRIVATE ${headers})
  endif()
  if(LLVM_VERSION_MAJOR EQUAL 21)
    target_compile_options(${target} PRIVATE --include=${PROJECT_SOURCE_DIR}/dialects/Llvm21.h)
  endif()
endfunction()

function(berth_library name)
  add_library(${name} STATIC)
  berth_configure_target(${name} ${ARGN})
endfunction()

function(berth_executable name)
  add_executable(${name})
  berth_configure_target(${name} ${ARGN})
endfunction()

foreach(folder runtime dialects passes compiler tools)
  add_subdirectory(${folder})
endforeach()
if(BUILD_TESTING)
  add_subdirectory(test)
endif()
