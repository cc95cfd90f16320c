# A user's project. It sets no flags, not even the C++ standard.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(STATEDICT_URL)
  include(FetchContent)
  FetchContent_Declare(statedict GIT_REPOSITORY "${STATEDICT_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(statedict)
else()
  find_package(statedict 0.1 REQUIRED OPTIONAL_COMPONENTS no_such_component)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE statedict::statedict)
