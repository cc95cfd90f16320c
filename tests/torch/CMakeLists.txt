if(TARGET statedict::torch)
  statedict_add_test(torch device_test.cpp module_test.cpp training_test.cpp main.cpp)
  statedict_link_torch(test_torch)
  # LibTorch's headers cost more than all these files together.
  set_target_properties(test_torch PROPERTIES UNITY_BUILD ON)
endif()
