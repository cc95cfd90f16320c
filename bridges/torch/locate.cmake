# Defines LibTorch's target `torch` where there is a LibTorch: the one that the user names, or else
# the one inside STATEDICT_PYTHON's PyTorch.

if(TARGET torch)
  return()
endif()

# Importing PyTorch takes seconds, so the answer is kept.
if(STATEDICT_PYTHON AND NOT STATEDICT_TORCH_PYTHON STREQUAL STATEDICT_PYTHON)
  execute_process(
    COMMAND "${STATEDICT_PYTHON}" -c "import sys, torch; \
print(torch.utils.cmake_prefix_path, sys.prefix, bool(torch.version.cuda), sep=';', end='')"
    OUTPUT_VARIABLE answer ERROR_QUIET)
  set(STATEDICT_TORCH_FACTS "${answer}" CACHE INTERNAL "")
  set(STATEDICT_TORCH_PYTHON "${STATEDICT_PYTHON}" CACHE INTERNAL "")
endif()

if(STATEDICT_PYTHON AND STATEDICT_TORCH_FACTS)
  list(GET STATEDICT_TORCH_FACTS 0 packages)
  list(GET STATEDICT_TORCH_FACTS 1 environment)
  list(GET STATEDICT_TORCH_FACTS 2 uses_cuda)
  find_file(chosen TorchConfig.cmake HINTS ${Torch_DIR} ${Torch_ROOT} PATHS ${CMAKE_PREFIX_PATH}
            PATH_SUFFIXES Torch share/cmake/Torch NO_CACHE)
  if(uses_cuda AND NOT chosen)
    find_package(CUDAToolkit QUIET)
  endif()
  # PyPI's PyTorch is built for CUDA, and its CMake package stops the whole configuration where
  # there is no toolkit. Its CPU libraries need none.
  if(uses_cuda AND NOT chosen AND NOT CUDAToolkit_FOUND)
    cmake_path(SET root NORMALIZE "${packages}/../..")
    add_library(torch INTERFACE IMPORTED)
    target_include_directories(torch INTERFACE "${root}include"
                                               "${root}include/torch/csrc/api/include")
    target_link_libraries(torch INTERFACE "${root}lib/libtorch_cpu.so" "${root}lib/libc10.so")
    return()
  endif()
  # conda's LibTorch finds its own dependencies in the environment.
  list(APPEND CMAKE_PREFIX_PATH "${packages}" "${environment}")
endif()

# Torch warns if it lacks this static library, which only goes into a variable that we don't use.
set(kineto_LIBRARY unused)
find_package(Torch QUIET)

# Its targets name each other in generator expressions, which are evaluated where they are linked.
get_directory_property(imported IMPORTED_TARGETS)
list(FILTER imported INCLUDE REGEX "^(torch|c10)")
if(imported)
  set_target_properties(${imported} PROPERTIES IMPORTED_GLOBAL ON)
endif()
