# macOS on ARM, with the Clang in zig, which `./dev cross macos` installs.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
# CMake and ccache want one program for each tool.
foreach(tool IN ITEMS cc c++ ar ranlib)
  set(arguments "")
  if(tool MATCHES "^c")
    # zig turns UBSan on for a file that is not optimized.
    set(arguments "-target aarch64-macos.13.3 -fno-sanitize=undefined")
  endif()
  cmake_path(SET deps NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../../.deps/zig")
  file(CONFIGURE OUTPUT "${deps}/macos/${tool}"
       CONTENT "#!/bin/sh\nexec '${deps}/ziglang/zig' ${tool} ${arguments} \"$@\"\n" @ONLY)
  file(CHMOD "${deps}/macos/${tool}" PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
endforeach()
set(CMAKE_C_COMPILER "${deps}/macos/cc")
set(CMAKE_CXX_COMPILER "${deps}/macos/c++")
set(CMAKE_AR "${deps}/macos/ar" CACHE FILEPATH "")
set(CMAKE_RANLIB "${deps}/macos/ranlib" CACHE FILEPATH "")
set(CMAKE_INSTALL_NAME_TOOL true CACHE FILEPATH "Only shared libraries need it")
foreach(kind IN ITEMS LIBRARY INCLUDE PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(CMAKE_FIND_ROOT_PATH "${deps}/macos")
