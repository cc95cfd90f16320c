if(TARGET statedict::cuda)
  statedict_add_benchmark(cuda cuda.cpp LIBRARIES statedict::cuda)
endif()
