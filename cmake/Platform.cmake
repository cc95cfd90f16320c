# Refuses what cannot work, before anything is compiled, and gives each system its settings.

set(instead "For such a target, `statedict embed` on the host writes the weights as plain C.")
if(CMAKE_CXX_BYTE_ORDER STREQUAL "BIG_ENDIAN")
  message(FATAL_ERROR "statedict needs a little-endian processor, as it reads tensors in place. ${instead}")
elseif(CMAKE_SIZEOF_VOID_P LESS 8)
  message(FATAL_ERROR "statedict needs a 64-bit system, as its sizes and offsets are pointer-sized. ${instead}")
elseif(NOT (WIN32 OR APPLE OR CMAKE_SYSTEM_NAME MATCHES "^(Linux|Android)$"))
  message(FATAL_ERROR "statedict has no code for the files and memory of ${CMAKE_SYSTEM_NAME}. ${instead}")
elseif(WIN32 AND BUILD_SHARED_LIBS)
  message(NOTICE "statedict: on Windows the library is static, whatever BUILD_SHARED_LIBS says")
  set(BUILD_SHARED_LIBS OFF)
endif()

# Makes the linker drop the functions that a program does not use.
if(APPLE)
  set(STATEDICT_DROP_UNUSED -dead_strip)
else()
  set(STATEDICT_DROP_UNUSED --gc-sections)
endif()

if(MSVC)
  add_compile_options(/EHsc /utf-8 /Zc:preprocessor /bigobj)
elseif(NOT PROJECT_IS_TOP_LEVEL OR CMAKE_CXX_FLAGS MATCHES "-fno-(exceptions|rtti)")
  # Whatever the rest of the user's project is compiled with.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fexceptions;-frtti>")
endif()
if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # GCC does not align the stack for AVX on Windows, and yet spills vectors with aligned moves.
  add_compile_options(-Wa,-muse-unaligned-vector-move,-mbig-obj)
endif()
