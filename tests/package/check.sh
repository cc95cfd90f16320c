#!/usr/bin/env bash
# Uses statedict from outside the checkout, in each of the ways named, or in all:
#   static shared fetched deb wheel pip_git
# or in the slow way `bundled`.
# Needs an up-to-date build/release.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source scripts/setup.sh
install_packages "${package_packages[@]}"
root=$PWD
checkpoint=$root/examples/convnet/data/convnet.pt
scratch=$(mktemp -d)
trap 'rm -rf "$scratch" build/package-shared' EXIT
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

# With the release preset's flags, and a build folder two levels below the sources, ccache has every
# object already.
ccache=$(command -v ccache || true)
same_as_release=(-G Ninja -DCMAKE_BUILD_TYPE=Release "-DCMAKE_CXX_FLAGS_RELEASE=-O2 -DNDEBUG"
  -DSTATEDICT_WERROR=ON "-DCMAKE_CXX_COMPILER_LAUNCHER=$ccache")

fail() {
  echo "$*" >&2
  exit 1
}

quietly() {
  "$@" >"$scratch/log" 2>&1 || {
    cat "$scratch/log"
    fail "failed: $*"
  }
}

# consume BUILD CMAKE_ARGUMENT...
consume() {
  quietly cmake -S tests/package/consumer -B "$@"
  quietly cmake --build "$1"
  quietly "$1/consumer" "$checkpoint"
}

# install_and_move BUILD PREFIX
install_and_move() {
  quietly cmake --install "$1" --prefix "$scratch/installed"
  mv "$scratch/installed" "$2"
  if grep -rlF -e "$root/" -e "$scratch/installed" --include='*.cmake' --include='*.pc' "$2"; then
    fail "these files name the checkout or the old prefix"
  fi
}

# use_prefix PREFIX: the command, find_package from C++ and from C, and pkg-config.
use_prefix() {
  quietly "$1/bin/statedict" verify "$checkpoint"
  consume "$1-consumer" "-DCMAKE_PREFIX_PATH=$1"
  quietly cmake -S tests/package/in_c -B "$1-in-c" "-DCMAKE_PREFIX_PATH=$1" "-DCHECKPOINT=$checkpoint"
  quietly cmake --build "$1-in-c"
  quietly "$1-in-c/in_c"
  local folder flags
  folder=$(find "$1" -name pkgconfig)
  read -ra flags < <(PKG_CONFIG_PATH=$folder pkg-config --cflags --libs statedict)
  quietly c++ -std=c++20 tests/package/consumer/main.cpp "${flags[@]}" -o "$1-consumer/plain"
  LD_LIBRARY_PATH=$folder/.. quietly "$1-consumer/plain" "$checkpoint"
  quietly cc examples/c_api/rank.c "${flags[@]}" -o "$1-consumer/rank"
}

build_shared() {
  quietly cmake -S . -B build/package-shared "${same_as_release[@]}" -DCMAKE_INSTALL_PREFIX=/usr \
    -DBUILD_SHARED_LIBS=ON -DBUILD_TESTING=OFF -DSTATEDICT_BUILD_BRIDGES=OFF
  quietly cmake --build build/package-shared
}

# Sets `url` to a repository of the files as they are now, committed or not.
make_repository() {
  url=file://$scratch/repository
  [[ ! -d $scratch/repository ]] || return 0
  local git=(git "--git-dir=$scratch/repository" -c user.name=test -c user.email=test@localhost)
  "${git[@]}" init -q --bare -b main
  "${git[@]}" --work-tree=. add -A
  "${git[@]}" --work-tree=. commit -q --no-gpg-sign -m "The working tree"
}

# use_venv PYTHON VENV PIP_ARGUMENT...
use_venv() {
  quietly "$1" -m venv "$2"
  quietly "$2/bin/pip" install --no-compile numpy "${@:3}"
  quietly "$2/bin/python" -I tests/package/consumer/main.py "$checkpoint" "$2/copy.safetensors"
  quietly "$2/bin/statedict" verify "$2/copy.safetensors"
}

static() {
  install_and_move build/release "$scratch/static"
  use_prefix "$scratch/static"
  # The consumer only loads, so the linker must have dropped the rest.
  nm -C "$scratch/static-consumer/consumer" >"$scratch/symbols"
  quietly grep -F statedict::detail::load "$scratch/symbols"
  if grep -E 'detail::(to_llama_cpp|from_llama_cpp|quantize_blocks|write_layout)\(|ZSTD_compress' "$scratch/symbols"; then
    fail "a program that only loads holds these"
  fi
}

