# What only statedict's own developers build: examples, benchmarks and tests. A part whose library
# is missing is left out, with a message.

enable_testing()
find_package(Eigen3 QUIET NO_MODULE)
find_package(GTest QUIET)
find_library(RAPIDCHECK_LIBRARY rapidcheck)

if(Eigen3_FOUND)
  statedict_add_subdirectories(examples)
else()
  message(NOTICE "statedict: the examples are left out; they need Eigen")
endif()

add_subdirectory(benchmarks)
if(TARGET statedict_python)
  add_dependencies(benchmarks statedict_python)
endif()

if(Eigen3_FOUND AND TARGET GTest::gmock AND RAPIDCHECK_LIBRARY)
  add_subdirectory(tests)
else()
  message(NOTICE "statedict: the tests are left out; they need Eigen, GoogleMock and RapidCheck")
endif()
