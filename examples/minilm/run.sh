#!/usr/bin/env bash
# What `./dev demo minilm` runs: run.sh PROGRAM FOLDER
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source scripts/setup.sh

install_reference
if ! "$python" -m pip show -q transformers &>/dev/null; then
  echo "Installing transformers into $reference"
  # The tests' reference libraries must stay as they are.
  PIP_ROOT_USER_ACTION=ignore "$python" -m pip install -q --disable-pip-version-check transformers \
    -c <("$python" -m pip list --format=freeze | grep -E '^(torch|numpy|safetensors)==')
fi
"$python" examples/minilm/reference.py "$2"
"$1" "$2"
