find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h)
if(NOT DLPACK_INCLUDE_DIR)
  message(NOTICE "statedict: the DLPack tests are left out; they need dlpack.h")
  return()
endif()
statedict_add_test(dlpack CORE dlpack_test.cpp)
target_include_directories(test_dlpack SYSTEM PRIVATE "${DLPACK_INCLUDE_DIR}")

# For tests/reference/test_dlpack.py. It takes LibTorch's dlpack.h, which has the versioned struct.
if(TARGET torch)
  add_library(dlpack_probe MODULE probe.cpp)
  statedict_configure_target(dlpack_probe)
  target_include_directories(dlpack_probe SYSTEM
                             PRIVATE $<TARGET_PROPERTY:torch,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(dlpack_probe PRIVATE statedict::statedict)
endif()
