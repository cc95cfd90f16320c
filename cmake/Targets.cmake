# Helpers for defining our own targets. None of their settings reaches a consumer.

function(statedict_configure_target target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE
                         "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow>")
  set_target_properties(
    ${target}
    PROPERTIES CXX_EXTENSIONS OFF
               CXX_SCAN_FOR_MODULES OFF
               COMPILE_WARNING_AS_ERROR ${STATEDICT_WERROR})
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