shared() {
  build_shared
  install_and_move build/package-shared "$scratch/shared"
  "$python" tests/package/exports.py build/package-shared/src/libstatedict.so build/release
  mv build/package-shared "$scratch/hidden"
  use_prefix "$scratch/shared"
  mv "$scratch/hidden" build/package-shared
  quietly grep -F "$scratch/shared/" <(ldd "$scratch/shared-consumer/consumer")
}

fetched() {
  make_repository
  quietly cmake -S tests/package/consumer -B "$scratch/fetch" "-DSTATEDICT_URL=$url"
  # For ccache's sake, the library's objects are compiled from a folder two levels inside the clone.
  local clone=$scratch/fetch/_deps/statedict-src
  local objects=$clone/build/statedict-build launcher=$scratch/launcher
  printf '#!/bin/sh\ncase "$*" in *statedict_objects*) cd "%s";; esac\nexec %s "$@"\n' \
    "$objects" "$ccache" >"$launcher"
  chmod +x "$launcher"
  # The two options that only a fetched build has are the compiler's defaults.
  CCACHE_BASEDIR=$clone CCACHE_IGNOREOPTIONS="-fexceptions -frtti" \
    consume "$scratch/fetched" "${same_as_release[@]}" \
    "-DCMAKE_CXX_COMPILER_LAUNCHER=$launcher" "-DSTATEDICT_URL=$url" \
    "-DFETCHCONTENT_SOURCE_DIR_STATEDICT=$clone" "-DFETCHCONTENT_BASE_DIR=$clone/build"
  if find "$objects" -name '*.o' | grep -v '/statedict_objects\.dir/'; then
    fail "more than the library was built"
  fi
}

# Not among the default ways, since it compiles everything once more.
bundled() {
  source scripts/sources.sh
  install_sources
  quietly cmake -S . -B build/bundled "${same_as_release[@]}" "${bundle_options[@]}" \
    -DBUILD_TESTING=OFF -DSTATEDICT_BUILD_BRIDGES=OFF -DCMAKE_EXE_LINKER_FLAGS=-static
  quietly cmake --build build/bundled
  install_and_move build/bundled "$scratch/bundled"
  LDFLAGS=-static use_prefix "$scratch/bundled"
  local program
  for program in bundled/bin/statedict bundled-consumer/consumer bundled-in-c/in_c; do
    quietly grep -F "statically linked" <(file "$scratch/$program")
  done
}

# The package is unpacked and not installed, so that the check leaves the system as it was.
deb() {
  build_shared
  quietly cpack --config build/package-shared/CPackConfig.cmake -B "$scratch/deb"
  local package=("$scratch"/deb/statedict_*.deb) library
  for library in libre2 libhwy libdeflate libzstd libsimdjson libfmt zlib1g libstdc++; do
    quietly grep -F "$library" <(dpkg-deb --field "${package[0]}" Depends)
  done
  quietly apt-get install --simulate "${package[0]}"
  dpkg-deb --extract "${package[0]}" "$scratch/unpacked"
  use_prefix "$scratch/unpacked/usr"
}

# With the system's libraries, unlike the wheels of `./dev dist`, which take too long for each run.
# conda's Python would name a compiler of its own.
wheel() {
  CXX=c++ quietly "$python" -m pip wheel --no-deps --no-build-isolation -w "$scratch/dist" . \
    -C build-dir=build/wheel -C cmake.define.STATEDICT_FAST_TOOLS=ON -C cmake.define.STATEDICT_WERROR=ON
  use_venv "$python" "$scratch/wheel" "$scratch"/dist/*-abi3-*.whl
}

# With the system's Python, and the build tools that pip fetches for itself.
pip_git() {
  make_repository
  CMAKE_ARGS="-DSTATEDICT_WERROR=ON -DCMAKE_CXX_COMPILER_LAUNCHER=$ccache" CXX=c++ \
    SKBUILD_BUILD_DIR=build/wheel TMPDIR=$scratch CCACHE_BASEDIR=$scratch \
    use_venv /usr/bin/python3 "$scratch/pip_git" "git+$url"
}

(($#)) || set -- static shared fetched deb wheel pip_git
for way in "$@"; do
  start=$SECONDS
  "$way"
  echo "$way: works ($((SECONDS - start)) s)"
done
