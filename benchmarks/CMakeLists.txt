add_library(statedict_bench_support STATIC support/contender.cpp)
statedict_configure_target(statedict_bench_support)
target_include_directories(statedict_bench_support PUBLIC .)
target_link_libraries(statedict_bench_support PUBLIC statedict::statedict fmt::fmt
                                                     PkgConfig::statedict_libdeflate)

# All that `./dev bench` needs.
add_custom_target(benchmarks)
if(TARGET statedict_cli)
  add_dependencies(benchmarks statedict_cli)
endif()

# statedict_add_benchmark(NAME SOURCES... [LIBRARIES target...]) makes the program bench_NAME, which
# a row calls as `cpp("NAME", ...)`.
function(statedict_add_benchmark name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LIBRARIES")
  add_executable(bench_${name} ${arg_UNPARSED_ARGUMENTS})
  statedict_configure_target(bench_${name})
  target_link_libraries(bench_${name} PRIVATE statedict_bench_support Threads::Threads
                                              ${arg_LIBRARIES})
  set_target_properties(bench_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                 "${PROJECT_BINARY_DIR}/benchmarks")
  add_dependencies(benchmarks bench_${name})
endfunction()

# Each contenders/NAME.cpp is one program. One that needs more libraries has a folder of its own.
file(GLOB sources CONFIGURE_DEPENDS contenders/*.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  statedict_add_benchmark(${name} "${source}")
endforeach()
statedict_add_subdirectories(contenders)

target_sources(bench_floor PRIVATE "${PROJECT_SOURCE_DIR}/src/base/crc32_wide.cpp")
target_include_directories(bench_floor PRIVATE "${PROJECT_SOURCE_DIR}/src")
