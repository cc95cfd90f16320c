# It downloads a model, so it is no test. tests/reference/test_families.py has its commands.
if(TARGET statedict_cli)
  add_custom_target(
    demo_gguf
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/run.sh" "$<TARGET_FILE:statedict_cli>"
            "${CMAKE_CURRENT_BINARY_DIR}/data"
    USES_TERMINAL
    COMMENT "Running the demo")
  add_dependencies(demo_gguf statedict_cli)
endif()
