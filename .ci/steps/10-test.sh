./dev test
