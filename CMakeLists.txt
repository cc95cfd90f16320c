cmake_minimum_required(VERSION 3.25)
project(
  statedict
  VERSION 0.3.0
  DESCRIPTION "Moves models and training state, and proves that they arrived right"
  LANGUAGES CXX)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(GNUInstallDirs)
include(Options)
include(Platform)
include(Targets)
# The licences of the libraries that are built in, which are installed with the result.
set(STATEDICT_LICENSES "${PROJECT_BINARY_DIR}/licenses")
file(MAKE_DIRECTORY "${STATEDICT_LICENSES}")
if(STATEDICT_BUNDLE_DEPENDENCIES)
  include(Bundled)
else()
  include(Dependencies)
endif()
include(Reference)
include(Install)
include(statedictEmbed)

add_subdirectory(src)
if(STATEDICT_BUILD_CLI)
  add_subdirectory(cli)
endif()
if(STATEDICT_BUILD_BRIDGES)
  statedict_add_subdirectories(bridges)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT STATEDICT_SANITIZE
   AND (SKBUILD OR (STATEDICT_PYTHON AND NOT CMAKE_CROSSCOMPILING)))
  add_subdirectory(python)
endif()

if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
  include(Development)
endif()

if(STATEDICT_SANITIZE MATCHES fuzzer)
  add_subdirectory(fuzz)
endif()

if(STATEDICT_INSTALL)
  statedict_install_core()
  if(PROJECT_IS_TOP_LEVEL)
    include(Debian)
  endif()
endif()
