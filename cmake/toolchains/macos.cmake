# macOS on ARM.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_INSTALL_NAME_TOOL true CACHE FILEPATH "Only shared libraries need it")
set(zig_target aarch64-macos.13.3)
include("${CMAKE_CURRENT_LIST_DIR}/zig.cmake")
