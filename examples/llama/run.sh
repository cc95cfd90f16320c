#!/usr/bin/env bash
# What `./dev demo llama` runs: run.sh PROGRAM FOLDER
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source scripts/setup.sh

install_reference
"$python" examples/llama/record_llama.py "$2"
"$1" "$2"
