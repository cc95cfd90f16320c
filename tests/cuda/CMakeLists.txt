if(NOT TARGET statedict::cuda)
  return()
endif()
statedict_add_test(cuda cuda_test.cpp LIBRARIES statedict::cuda)
set_tests_properties(cuda PROPERTIES SKIP_REGULAR_EXPRESSION "there is no GPU")
# It runs everywhere, so it must not hide in a test that is reported as skipped.
add_test(NAME cuda_errors COMMAND test_cuda --gtest_filter=CudaErrors.*)
