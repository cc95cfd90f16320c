#!/usr/bin/env bash
# Builds the library, the command and the Python module with a current clang, against conda-forge's
# libraries, with warnings as errors, and runs the first example. It needs micromamba, and takes
# too long for every CI run. Arguments go to CMake.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/setup.sh
compiler=${CXX:-clang++-22}
libraries=$PWD/.deps/newest

command -v "$compiler" >/dev/null || install_packages clang-22
if [[ ! -d $libraries ]]; then
  micromamba create -q -y -p "$libraries" --override-channels -c conda-forge \
    re2 libhwy libdeflate zlib zstd xxhash simdjson rapidjson fmt protozero cli11 eigen
fi
"$compiler" --version | head -1
micromamba list -p "$libraries" |
  awk '$1 ~ /^(re2|libhwy|libdeflate|zlib|simdjson|fmt|cli11|eigen)$/ { print $1, $2 }'

# conda-forge's libraries need its libstdc++, which is newer than the system's.
cmake -S . -B build/newest -G Ninja --log-level=WARNING "-DCMAKE_CXX_COMPILER=$compiler" \
  "-DCMAKE_PREFIX_PATH=$libraries" \
  "-DCMAKE_EXE_LINKER_FLAGS=-L$libraries/lib -Wl,-rpath,$libraries/lib" \
  -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=-O0 -DSTATEDICT_WERROR=ON \
  -DSTATEDICT_BUILD_BRIDGES=OFF "$@"
cmake --build build/newest -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
  --target statedict_cli statedict_python demo_convnet -- -k 0
build/newest/statedict verify examples/convnet/data/convnet.pt
