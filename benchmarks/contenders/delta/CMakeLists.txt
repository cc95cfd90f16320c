if(TARGET statedict::remote)
  statedict_add_benchmark(delta delta.cpp LIBRARIES statedict::remote)
endif()
