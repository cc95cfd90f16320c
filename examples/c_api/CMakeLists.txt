add_executable(c_api main.c)
statedict_configure_c_target(c_api)
target_link_libraries(c_api PRIVATE statedict::statedict)

set(run c_api "${CMAKE_CURRENT_SOURCE_DIR}/../convnet/data/convnet.pt" head.safetensors)
add_custom_target(demo_c_api COMMAND ${run} USES_TERMINAL COMMENT "Running the demo")
add_test(NAME c_api_demo COMMAND ${run})
