# Fine-tunes the model that export.py has written. docs/guide/embedding.md goes through it.

cmake_minimum_required(VERSION 3.20)
project(Lora C)

set(PROGRAM "" CACHE PATH "The folder that export.py has written")

find_package(Berth REQUIRED)
find_package(Threads REQUIRED)
berth_add_model(smollm ${PROGRAM}/model.mlir --budget 540MiB)

add_executable(lora lora.c)
target_link_libraries(lora PRIVATE smollm Threads::Threads)
