# Finds the libraries that the core links, and lists them in STATEDICT_DEPENDENCIES.

set(STATEDICT_CMAKE_PACKAGES Threads ZLIB fmt hwy simdjson PkgConfig)
# Debian ships no CMake package for these.
set(STATEDICT_PKGCONFIG_MODULES re2 libdeflate libzstd)
# All of them as pkg-config and as Debian name them, for the users of a static library.
set(STATEDICT_PKGCONFIG_REQUIRES ${STATEDICT_PKGCONFIG_MODULES} zlib fmt libhwy simdjson)
set(STATEDICT_DEBIAN_REQUIRES pkg-config libre2-dev libdeflate-dev zlib1g-dev libfmt-dev libhwy-dev
                              libsimdjson-dev libzstd-dev)

set(STATEDICT_DEPENDENCIES Threads::Threads ZLIB::ZLIB fmt::fmt hwy::hwy simdjson::simdjson)

# A newer RE2 has a CMake package, and pkg-config can take minutes over its web of Abseil modules.
find_package(re2 CONFIG QUIET)
if(re2_FOUND)
  list(REMOVE_ITEM STATEDICT_PKGCONFIG_MODULES re2)
  list(APPEND STATEDICT_CMAKE_PACKAGES re2)
  list(APPEND STATEDICT_DEPENDENCIES re2::re2)
endif()

foreach(package IN LISTS STATEDICT_CMAKE_PACKAGES)
  find_package(${package} REQUIRED)
endforeach()
foreach(module IN LISTS STATEDICT_PKGCONFIG_MODULES)
  pkg_check_modules(statedict_${module} REQUIRED IMPORTED_TARGET ${module})
  list(APPEND STATEDICT_DEPENDENCIES PkgConfig::statedict_${module})
endforeach()

# These are only headers, so the users of an installed library do not need them.
find_path(STATEDICT_PROTOZERO_INCLUDE protozero/pbf_reader.hpp REQUIRED)
find_path(STATEDICT_XXHASH_INCLUDE xxhash.h REQUIRED)
find_path(STATEDICT_RAPIDJSON_INCLUDE rapidjson/reader.h REQUIRED)
add_library(statedict_rapidjson INTERFACE)
target_include_directories(statedict_rapidjson SYSTEM INTERFACE "${STATEDICT_RAPIDJSON_INCLUDE}")
list(APPEND STATEDICT_DEPENDENCIES "$<BUILD_INTERFACE:statedict_rapidjson>")
