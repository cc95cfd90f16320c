#!/usr/bin/env bash
# What `./dev demo gguf` runs: run.sh STATEDICT FOLDER
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source scripts/setup.sh

install_reference
install_llama_cpp
model=HuggingFaceTB/SmolLM2-135M-Instruct
sentence="The best way to move a model is"
PATH=$(dirname "$1"):$PATH:$PWD/.deps/llama.cpp/bin
"$python" examples/gguf/teach.py "$model" "$2/adapter" "$sentence with statedict, which proves that it arrived."
cd "$2"

set -x
statedict convert "hf://$model" tuned.gguf --merge-lora adapter/ --outtype Q4_K_M --force
statedict diff tuned.gguf "hf://$model" --merge-lora-b adapter/
statedict convert tuned.gguf back/ --force
llama-completion -m tuned.gguf -p "$sentence" -n 16 --temp 0 -no-cnv 2>llama.log
