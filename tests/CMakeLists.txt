find_package(GTest REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_library(RAPIDCHECK_LIBRARY rapidcheck REQUIRED)
find_program(STATEDICT_PYTHON python HINTS "${PROJECT_SOURCE_DIR}/.deps/python/bin" REQUIRED
             DOC "A Python with PyTorch, the reference for the tests; ./dev setup makes one")

# Each fixtures/NAME.py writes files with the reference libraries into the folder that it is given.
set(fixtures "${PROJECT_BINARY_DIR}/fixtures")
add_custom_target(fixtures ALL)
file(GLOB scripts CONFIGURE_DEPENDS fixtures/*.py)
foreach(script IN LISTS scripts)
  cmake_path(GET script STEM name)
  add_custom_command(
    OUTPUT "${fixtures}/${name}.done"
    COMMAND "${CMAKE_COMMAND}" -E rm -rf "${fixtures}/${name}"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${fixtures}/${name}"
    COMMAND "${STATEDICT_PYTHON}" -P "${script}" "${fixtures}/${name}"
    COMMAND "${CMAKE_COMMAND}" -E touch "${fixtures}/${name}.done"
    DEPENDS "${script}")
  target_sources(fixtures PRIVATE "${fixtures}/${name}.done")
endforeach()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(statedict_test_support STATIC ${support_sources})
statedict_configure_target(statedict_test_support)
add_dependencies(statedict_test_support fixtures)
target_include_directories(statedict_test_support PUBLIC .)
set_source_files_properties(
  support/files.cpp PROPERTIES COMPILE_DEFINITIONS "STATEDICT_FIXTURES=\"${fixtures}\"")
# Optimizing the tests themselves would triple their compile time and gain nothing.
target_compile_options(statedict_test_support PUBLIC -O0)
target_link_libraries(
  statedict_test_support PUBLIC statedict_internal Eigen3::Eigen GTest::gmock GTest::gtest_main
                                ${RAPIDCHECK_LIBRARY})

# Each folder's *_test.cpp files make one program, such as test_core.
file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */*_test.cpp)
foreach(source IN LISTS test_sources)
  cmake_path(GET source PARENT_PATH folder)
  if(NOT TARGET test_${folder})
    add_executable(test_${folder})
    statedict_configure_target(test_${folder})
    target_link_libraries(test_${folder} PRIVATE statedict_test_support)
    add_test(NAME ${folder} COMMAND test_${folder})
    set_tests_properties(${folder} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1" LABELS core)
  endif()
  target_sources(test_${folder} PRIVATE ${source})
endforeach()
