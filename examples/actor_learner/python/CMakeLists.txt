add_executable(actor actor.cpp)
statedict_configure_target(actor)
target_link_libraries(actor PRIVATE statedict::statedict)

if(TARGET statedict_python)
  add_custom_target(
    demo_python_learner
    COMMAND "${CMAKE_COMMAND}" -E env "PYTHONPATH=${PROJECT_BINARY_DIR}/python" "${STATEDICT_PYTHON}"
            "${CMAKE_CURRENT_SOURCE_DIR}/learner.py" $<TARGET_FILE:actor>
    DEPENDS actor statedict_python
    USES_TERMINAL
    COMMENT "Running the demo")
endif()
