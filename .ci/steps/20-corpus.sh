scripts/corpus.sh build/release/statedict
if [[ -d ../shared/corpus ]]; then
  STATEDICT_CORPUS=$PWD/../shared/corpus build/release/tests/examples/test_examples \
    --gtest_filter='*Published*'
fi
