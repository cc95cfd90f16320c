set(MPI_CXX_SKIP_MPICXX ON) # MPI's own C++ classes, which its standard has dropped.
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_FOUND)
  message(NOTICE "statedict: statedict::mpi is left out; it needs MPI")
  return()
endif()

add_library(statedict_mpi group.cpp)
statedict_configure_target(statedict_mpi)
target_link_libraries(statedict_mpi PUBLIC statedict::statedict MPI::MPI_CXX)
statedict_add_component(mpi MPI COMPONENTS CXX)
