# The model, for this program and for other examples and tests.
add_library(convnet_model INTERFACE)
target_include_directories(convnet_model INTERFACE .)
target_link_libraries(convnet_model INTERFACE statedict::statedict Eigen3::Eigen)

add_executable(convnet main.cpp)
statedict_configure_target(convnet)
target_link_libraries(convnet PRIVATE convnet_model)

# `./dev demo NAME` builds the target demo_NAME.
set(data "${CMAKE_CURRENT_SOURCE_DIR}/data")
add_custom_target(demo_convnet COMMAND convnet "${data}" USES_TERMINAL COMMENT "Running the demo")
add_test(NAME convnet_demo COMMAND convnet "${data}")
