cmake_minimum_required(VERSION 3.25)
project(
  statedict
  VERSION 0.2.0
  DESCRIPTION "Moves PyTorch weights and training state in and out of C++ programs"
  LANGUAGES CXX)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(GNUInstallDirs)
include(Options)
include(Platform)
include(Targets)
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
if(PROJECT_IS_TOP_LEVEL AND (SKBUILD OR STATEDICT_PYTHON) AND NOT STATEDICT_SANITIZE
   AND NOT CMAKE_CROSSCOMPILING)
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
