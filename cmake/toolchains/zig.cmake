# The Clang in zig, which brings the headers of many systems. Set `zig_target` first.
cmake_path(SET zig NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../../.deps/zig")
# CMake and ccache want one program for each tool.
foreach(tool IN ITEMS cc c++ ar ranlib)
  set(arguments "")
  if(tool MATCHES "^c")
    # By itself, zig adds debug information, and UBSan to a file that is not optimized.
    set(arguments "-target ${zig_target} -g0 -fno-sanitize=undefined")
  endif()
  file(CONFIGURE OUTPUT "${zig}/${zig_target}/${tool}"
       CONTENT "#!/bin/sh\nexec '${zig}/ziglang/zig' ${tool} ${arguments} \"$@\"\n" @ONLY)
  file(CHMOD "${zig}/${zig_target}/${tool}" PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
endforeach()
set(CMAKE_C_COMPILER "${zig}/${zig_target}/cc")
set(CMAKE_CXX_COMPILER "${zig}/${zig_target}/c++")
set(CMAKE_AR "${zig}/${zig_target}/ar" CACHE FILEPATH "")
set(CMAKE_RANLIB "${zig}/${zig_target}/ranlib" CACHE FILEPATH "")
foreach(kind IN ITEMS LIBRARY INCLUDE PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
list(APPEND CMAKE_FIND_ROOT_PATH "${zig}/${zig_target}")
