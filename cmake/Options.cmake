# Build options. Inside another project, only the library is built unless these say otherwise.

option(STATEDICT_BUILD_CLI "Build the statedict command" ${PROJECT_IS_TOP_LEVEL})
option(STATEDICT_BUILD_BRIDGES "Build each optional component whose library is found"
       ${PROJECT_IS_TOP_LEVEL})
option(STATEDICT_INSTALL "Add install rules" ${PROJECT_IS_TOP_LEVEL})
option(STATEDICT_BUNDLE_DEPENDENCIES "Download the libraries that statedict needs, and build them in" OFF)
set(STATEDICT_STATIC_CURL "" CACHE PATH "A prefix from packaging/curl.sh, whose libcurl is built in")
option(STATEDICT_WERROR "Treat warnings as errors" OFF)
set(STATEDICT_SANITIZE "" CACHE STRING "A value for -fsanitize, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_SHARED_LIBS "Build shared libraries" OFF)
  option(BUILD_TESTING "Build the tests, the examples and the benchmarks" ON)
  option(STATEDICT_FAST_TOOLS "Use ccache and mold where they are installed" OFF)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
endif()

if(STATEDICT_FAST_TOOLS)
  find_program(STATEDICT_CCACHE ccache)
  if(STATEDICT_CCACHE)
    set(CMAKE_C_COMPILER_LAUNCHER "${STATEDICT_CCACHE}")
    set(CMAKE_CXX_COMPILER_LAUNCHER "${STATEDICT_CCACHE}")
  endif()
  include(CheckLinkerFlag)
  check_linker_flag(CXX -fuse-ld=mold STATEDICT_MOLD)
  if(STATEDICT_MOLD AND NOT CMAKE_CROSSCOMPILING)
    add_link_options("$<$<LINK_LANGUAGE:CXX>:-fuse-ld=mold>")
  endif()
endif()

if(STATEDICT_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=${STATEDICT_SANITIZE};-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=${STATEDICT_SANITIZE})
endif()
