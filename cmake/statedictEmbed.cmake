# statedict_embed(TARGET FILE checkpoint NAME name [WHOLE] [OPTIONS option...] [DEPENDS file...])
#
# Runs `statedict embed` at build time, and adds name.c to TARGET and name.h to its include path.
# OPTIONS are the command's own, such as --quantize. WHOLE embeds a checkpoint as one array, for
# `statedict::open`. DEPENDS are further files to watch, such as an adapter's.
#
# A cross build needs the host's command: in the PATH, or as STATEDICT_COMMAND. It may include this
# file alone.
function(statedict_embed target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "WHOLE" "FILE;NAME" "OPTIONS;DEPENDS")
  if(NOT arg_FILE OR NOT arg_NAME OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: statedict_embed(TARGET FILE checkpoint NAME name [WHOLE] "
                        "[OPTIONS option...] [DEPENDS file...])")
  endif()

  if(TARGET statedict_cli AND NOT CMAKE_CROSSCOMPILING AND NOT STATEDICT_COMMAND)
    set(command statedict_cli)
  else()
    if(NOT CMAKE_CROSSCOMPILING)
      get_property(installed GLOBAL PROPERTY STATEDICT_BINDIR)
    endif()
    find_program(STATEDICT_COMMAND statedict HINTS ${installed} NO_CMAKE_FIND_ROOT_PATH)
    if(NOT STATEDICT_COMMAND)
      message(FATAL_ERROR "statedict_embed needs the statedict command: put it in the PATH, set "
                          "STATEDICT_COMMAND to it, or build it with STATEDICT_BUILD_CLI=ON")
    endif()
    set(command "${STATEDICT_COMMAND}")
  endif()

  get_filename_component(file "${arg_FILE}" ABSOLUTE)
  set(inputs "${file}")
  if(IS_DIRECTORY "${file}")
    file(GLOB_RECURSE inputs CONFIGURE_DEPENDS "${file}/*")
  endif()
  if(arg_WHOLE)
    list(APPEND arg_OPTIONS --whole)
  endif()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}.embedded")
  set(outputs "${folder}/${arg_NAME}.c" "${folder}/${arg_NAME}.h")
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND "${command}" embed "${file}" --name ${arg_NAME} -o "${folder}" ${arg_OPTIONS}
    DEPENDS "${command}" ${inputs} ${arg_DEPENDS}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Embedding ${arg_FILE}"
    VERBATIM)
  # CMake would leave a C file out in silence.
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  if(NOT C IN_LIST languages OR NOT CMAKE_C_COMPILE_OBJECT)
    message(FATAL_ERROR "statedict_embed writes C: add C to project(... LANGUAGES), or call enable_language(C)")
  endif()
  target_sources(${target} PRIVATE ${outputs})
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${folder}>")
endfunction()
