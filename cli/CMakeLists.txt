if(STATEDICT_BUNDLE_DEPENDENCIES)
  set(cli11 statedict_cli11)
else()
  find_package(CLI11 REQUIRED)
  set(cli11 CLI11::CLI11)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(statedict_cli ${sources})
statedict_configure_target(statedict_cli)
statedict_compile_together(statedict_cli commands ${sources})
target_link_libraries(statedict_cli PRIVATE statedict_internal ${cli11})
if(NOT MSVC)
  target_link_options(statedict_cli PRIVATE "LINKER:${STATEDICT_DROP_UNUSED}")
endif()
set_target_properties(
  statedict_cli PROPERTIES OUTPUT_NAME statedict RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
# CLI11 runs once, for microseconds, and optimizing it would triple this file's compile time.
set_source_files_properties(
  main.cpp PROPERTIES COMPILE_DEFINITIONS "STATEDICT_VERSION=\"${PROJECT_VERSION}\""
                      COMPILE_OPTIONS "$<IF:$<BOOL:${MSVC}>,/Od,-O0>")
