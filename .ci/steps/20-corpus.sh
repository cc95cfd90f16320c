# Other people's checkpoints, with the reference libraries' answers. They are not part of the
# repository, so this step runs only where they lie beside it.
corpus=$PWD/../shared/corpus
if [[ ! -d $corpus ]]; then
  echo "skipped: there is no corpus"
  exit 0
fi
.deps/python/bin/python "$corpus/check" build/release/statedict \
  --group core --group wide --group reported --group gguf --group quantized --group graphs \
  --group ranks
STATEDICT_CORPUS=$corpus build/release/tests/examples/test_examples --gtest_filter='*Published*'
