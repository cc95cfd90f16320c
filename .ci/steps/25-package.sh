tests/package/check.sh
