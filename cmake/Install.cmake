# Install rules. The prefix can be moved afterwards: nothing in it names an absolute path of ours.

include(CMakePackageConfigHelpers)
set(STATEDICT_CMAKEDIR "${CMAKE_INSTALL_LIBDIR}/cmake/statedict")

# Before 1.0, each minor version may break the binary interface.
function(statedict_set_version target)
  set_target_properties(
    ${target} PROPERTIES VERSION ${PROJECT_VERSION}
                         SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endfunction()

function(statedict_export target file)
  install(TARGETS ${target} EXPORT ${file} INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
  install(EXPORT ${file} NAMESPACE statedict:: DESTINATION "${STATEDICT_CMAKEDIR}")
endfunction()

# The library, its headers, the command and the CMake package.
function(statedict_install_core)
  statedict_export(statedict statedictTargets)
  install(DIRECTORY "${PROJECT_SOURCE_DIR}/include/" TYPE INCLUDE)
  install(FILES "${PROJECT_SOURCE_DIR}/LICENSE" TYPE DOC)
  if(STATEDICT_BUNDLE_DEPENDENCIES)
    install(DIRECTORY "${STATEDICT_LICENSES}" TYPE DOC)
  endif()
  # A dependency outside the system's folders, such as conda's, must still be found at run time.
  set_target_properties(statedict PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  if(TARGET statedict_cli)
    set_target_properties(statedict_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS statedict_cli)
  endif()

  get_target_property(STATEDICT_LIBRARY_TYPE statedict TYPE)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_BINDIR BASE_DIRECTORY "${CMAKE_INSTALL_FULL_LIBDIR}/cmake/statedict"
             OUTPUT_VARIABLE bindir)
  set(config "${PROJECT_BINARY_DIR}/package/statedictConfig")
  configure_file("${PROJECT_SOURCE_DIR}/cmake/statedictConfig.cmake.in" "${config}.cmake" @ONLY)
  # The source of a program that was written for one release compiles against every later one.
  write_basic_package_version_file("${config}Version.cmake" COMPATIBILITY SameMajorVersion)
  install(FILES "${config}.cmake" "${config}Version.cmake" "${PROJECT_SOURCE_DIR}/cmake/statedictEmbed.cmake"
          DESTINATION "${STATEDICT_CMAKEDIR}")
  statedict_install_pkgconfig(${STATEDICT_LIBRARY_TYPE})
endfunction()

function(statedict_install_pkgconfig type)
  set(folder "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig")
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY "${folder}"
             OUTPUT_VARIABLE includedir)
  # An archive cannot be linked without these, whether or not pkg-config is given --static.
  if(type STREQUAL "STATIC_LIBRARY")
    list(JOIN STATEDICT_PKGCONFIG_REQUIRES ", " requires)
    # A C compiler links neither the C++ runtime nor the maths library by itself.
    set(runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
    list(FILTER runtime INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")
    list(REMOVE_DUPLICATES runtime)
    list(TRANSFORM runtime PREPEND -l)
    list(APPEND runtime "-Wl,${STATEDICT_DROP_UNUSED}")
    list(JOIN runtime " " runtime)
  else()
    set(requires "")
  endif()
  set(file "${PROJECT_BINARY_DIR}/package/statedict.pc")
  configure_file("${PROJECT_SOURCE_DIR}/cmake/statedict.pc.in" "${file}" @ONLY)
  install(FILES "${file}" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endfunction()

# Makes the library target statedict_NAME the optional component statedict::NAME, in this build and
# for `find_package(statedict COMPONENTS NAME)`. The arguments after NAME are those of the
# `find_package` call that a consumer needs first:
#
#   statedict_add_component(mpi MPI COMPONENTS CXX)
function(statedict_add_component name package)
  set(target statedict_${name})
  add_library(statedict::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  get_target_property(type ${target} TYPE)
  if(NOT type STREQUAL "INTERFACE_LIBRARY")
    statedict_set_version(${target})
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON INSTALL_RPATH $ORIGIN)
  endif()
  if(STATEDICT_INSTALL)
    statedict_export(${target} statedict-${name}-targets)
    list(JOIN ARGN " " arguments)
    set(file "${PROJECT_BINARY_DIR}/package/statedict-${name}.cmake")
    configure_file("${PROJECT_SOURCE_DIR}/cmake/component.cmake.in" "${file}" @ONLY)
    install(FILES "${file}" DESTINATION "${STATEDICT_CMAKEDIR}")
  endif()
endfunction()
