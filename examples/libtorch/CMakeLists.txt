if(NOT TARGET statedict::torch)
  return()
endif()

add_executable(libtorch_convnet main.cpp)
statedict_configure_target(libtorch_convnet)
statedict_link_torch(libtorch_convnet)

set(arguments "${PROJECT_SOURCE_DIR}/examples/convnet/data" "${CMAKE_CURRENT_BINARY_DIR}/run.pt")
add_custom_target(demo_libtorch COMMAND libtorch_convnet ${arguments} USES_TERMINAL
                  COMMENT "Running the demo")
add_test(NAME libtorch_demo COMMAND libtorch_convnet ${arguments})
