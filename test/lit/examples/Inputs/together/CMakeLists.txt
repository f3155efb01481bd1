# An application that keeps two generated folders beside its own source.

cmake_minimum_required(VERSION 3.16)
project(Together C CXX)
find_package(Threads REQUIRED)

add_subdirectory(transformer)
add_subdirectory(model)

add_executable(together together.c)
target_compile_options(together PRIVATE -std=c99 -pedantic-errors -Wall -Wextra -Werror)
target_link_libraries(together PRIVATE transformer model Threads::Threads)
