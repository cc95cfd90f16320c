if(TARGET statedict::torch)
  statedict_add_test(torch device_test.cpp module_test.cpp training_test.cpp main.cpp)
  statedict_link_torch(test_torch)
endif()
