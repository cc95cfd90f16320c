if(TARGET statedict::torch)
  statedict_add_benchmark(libtorch libtorch.cpp)
  statedict_link_torch(bench_libtorch)
endif()
