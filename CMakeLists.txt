cmake_minimum_required(VERSION 3.25)
project(
  statedict
  VERSION 0.1.0
  DESCRIPTION "Moves PyTorch weights and training state in and out of C++ programs"
  LANGUAGES CXX)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(Options)
include(Dependencies)

add_subdirectory(src)

if(PROJECT_IS_TOP_LEVEL)
  include(CTest)
  if(BUILD_TESTING)
    add_subdirectory(tests)
  endif()
endif()
