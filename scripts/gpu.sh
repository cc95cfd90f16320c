#!/usr/bin/env bash
# `./dev gpu`: makes dist/gpu, which runs on a machine with a GPU and PyTorch, and no network.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
build=build/release
folder=dist/gpu

if ! ninja -C "$build" -t query test_cuda &>/dev/null; then
  echo "This needs the CUDA toolkit, with nvcc in the PATH." >&2
  exit 1
fi
cmake --build "$build" --target test_cuda bench_cuda statedict_python
rm -rf "$folder"
mkdir -p "$folder"/{lib,python/statedict,benchmarks/rows}
cp tests/gpu/{run,check.py} "$build/tests/cuda/test_cuda" "$folder"
cp python/statedict/*.py "$build"/python/statedict/_native.*.so "$folder/python/statedict"
cp benchmarks/*.py "$build/benchmarks/bench_cuda" "$folder/benchmarks"
cp benchmarks/rows/gpu.py "$folder/benchmarks/rows"
cp -r .deps/peers/fastsafetensors* "$folder/python"

# The programs bring the libraries that a system need not have. The driver is the system's.
programs=("$folder"/{test_cuda,benchmarks/bench_cuda} "$folder"/python/statedict/_native.*.so)
ldd "${programs[@]}" | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|cuda)\.so/ { print $3 }' |
  sort -u | xargs cp -Lt "$folder/lib"
strip "${programs[@]}"
for program in "${programs[@]}" "$folder"/lib/*; do
  .deps/python/bin/patchelf --set-rpath '$ORIGIN/lib:$ORIGIN/../lib:$ORIGIN/../../lib' "$program"
done
echo "Copy $folder ($(du -sh "$folder" | cut -f1)) to the machine, and start its ./run."
