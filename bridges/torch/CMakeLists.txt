include(locate.cmake)
if(NOT TARGET torch)
  message(NOTICE "statedict: statedict::torch is left out; name a LibTorch in Torch_ROOT")
  return()
endif()

add_library(statedict_torch tensors.cpp training.cpp)
statedict_configure_target(statedict_torch)
statedict_compile_as_one(statedict_torch)
target_link_libraries(statedict_torch PUBLIC statedict::statedict torch)
# conda's LibTorch needs, and at run time finds, a newer libstdc++ than the compiler links.
target_link_options(statedict_torch INTERFACE "LINKER:--allow-shlib-undefined")
statedict_add_component(torch Torch)

# Links one of our own examples, tests or benchmarks to the component.
function(statedict_link_torch target)
  target_link_libraries(${target} PRIVATE statedict::torch)
  # The work is done in compiled libraries, and LibTorch's headers are slow to optimize.
  target_compile_options(${target} PRIVATE -O0)
  # conda keeps its own zlib beside LibTorch. Either one will do, but CMake would warn of it.
  if(TARGET torch_cpu AND NOT BUILD_SHARED_LIBS)
    get_target_property(library torch_cpu LOCATION)
    file(REAL_PATH "${library}" library)
    cmake_path(GET library PARENT_PATH folder)
    set_target_properties(${target} PROPERTIES SKIP_BUILD_RPATH ON)
    target_link_options(${target} PRIVATE "LINKER:-rpath,${folder}")
  endif()
endfunction()
