./dev test asan
