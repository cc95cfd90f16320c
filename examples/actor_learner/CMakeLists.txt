if(NOT TARGET statedict::torch)
  return()
endif()

# Only the learner is compiled against LibTorch.
add_library(actor_learner_torch STATIC learner.cpp)
statedict_configure_target(actor_learner_torch)
target_link_libraries(actor_learner_torch PUBLIC statedict::statedict PRIVATE statedict::torch)
# Its arithmetic is all LibTorch's, so optimizing it would only slow the build.
target_compile_options(actor_learner_torch PRIVATE -O0)

add_executable(actor_learner main.cpp)
statedict_configure_target(actor_learner)
target_link_libraries(actor_learner PRIVATE actor_learner_torch Threads::Threads)

add_custom_target(demo_actor_learner COMMAND actor_learner USES_TERMINAL COMMENT "Running the demo")
add_test(NAME actor_learner_demo COMMAND actor_learner)
