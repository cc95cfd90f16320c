# Only the threaded tests: channels, snapshots and devices. TSan sees nothing across processes.
cmake --preset tsan >/dev/null
cmake --build build/tsan --target test_channel -j "$(nproc)"
build/tsan/tests/test_channel --gtest_brief=1 --gtest_filter='-SharedChannel.*'
