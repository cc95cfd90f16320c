# Finds the libraries that the core links, and lists them in STATEDICT_DEPENDENCIES.

find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(simdjson REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(statedict_re2 REQUIRED IMPORTED_TARGET re2)
pkg_check_modules(statedict_deflate REQUIRED IMPORTED_TARGET libdeflate)

set(STATEDICT_DEPENDENCIES
    Threads::Threads ZLIB::ZLIB fmt::fmt hwy::hwy simdjson::simdjson
    PkgConfig::statedict_re2 PkgConfig::statedict_deflate)
