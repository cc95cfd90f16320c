#!/usr/bin/env bash
# Runs the given statedict command on other people's checkpoints, against the reference libraries'
# answers. They are not part of the repository, so this runs only where they lie beside it.
set -euo pipefail
corpus=$PWD/../shared/corpus
if [[ ! -d $corpus ]]; then
  echo "skipped: there is no corpus"
  exit 0
fi
.deps/python/bin/python "$corpus/check" "$1" --group core --group wide --group reported \
  --group gguf --group quantized --group graphs --group ranks
