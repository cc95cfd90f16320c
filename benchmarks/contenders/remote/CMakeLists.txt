if(TARGET statedict::remote)
  statedict_add_benchmark(remote remote.cpp LIBRARIES statedict::remote)
endif()
