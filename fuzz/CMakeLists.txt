# The libFuzzer programs, which fuzz/run builds. tests/fuzz replays their inputs in ordinary builds.

# Instrumented code is slow to compile, so only what opens and reads a file is.
get_target_property(sources statedict_objects SOURCES)
list(FILTER sources INCLUDE REGEX "/src/(core|formats|io|pickle|transfer)/")
list(FILTER sources EXCLUDE REGEX "/([a-z_]*write[a-z_]*|pickler|sink|atomic_file|print)\\.cpp$")
add_library(statedict_fuzzed STATIC ${sources} targets.cpp)
statedict_configure_target(statedict_fuzzed)
target_include_directories(statedict_fuzzed PUBLIC ../include ../src)
target_link_libraries(statedict_fuzzed PUBLIC ${STATEDICT_DEPENDENCIES})
target_precompile_headers(
  statedict_fuzzed PRIVATE <algorithm> <deque> <filesystem> <functional> <memory> <mutex> <variant>
  <fmt/core.h>)

add_custom_target(fuzzers)
foreach(target pickle archive folder)
  add_executable(fuzz_${target} main.cpp)
  statedict_configure_target(fuzz_${target})
  target_compile_definitions(fuzz_${target} PRIVATE STATEDICT_FUZZ_TARGET=${target})
  target_link_libraries(fuzz_${target} PRIVATE statedict_fuzzed)
  target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${target})
endforeach()
