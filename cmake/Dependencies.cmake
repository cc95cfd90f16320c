# Finds the libraries that the core links, and lists them in STATEDICT_DEPENDENCIES.

set(STATEDICT_CMAKE_PACKAGES Threads ZLIB fmt hwy simdjson PkgConfig)
# Debian ships no CMake package for these.
set(STATEDICT_PKGCONFIG_MODULES re2 libdeflate)

set(STATEDICT_DEPENDENCIES Threads::Threads ZLIB::ZLIB fmt::fmt hwy::hwy simdjson::simdjson)
foreach(package IN LISTS STATEDICT_CMAKE_PACKAGES)
  find_package(${package} REQUIRED)
endforeach()
foreach(module IN LISTS STATEDICT_PKGCONFIG_MODULES)
  pkg_check_modules(statedict_${module} REQUIRED IMPORTED_TARGET ${module})
  list(APPEND STATEDICT_DEPENDENCIES PkgConfig::statedict_${module})
endforeach()
