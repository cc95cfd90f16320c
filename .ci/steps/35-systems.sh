# The files of src/os still compile for Windows and macOS, and pass clang-tidy for Windows.
# `./dev cross` does the rest, and is too slow for every run.
source scripts/setup.sh
install_reference
install_mingw
install_zig
install_clang_tidy

work=build/systems
mkdir -p "$work"
ln -sfn /usr/include/fmt "$work/fmt"
for system in windows posix; do
  printf '#include "%s"  // NOLINT(bugprone-suspicious-include)\n' src/os/*.cpp "src/os/$system"/*.cpp \
    >"$work/$system.cpp"
done
flags=(-std=c++20 -Wall -Wextra -Wpedantic -Wshadow -Werror -I. -Iinclude -Isrc -isystem "$work")
mingw=x86_64-w64-mingw32-g++-posix
headers=$(dirname "$($mingw -print-libgcc-file-name)")/include/c++

"$(command -v clang-tidy-22 || echo clang-tidy)" --quiet "$work/windows.cpp" -- "${flags[@]}" -w \
  --target=x86_64-w64-mingw32 -DFMT_CONSTEVAL= -isystem "$headers" \
  -isystem "$headers/x86_64-w64-mingw32" &
tidy=$!
$mingw "${flags[@]}" -fsyntax-only "$work/windows.cpp"
.deps/zig/ziglang/zig c++ -target aarch64-macos.13.3 "${flags[@]}" -DFMT_CONSTEVAL= \
  -c "$work/posix.cpp" -o "$work/macos.o"
wait "$tidy"
