# Each fixtures/NAME.py writes files with the reference libraries into the folder that it is given.
# Builds that lie side by side share them, and each has a link of its own.
set(STATEDICT_FIXTURES "${PROJECT_BINARY_DIR}/fixtures")
add_custom_target(fixtures)
if(STATEDICT_PYTHON)
  if(STATEDICT_SHARED_FIXTURES AND NOT IS_SYMLINK "${STATEDICT_FIXTURES}")
    file(REMOVE_RECURSE "${STATEDICT_FIXTURES}")
    file(CREATE_LINK "${STATEDICT_SHARED_FIXTURES}" "${STATEDICT_FIXTURES}" SYMBOLIC)
  endif()
  file(MAKE_DIRECTORY ${STATEDICT_SHARED_FIXTURES} "${STATEDICT_FIXTURES}")
  file(GLOB scripts CONFIGURE_DEPENDS fixtures/*.py)
  foreach(script IN LISTS scripts)
    cmake_path(GET script STEM name)
    set(folder "${STATEDICT_FIXTURES}/${name}")
    add_custom_command(
      OUTPUT "${folder}.done"
      COMMAND "${CMAKE_COMMAND}" "-DPYTHON=${STATEDICT_PYTHON}" "-DSCRIPT=${script}"
              "-DFOLDER=${folder}" -P "${PROJECT_SOURCE_DIR}/cmake/MakeFixtures.cmake"
      DEPENDS "${script}")
    target_sources(fixtures PRIVATE "${folder}.done")
  endforeach()
  set(fixtures_definition "STATEDICT_FIXTURES=\"${STATEDICT_FIXTURES}\"")
else()
  message(NOTICE "statedict: no Python with PyTorch was found, so the tests that read its files "
                 "(tests/fixtures) are skipped; ./dev setup installs one")
endif()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
list(FILTER support_sources EXCLUDE REGEX /skips.cpp$)
add_library(statedict_test_support STATIC ${support_sources})
statedict_configure_target(statedict_test_support)
statedict_compile_as_one(statedict_test_support)
target_compile_definitions(statedict_test_support PRIVATE ${fixtures_definition})
add_dependencies(statedict_test_support fixtures)
target_include_directories(statedict_test_support PUBLIC .)
# Optimizing the tests themselves would triple their compile time and gain nothing.
target_compile_options(statedict_test_support PUBLIC -O0)
if(STATEDICT_SANITIZE MATCHES undefined)
  # These checks guard every pointer in GoogleTest's templates. The library keeps them.
  target_compile_options(statedict_test_support PUBLIC -fno-sanitize=null,pointer-overflow,vptr)
endif()
target_link_libraries(
  statedict_test_support PUBLIC statedict_internal Eigen3::Eigen GTest::gmock GTest::gtest_main)

# Nothing refers to this object, so a linker would leave it out of an archive. Without PyTorch,
# skips are expected.
if(STATEDICT_PYTHON)
  add_library(statedict_test_skips OBJECT support/skips.cpp)
  statedict_configure_target(statedict_test_skips)
  target_compile_options(statedict_test_skips PRIVATE -O0)
  target_compile_definitions(
    statedict_test_skips PRIVATE "STATEDICT_ALLOWED_SKIPS=\"${CMAKE_CURRENT_SOURCE_DIR}/allowed_skips.txt\"")
  target_link_libraries(statedict_test_skips PRIVATE GTest::gtest)
  target_sources(statedict_test_support INTERFACE $<TARGET_OBJECTS:statedict_test_skips>)
  add_dependencies(statedict_test_support statedict_test_skips)
endif()

# The programs that also run under the sanitizers.
add_custom_target(core_tests)

# statedict_add_test(NAME [CORE] SOURCES... [LIBRARIES target...]) makes the GoogleTest program
# test_NAME and the CTest test NAME. CORE adds it to the sanitizer runs.
function(statedict_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "CORE" "" "LIBRARIES")
  add_executable(test_${name} ${arg_UNPARSED_ARGUMENTS})
  statedict_configure_target(test_${name})
  statedict_compile_as_one(test_${name})
  target_link_libraries(test_${name} PRIVATE statedict_test_support ${arg_LIBRARIES})
  add_test(NAME ${name} COMMAND test_${name})
  if(arg_CORE)
    set_tests_properties(${name} PROPERTIES LABELS core)
    add_dependencies(core_tests test_${name})
  endif()
endfunction()

# A folder's *_test.cpp files make one program, such as test_core, unless it has a CMakeLists.txt.
file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */*_test.cpp)
foreach(source IN LISTS test_sources)
  cmake_path(GET source PARENT_PATH folder)
  if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt")
    continue()
  elseif(NOT TARGET test_${folder})
    statedict_add_test(${folder} CORE)
  endif()
  target_sources(test_${folder} PRIVATE ${source})
endforeach()
statedict_add_subdirectories(.)
