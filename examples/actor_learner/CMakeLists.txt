add_subdirectory(python)

if(NOT TARGET statedict::torch)
  return()
endif()

add_executable(actor_learner learner.cpp main.cpp)
statedict_configure_target(actor_learner)
statedict_link_torch(actor_learner)

add_custom_target(demo_actor_learner COMMAND actor_learner USES_TERMINAL COMMENT "Running the demo")
add_test(NAME actor_learner_demo COMMAND actor_learner)
