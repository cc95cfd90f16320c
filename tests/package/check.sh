#!/usr/bin/env bash
# Uses statedict from another project, in each of the ways named: static, shared or fetched.
# Needs an up-to-date build/release.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
root=$PWD
checkpoint=$root/examples/convnet/data/convnet.pt
scratch=$(mktemp -d)
trap 'rm -rf "$scratch" build/package-{shared,fetched}' EXIT

# With the release preset's flags, and a folder beside its own, ccache has every object already.
same_as_release=(-G Ninja -DCMAKE_BUILD_TYPE=Release "-DCMAKE_CXX_FLAGS_RELEASE=-O2 -DNDEBUG"
  -DSTATEDICT_WERROR=ON "-DCMAKE_CXX_COMPILER_LAUNCHER=$(command -v ccache || true)")

quietly() {
  "$@" >"$scratch/log" 2>&1 || {
    cat "$scratch/log"
    echo "failed: $*" >&2
    exit 1
  }
}

# consume BUILD CMAKE_ARGUMENT...
consume() {
  quietly cmake -S tests/package/consumer -B "$@"
  quietly cmake --build "$1" -j "$(nproc)"
  quietly "$1/consumer" "$checkpoint"
}

# install_and_move BUILD PREFIX
install_and_move() {
  quietly cmake --install "$1" --prefix "$scratch/installed"
  mv "$scratch/installed" "$2"
  if grep -rlF -e "$root/" -e "$scratch/installed" --include='*.cmake' "$2"; then
    echo "these files name the checkout or the old prefix" >&2
    exit 1
  fi
}

# use_prefix PREFIX
use_prefix() {
  quietly "$1/bin/statedict" verify "$checkpoint"
  consume "$1-consumer" "-DCMAKE_PREFIX_PATH=$1"
}

static() {
  install_and_move build/release "$scratch/static"
  use_prefix "$scratch/static"
}

shared() {
  quietly cmake -S . -B build/package-shared "${same_as_release[@]}" \
    -DBUILD_SHARED_LIBS=ON -DBUILD_TESTING=OFF -DSTATEDICT_BUILD_BRIDGES=OFF
  quietly cmake --build build/package-shared -j "$(nproc)"
  install_and_move build/package-shared "$scratch/shared"
  rm -rf build/package-shared
  use_prefix "$scratch/shared"
  quietly grep -F "$scratch/shared/" <(ldd "$scratch/shared-consumer/consumer")
}

fetched() {
  consume build/package-fetched "${same_as_release[@]}" "-DSTATEDICT_SOURCE=$root"
  if find build/package-fetched/_deps -name '*.o' | grep -v '/statedict_objects\.dir/'; then
    echo "more than the library was built" >&2
    exit 1
  fi
}

(($#)) || set -- static shared fetched
for way in "$@"; do
  "$way"
  echo "$way: works"
done
