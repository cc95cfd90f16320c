set(fuzz "${PROJECT_SOURCE_DIR}/fuzz")
# libFuzzer's entry point is here only to be compiled and linted.
statedict_add_test(fuzz CORE replay_test.cpp "${fuzz}/targets.cpp" "${fuzz}/main.cpp")
set_source_files_properties("${fuzz}/main.cpp" PROPERTIES COMPILE_DEFINITIONS
                                                          STATEDICT_FUZZ_TARGET=pickle)
target_include_directories(test_fuzz PRIVATE "${fuzz}")
target_compile_definitions(test_fuzz PRIVATE "STATEDICT_FINDINGS=\"${fuzz}/findings\"")
