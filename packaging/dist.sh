#!/usr/bin/env bash
# `./dev dist [TARGET...]`: builds what a release publishes into dist/.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/setup.sh
source scripts/sources.sh
source packaging/curl.sh

version=$(sed -n 's/^  VERSION //p' CMakeLists.txt)
# Equal commits must give equal bytes, whenever and wherever they are built.
SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)
export SOURCE_DATE_EPOCH TZ=UTC LC_ALL=C
flags="-O2 -DNDEBUG -ffile-prefix-map=$PWD/="
release_options=("${bundle_options[@]}" "-DCMAKE_C_FLAGS_RELEASE=$flags" "-DCMAKE_CXX_FLAGS_RELEASE=$flags"
  -DCMAKE_EXE_LINKER_FLAGS_RELEASE=-s)
work=$PWD/build/dist

# stage TARGET COMMAND sets `staged` to a folder of the command and the licences.
stage() {
  staged=$work/statedict-$version-$1
  rm -rf "$staged"
  install -D -m 755 -t "$staged/bin" "$2"
  install -D -m 644 -t "$staged/share/doc/statedict" README.md LICENSE
  install -D -m 644 -t "$staged/share/doc/statedict/licenses" "$work/$1/licenses"/*
}

# One build gives the wheel and the archive's command. The module uses Python's stable interface,
# whose headers are the same for both processors.
linux() {
  local processor=$1 target=linux-$1 toolchain=$PWD/cmake/toolchains/manylinux-$1.cmake
  install_packages qemu-user
  install_zig
  install_curl "$target" "$toolchain"
  install -m 644 .deps/zig/ziglang/lib/libcxx/LICENSE.TXT "$work/curl-$target/licenses/libc++.txt"
  rm -rf "$work/wheel"
  _PYTHON_HOST_PLATFORM=$target "$python" -m pip wheel -q --no-deps --no-build-isolation -w "$work/wheel" . \
    -C "build-dir=$work/$target" -C install.strip=false \
    "${release_options[@]/#-D/-Ccmake.args=-D}" -C "cmake.args=--toolchain=$toolchain" \
    -C "cmake.define.CMAKE_CXX_FLAGS_RELEASE=$flags" -C "cmake.define.STATEDICT_STATIC_CURL=$work/curl-$target"
  # auditwheel chooses the tag that the binaries keep to, so the move fails if they need a newer system.
  PATH=$reference/bin:$PATH "$python" -m auditwheel repair --only-plat -w "$work/wheel/tagged" \
    "$work/wheel"/*.whl 2>"$work/auditwheel.log" || { cat "$work/auditwheel.log" >&2 && exit 1; }
  mv "$work/wheel/tagged"/*-abi3-"manylinux_2_28_$processor.whl" dist

  stage "$target" "$work/$target/statedict"
  local run=("$staged/bin/statedict")
  if [[ $processor != "$(uname -m)" ]]; then
    install_packages "libc6-$(debian_processor "$processor")-cross"
    run=("qemu-$processor" -L "/usr/$processor-linux-gnu" "${run[@]}")
  fi
  packaging/generate.sh "$staged" "${run[@]}"
  tar -C "$work" --sort=name --mtime="@$SOURCE_DATE_EPOCH" --owner=0 --group=0 --numeric-owner \
    --mode=u=rwX,go=rX -c "${staged##*/}" | gzip -9n >"dist/${staged##*/}.tar.gz"
}

windows() {
  local target=windows-x86_64 toolchain=$PWD/cmake/toolchains/windows.cmake
  install_mingw
  install_packages zip
  install_curl "$target" "$toolchain"
  install -m 644 /usr/share/doc/mingw-w64-common/copyright "$work/curl-$target/licenses/mingw-w64.txt"
  cmake -S . -B "$work/$target" -G Ninja --toolchain "$toolchain" "${release_options[@]}" \
    -DBUILD_TESTING=OFF -DSTATEDICT_BUILD_BRIDGES=OFF "-DSTATEDICT_STATIC_CURL=$work/curl-$target" >/dev/null
  cmake --build "$work/$target" --target statedict_cli -- -k 0
  stage "$target" "$work/$target/statedict.exe"
  local archive=$PWD/dist/${staged##*/}.zip
  rm -f "$archive"
  find "$staged" -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
  (cd "$work" && find "${staged##*/}" -type f | sort | zip -q9X@ "$archive")
}

# From a copy, since the backend would spend minutes walking .deps/ and build/.
source_distribution() {
  rm -rf "$work/source"
  git checkout-index --all "--prefix=$work/source/"
  env -C "$work/source" "$python" -c \
    'import sys; from scikit_build_core.build import build_sdist; build_sdist(sys.argv[1])' "$PWD/dist"
}

(($#)) || set -- linux-x86_64 linux-aarch64 windows-x86_64 source
install_sources
mkdir -p dist "$work"
for target in "$@"; do
  case $target in
    linux-x86_64 | linux-aarch64) linux "${target#*-}" ;;
    windows-x86_64) windows ;;
    source) source_distribution ;;
    *) echo "usage: ./dev dist [linux-x86_64|linux-aarch64|windows-x86_64|source ...]" >&2 && exit 2 ;;
  esac
done
cd dist
sha256sum "statedict-$version"[-.]* | tee SHA256SUMS
