add_executable(adam main.cpp)
statedict_configure_target(adam)
target_link_libraries(adam PRIVATE statedict::statedict)

set(arguments "${CMAKE_CURRENT_SOURCE_DIR}/data" "${CMAKE_CURRENT_BINARY_DIR}/run.pt")
add_custom_target(demo_adam COMMAND adam ${arguments} USES_TERMINAL COMMENT "Running the demo")
add_test(NAME adam_demo COMMAND adam ${arguments})
