add_executable(test_c api_test.c)
statedict_configure_c_target(test_c)
target_link_libraries(test_c PRIVATE statedict::statedict)
add_test(NAME c COMMAND test_c "${PROJECT_SOURCE_DIR}/examples/convnet/data/convnet.pt")

add_executable(test_c_engine engine_test.c)
statedict_configure_c_target(test_c_engine)
target_link_libraries(test_c_engine PRIVATE statedict::statedict)
add_test(NAME c_engine COMMAND test_c_engine "${PROJECT_SOURCE_DIR}/tests/stored/v3")

# The ways in for programs that are compiled otherwise than the library.
add_executable(test_no_exceptions no_exceptions.cpp)
set_target_properties(test_no_exceptions PROPERTIES CXX_STANDARD 17)
target_compile_options(test_no_exceptions PRIVATE -fno-exceptions -fno-rtti -Wall -Wextra -Wpedantic)
target_include_directories(test_no_exceptions PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(test_no_exceptions PRIVATE "$<LINK_ONLY:statedict::statedict>")
add_test(NAME no_exceptions COMMAND test_no_exceptions)

add_executable(test_no_rtti no_rtti.cpp)
statedict_configure_target(test_no_rtti)
target_compile_options(test_no_rtti PRIVATE -fno-rtti -O0)
target_link_libraries(test_no_rtti PRIVATE statedict::statedict)
add_test(NAME no_rtti COMMAND test_no_rtti)

add_dependencies(core_tests test_c test_c_engine test_no_exceptions)
set_tests_properties(c c_engine no_exceptions PROPERTIES LABELS core)
# UndefinedBehaviorSanitizer needs the RTTI of the objects that it checks.
if(NOT STATEDICT_SANITIZE)
  add_dependencies(core_tests test_no_rtti)
  set_tests_properties(no_rtti PROPERTIES LABELS core)
endif()
