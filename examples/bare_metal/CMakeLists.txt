if(NOT TARGET statedict_cli OR CMAKE_CROSSCOMPILING)
  return()
endif()

add_executable(bare_metal main.c)
statedict_configure_c_target(bare_metal)
target_link_libraries(bare_metal PRIVATE m)
# The second block's convolution takes in its own norm, and then the one that follows.
statedict_embed(
  bare_metal FILE ../convnet/data/convnet.pt NAME weights
  OPTIONS --fold-batch-norm "conv$" norm --fold-batch-norm "conv_blocks.1.conv$" norm1
          --quantize "weight$" int8)
statedict_embed(bare_metal FILE ../convnet/data/reference.pt NAME reference)

add_custom_target(demo_bare_metal COMMAND bare_metal USES_TERMINAL COMMENT "Running the demo")
add_test(NAME bare_metal_demo COMMAND bare_metal)
