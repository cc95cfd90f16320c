# Helpers for defining our own targets. None of their settings reaches a consumer.

function(statedict_configure_target target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  if(NOT MSVC)
    target_compile_options(${target} PRIVATE
                           "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow>")
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 20)
    set(flag "--warning-suppression-mappings=${PROJECT_SOURCE_DIR}/cmake/clang-warnings.txt")
    target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${flag}>")
  endif()
  if(fmt_VERSION VERSION_GREATER_EQUAL 12)
    # Keeps fmt::format in <fmt/core.h>, which in older releases is much the cheaper header.
    target_compile_definitions(${target} PRIVATE FMT_DEPRECATED_HEAVY_CORE)
  endif()
  set_target_properties(
    ${target}
    PROPERTIES CXX_EXTENSIONS OFF
               CXX_SCAN_FOR_MODULES OFF
               COMPILE_WARNING_AS_ERROR ${STATEDICT_WERROR})
endfunction()

function(statedict_configure_c_target target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow)
  set_target_properties(${target} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF
                                             COMPILE_WARNING_AS_ERROR ${STATEDICT_WERROR})
endfunction()

# For the object libraries that make up the library.
function(statedict_configure_objects target)
  set_target_properties(
    ${target}
    PROPERTIES POSITION_INDEPENDENT_CODE ON
               C_VISIBILITY_PRESET hidden
               CXX_VISIBILITY_PRESET hidden
               VISIBILITY_INLINES_HIDDEN ON)
  if(NOT MSVC)
    # A linker can then drop each function that a program does not use.
    target_compile_options(${target} PRIVATE -ffunction-sections -fdata-sections)
  endif()
  # A project that fetches us and sets no build type would otherwise get kernels many times as slow.
  if(NOT CMAKE_CXX_FLAGS MATCHES "(^| )[-/]O")
    target_compile_options(${target} PRIVATE "$<$<CONFIG:>:-O2>")
  endif()
endfunction()

# Compiles the `sources` as one unit called `name`. Parsing the standard library's headers, and
# instantiating its templates, is most of what a source costs, so this is several times as fast, for
# clang-tidy too. Names in unnamed namespaces must therefore differ within a unit.
# -DCMAKE_UNITY_BUILD=OFF turns it off.
function(statedict_compile_together target name)
  if(DEFINED CMAKE_UNITY_BUILD AND NOT CMAKE_UNITY_BUILD)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS ARGN)
    # These are compiled for several instruction sets.
    file(STRINGS "${source}" stands_alone REGEX "^#define (HWY_TARGET_INCLUDE|XXH_INLINE_ALL)")
    if(NOT stands_alone)
      set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${name})
    endif()
  endforeach()
endfunction()

# The same for all of a target's sources.
function(statedict_compile_as_one target)
  if(NOT DEFINED CMAKE_UNITY_BUILD OR CMAKE_UNITY_BUILD)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
endfunction()

# Adds each folder in `parent` that has a CMakeLists.txt, in alphabetical order.
function(statedict_add_subdirectories parent)
  cmake_path(ABSOLUTE_PATH parent NORMALIZE)
  file(GLOB lists CONFIGURE_DEPENDS "${parent}/*/CMakeLists.txt")
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory("${folder}")
  endforeach()
endfunction()

# Lets the target's sources include "NAME.inc", which has the files' bytes, with a zero between two.
function(statedict_embed_data target name)
  set(bytes "")
  foreach(file IN LISTS ARGN)
    file(READ "${file}" digits HEX)
    list(APPEND bytes "${digits}")
  endforeach()
  list(JOIN bytes "00" bytes)
  string(REGEX REPLACE ".." "0x\\0," bytes "${bytes}")
  file(CONFIGURE OUTPUT "${CMAKE_CURRENT_BINARY_DIR}/data/${name}.inc" CONTENT "${bytes}\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  target_include_directories(${target} SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/data")
endfunction()
