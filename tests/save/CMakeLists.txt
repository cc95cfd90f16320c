statedict_add_test(save CORE faults_test.cpp save_test.cpp stored_test.cpp)
set_source_files_properties(
  save_test.cpp stored_test.cpp
  PROPERTIES COMPILE_DEFINITIONS "STATEDICT_STORED=\"${PROJECT_SOURCE_DIR}/tests/stored\"")
