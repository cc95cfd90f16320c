#!/usr/bin/env bash
# `./dev cross TARGET`: builds for another system with bundled dependencies, linked statically where
# the system allows, and runs what can be run here.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/setup.sh
source scripts/sources.sh

target=${1:-}
build=build/$target
case $target in
  aarch64) install_packages g++-aarch64-linux-gnu qemu-user && run=(qemu-aarch64 "$PWD/$build/statedict") ;;
  windows) install_mingw && install_packages wine wine64 && run=(wine "$PWD/$build/statedict.exe") ;;
  macos) install_zig ;;
  *) echo "usage: ./dev cross aarch64|windows|macos" >&2 && exit 2 ;;
esac
install_sources

options=(--toolchain "$PWD/cmake/toolchains/$target.cmake" -DSTATEDICT_BUILD_BRIDGES=OFF "${bundle_options[@]}")
if [[ $target == macos ]]; then
  cmake --preset release -B "$build" "${options[@]}" -DBUILD_TESTING=OFF >/dev/null
  cmake --build "$build"
  file "$build/statedict"
  exit
fi

install_packages googletest
cmake --preset release -B "$build" "${options[@]}" -DSTATEDICT_GOOGLETEST_SOURCE=/usr/src/googletest \
  -DEigen3_DIR=/usr/share/eigen3/cmake "-DSTATEDICT_PYTHON=$python" >/dev/null
cmake --build "$build" --target core_tests statedict_cli -- -k 0
cmake --preset release >/dev/null
cmake --build build/release --target statedict_cli

export LC_ALL=C.UTF-8
if [[ $target == windows ]]; then
  export WINEPREFIX=$PWD/.deps/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml='
  # Without a server that stays, each program would start Windows anew.
  mkdir -p "$WINEPREFIX"
  wineserver -p
  trap 'wineserver -k' EXIT
  wineboot -i &>/dev/null
fi
status=0
ctest --test-dir "$build" -L core --output-on-failure --no-tests=error --timeout 600 || status=1
printf '#!/bin/sh\nexec %s "$@"\n' "${run[*]@Q}" >"$build/run"
chmod +x "$build/run"
STATEDICT_FOREIGN=$PWD/$build/run "$python" -m pytest -q --timeout 1800 tests/reference/foreign || status=1
scripts/corpus.sh "$build/run" || status=1
exit "$status"
