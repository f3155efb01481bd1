# A C program with a model compiled into it. With `berth` on PATH:
#
#   cmake -S docs/examples/embed -B build/embed && cmake --build build/embed --parallel
#   build/embed/train

cmake_minimum_required(VERSION 3.20)
project(Embed C)

set(BERTH_FLAGS "" CACHE STRING "More options for berth compile, such as --target=cuda")

find_package(Berth REQUIRED)
berth_add_model(transformer ../transformer.mlir ${BERTH_FLAGS})

add_executable(train train.c)
target_compile_features(train PRIVATE c_std_11)
target_link_libraries(train PRIVATE transformer)
