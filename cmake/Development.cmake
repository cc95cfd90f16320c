# What only statedict's own developers build: examples, benchmarks and tests. A part whose library
# is missing is left out, with a message.

enable_language(C)
enable_testing()
find_package(Eigen3 QUIET NO_MODULE)
if(STATEDICT_GOOGLETEST_SOURCE)
  # No package has it for another system.
  set(INSTALL_GTEST OFF)
  add_subdirectory("${STATEDICT_GOOGLETEST_SOURCE}" googletest EXCLUDE_FROM_ALL SYSTEM)
  foreach(target IN ITEMS gtest gtest_main gmock)
    target_compile_options(${target} PRIVATE -O0 -w)
  endforeach()
else()
  find_package(GTest QUIET)
endif()

if(Eigen3_FOUND)
  statedict_add_subdirectories(examples)
else()
  message(NOTICE "statedict: the examples are left out; they need Eigen")
endif()

# Their floors use Linux's calls, and the system's libdeflate.
if(LINUX AND NOT STATEDICT_BUNDLE_DEPENDENCIES)
  add_subdirectory(benchmarks)
  if(TARGET statedict_python)
    add_dependencies(benchmarks statedict_python)
  endif()
endif()

if(Eigen3_FOUND AND TARGET GTest::gmock)
  add_subdirectory(tests)
else()
  message(NOTICE "statedict: the tests are left out; they need Eigen and GoogleMock")
endif()
