# Only the threaded tests: transfers, channels, snapshots and devices. TSan sees nothing across
# processes, and the kernels' tests have one thread.
cmake --preset tsan >/dev/null
cmake --build build/tsan --target test_channel test_transfer -j "$(nproc)"
build/tsan/tests/channel/test_channel --gtest_brief=1 --gtest_filter='-SharedChannel.*' &
channel=$!
build/tsan/tests/test_transfer --gtest_brief=1 --gtest_filter='Transfer.*:Derived.*'
wait "$channel"
