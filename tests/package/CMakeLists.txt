# Never built here. It gives clang-tidy and editors the consumer's compile command.
add_library(package_consumer OBJECT EXCLUDE_FROM_ALL consumer/main.cpp)
statedict_configure_target(package_consumer)
target_link_libraries(package_consumer PRIVATE statedict::statedict)

# The same for the project in C. `./dev lint` builds it, since its headers are generated.
if(TARGET statedict_cli AND NOT CMAKE_CROSSCOMPILING)
  add_library(package_in_c OBJECT EXCLUDE_FROM_ALL in_c/main.c)
  statedict_configure_c_target(package_in_c)
  target_link_libraries(package_in_c PRIVATE statedict::statedict)
  set(checkpoint "${PROJECT_SOURCE_DIR}/examples/convnet/data/convnet.pt")
  statedict_embed(package_in_c FILE "${checkpoint}" NAME model WHOLE)
  statedict_embed(package_in_c FILE "${checkpoint}" NAME head OPTIONS --include "^fc2\\.")
endif()
