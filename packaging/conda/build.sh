#!/usr/bin/env bash
set -euo pipefail
export CMAKE_GENERATOR=Ninja CMAKE_BUILD_PARALLEL_LEVEL=$CPU_COUNT
cp protozero/LICENSE protozero.txt
"$PREFIX/bin/python" -m pip install --no-deps --no-build-isolation . -C build-dir=conda-build \
  -C "cmake.define.STATEDICT_PROTOZERO_INCLUDE=$PWD/protozero/include"

# The same objects give the library, and a command that starts without Python.
cmake -S . -B conda-build -DSKBUILD= "-DCMAKE_INSTALL_PREFIX=$PREFIX" -DCMAKE_INSTALL_LIBDIR=lib \
  -DSTATEDICT_INSTALL=ON -DBUILD_SHARED_LIBS=ON -DSTATEDICT_BUILD_BRIDGES=ON \
  -DCMAKE_DISABLE_FIND_PACKAGE_{CUDAToolkit,MPI,Torch}=ON
cmake --build conda-build
rm "$PREFIX/bin/statedict"
cmake --install conda-build
ln -sfr "$PREFIX/bin/statedict" "$PREFIX"/lib/python3.12/site-packages/statedict/bin/statedict
packaging/generate.sh "$PREFIX" "$PREFIX/bin/statedict"
