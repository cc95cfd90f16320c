set(fuzz "${PROJECT_SOURCE_DIR}/fuzz")
statedict_add_test(fuzz CORE replay_test.cpp "${fuzz}/targets.cpp")
target_include_directories(test_fuzz PRIVATE "${fuzz}")
target_compile_definitions(test_fuzz PRIVATE "STATEDICT_FINDINGS=\"${fuzz}/findings\"")
