# The libFuzzer programs, which fuzz/run builds. tests/fuzz replays their inputs in ordinary builds.
add_library(statedict_fuzzed STATIC targets.cpp)
statedict_configure_target(statedict_fuzzed)
target_link_libraries(statedict_fuzzed PUBLIC statedict_internal)

add_custom_target(fuzzers)
foreach(target pickle archive folder gguf onnx quantized delta)
  add_executable(fuzz_${target} main.cpp)
  statedict_configure_target(fuzz_${target})
  target_compile_definitions(fuzz_${target} PRIVATE STATEDICT_FUZZ_TARGET=${target})
  target_link_libraries(fuzz_${target} PRIVATE statedict_fuzzed)
  target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${target})
endforeach()
