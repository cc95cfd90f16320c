# The Python package. scikit-build-core makes a wheel of it; in a developer's build it is laid out
# in this folder of the build, where pytest finds it.

if(NOT SKBUILD)
  set(Python_EXECUTABLE "${STATEDICT_PYTHON}")
endif()
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(Python_FOUND)
  execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET NO_CMAKE_FIND_ROOT_PATH)
endif()
if(NOT nanobind_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "The Python package needs nanobind and Python's headers (python3-dev)")
  endif()
  message(NOTICE "statedict: the Python package is left out; it needs nanobind and Python's headers")
  return()
endif()

# statedict/_keywords.py lists each option once, for type checkers and for the binding: its class
# `Name` becomes the macro STATEDICT_Name, which binds the C++ member of each of its keys.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS statedict/_keywords.py)
file(STRINGS statedict/_keywords.py lines REGEX "^(class [A-Za-z]+\\(|    [a-z0-9_]+: )")
set(macros "")
foreach(line IN LISTS lines)
  if(line MATCHES "^class ([A-Za-z]+)")
    string(APPEND macros "\n#define STATEDICT_${CMAKE_MATCH_1}")
  elseif(line MATCHES "^    ([a-z0-9_]+):")
    string(APPEND macros " STATEDICT_OPTION(${CMAKE_MATCH_1})")
  endif()
endforeach()
file(CONFIGURE OUTPUT generated/keywords.inc CONTENT "${macros}\n")

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
# nanobind uses stderr, which Python.h no longer declares for the stable interface.
add_compile_options("SHELL:-include cstdio")
# From Python 3.12 on, one module serves every later version.
nanobind_add_module(statedict_python STABLE_ABI NB_SUPPRESS_WARNINGS PROTECT_STACK ${sources})
statedict_configure_target(statedict_python)
statedict_compile_as_one(statedict_python)
target_link_libraries(statedict_python PRIVATE statedict_internal)
target_include_directories(statedict_python PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/generated")
target_compile_definitions(statedict_python PRIVATE "STATEDICT_VERSION=\"${PROJECT_VERSION}\"")
# Another extension in the process may have a statedict, an OpenSSL or a C++ runtime of its own.
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: PyInit__native; local: *; };\n")
target_link_options(statedict_python PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map")
set(package "${CMAKE_CURRENT_BINARY_DIR}/statedict")
set_target_properties(statedict_python PROPERTIES OUTPUT_NAME _native
                                                  LIBRARY_OUTPUT_DIRECTORY "${package}")

if(SKBUILD)
  install(TARGETS statedict_python DESTINATION statedict)
  install(TARGETS statedict_cli DESTINATION statedict/bin)
  set(licenses "${SKBUILD_METADATA_DIR}/licenses")
  install(DIRECTORY "${STATEDICT_LICENSES}/" DESTINATION "${licenses}")
  file(GLOB nanobind_license "${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE")
  install(FILES ${nanobind_license} DESTINATION "${licenses}" RENAME nanobind.txt)
  # nanobind's hash table has its licence only in its first comment.
  file(READ "${nanobind_ROOT}/../ext/robin_map/include/tsl/robin_map.h" header)
  string(REGEX REPLACE "\\*/.*" "*/\n" comment "${header}")
  file(WRITE "${STATEDICT_LICENSES}/robin_map.txt" "${comment}")
else()
  file(MAKE_DIRECTORY "${package}/bin")
  file(CREATE_LINK "${PROJECT_BINARY_DIR}/statedict" "${package}/bin/statedict" SYMBOLIC)
  file(GLOB modules CONFIGURE_DEPENDS statedict/*.py statedict/*.pyi statedict/py.typed)
  foreach(module IN LISTS modules)
    cmake_path(GET module FILENAME name)
    file(CREATE_LINK "${module}" "${package}/${name}" SYMBOLIC)
  endforeach()
endif()
