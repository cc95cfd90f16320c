add_executable(minilm main.cpp)
statedict_configure_target(minilm)
target_link_libraries(minilm PRIVATE statedict::statedict Eigen3::Eigen)

# It downloads the model, so it is no test.
add_custom_target(
  demo_minilm
  COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/run.sh" "$<TARGET_FILE:minilm>"
          "${CMAKE_CURRENT_BINARY_DIR}/data"
  USES_TERMINAL
  COMMENT "Running the demo")
add_dependencies(demo_minilm minilm)
