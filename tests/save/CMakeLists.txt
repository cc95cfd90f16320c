statedict_add_test(save CORE beside_others_test.cpp run_folder_test.cpp save_test.cpp stored_test.cpp)
# It replaces the C library's functions, which needs dynamic linking, and forks.
if(LINUX AND NOT CMAKE_CROSSCOMPILING)
  target_sources(test_save PRIVATE faults_test.cpp)
endif()
target_compile_definitions(test_save PRIVATE "STATEDICT_STORED=\"${PROJECT_SOURCE_DIR}/tests/stored\"")
