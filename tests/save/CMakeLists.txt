statedict_add_test(save CORE beside_others_test.cpp faults_test.cpp save_test.cpp stored_test.cpp)
target_compile_definitions(test_save PRIVATE "STATEDICT_STORED=\"${PROJECT_SOURCE_DIR}/tests/stored\"")
