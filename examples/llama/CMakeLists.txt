add_executable(llama main.cpp)
statedict_configure_target(llama)
target_link_libraries(llama PRIVATE statedict::statedict Eigen3::Eigen)

# It downloads the model, so it is no test. tests/reference/test_decoder.py runs it on a tiny one.
add_custom_target(
  demo_llama
  COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/run.sh" "$<TARGET_FILE:llama>"
          "${CMAKE_CURRENT_BINARY_DIR}/data"
  USES_TERMINAL
  COMMENT "Running the demo")
add_dependencies(demo_llama llama)
