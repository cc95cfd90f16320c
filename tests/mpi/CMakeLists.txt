if(NOT TARGET statedict::mpi OR NOT MPIEXEC_EXECUTABLE)
  return()
endif()
add_executable(test_mpi mpi_test.cpp)
statedict_configure_target(test_mpi)
target_link_libraries(test_mpi PRIVATE statedict_test_support statedict::mpi)

add_executable(mpi_relay relay.cpp)
statedict_configure_target(mpi_relay)
target_link_libraries(mpi_relay PRIVATE statedict::mpi)
target_compile_options(mpi_relay PRIVATE -O0)

# Open MPI: TCP on loopback alone, in a container as root, with more ranks than CPUs.
set(environment
    OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo
    OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_plm=isolated OMPI_MCA_mpi_yield_when_idle=1
    OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1)
foreach(ranks 2 4)
  add_test(NAME mpi_${ranks} COMMAND "${MPIEXEC_EXECUTABLE}" ${MPIEXEC_NUMPROC_FLAG} ${ranks}
                                     $<TARGET_FILE:test_mpi> --gtest_brief=1)
  set_tests_properties(mpi_${ranks} PROPERTIES ENVIRONMENT "${environment}" TIMEOUT 180)
endforeach()
