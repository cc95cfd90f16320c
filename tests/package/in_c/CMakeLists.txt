# A user's project in C alone, which embeds a checkpoint and opens it through the C API.
cmake_minimum_required(VERSION 3.25)
project(in_c LANGUAGES C)

find_package(statedict 0.2 REQUIRED)
add_executable(in_c main.c)
target_link_libraries(in_c PRIVATE statedict::statedict)
statedict_embed(in_c FILE "${CHECKPOINT}" NAME model WHOLE)
statedict_embed(in_c FILE "${CHECKPOINT}" NAME head OPTIONS --include "^fc2\\.")
