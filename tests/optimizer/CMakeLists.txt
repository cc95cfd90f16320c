statedict_add_test(optimizer CORE optimizer_state_test.cpp)

# For tests/reference/test_training.py.
add_executable(optimizer_relay relay.cpp)
statedict_configure_target(optimizer_relay)
target_link_libraries(optimizer_relay PRIVATE statedict::statedict)
target_compile_options(optimizer_relay PRIVATE -O0)
