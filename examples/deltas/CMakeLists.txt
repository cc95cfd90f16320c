add_executable(deltas main.cpp)
statedict_configure_target(deltas)
add_custom_target(demo_deltas COMMAND deltas "${CMAKE_CURRENT_BINARY_DIR}/channel" USES_TERMINAL
                  COMMENT "Running the demo")
target_link_libraries(deltas PRIVATE statedict::statedict)
add_test(NAME deltas COMMAND deltas "${CMAKE_CURRENT_BINARY_DIR}/channel")
