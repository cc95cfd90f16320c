if(NOT TARGET statedict::cuda)
  return()
endif()
# Compiled once, for the real runtime and for the stand-in.
add_library(cuda_tests OBJECT cuda_test.cpp)
statedict_configure_target(cuda_tests)
target_link_libraries(cuda_tests PRIVATE statedict_test_support statedict::cuda)

statedict_add_test(cuda LIBRARIES cuda_tests statedict::cuda)
set_tests_properties(cuda PROPERTIES SKIP_REGULAR_EXPRESSION "there is no GPU")
# It runs everywhere, so it must not hide in a test that is reported as skipped.
add_test(NAME cuda_errors COMMAND test_cuda --gtest_filter=CudaErrors.*)

# The program's own definitions of the runtime's functions take the place of the library's.
statedict_add_test(cuda_stand_in stand_in.cpp LIBRARIES cuda_tests statedict::cuda)
