#!/usr/bin/env bash
# wheel.sh PYTHON FOLDER builds a wheel for that Python, which has the tools of requirements.txt.
# auditwheel then copies into it each library that a manylinux system does not promise.
set -euo pipefail
python=$1
folder=$2
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
plain=$(mktemp -d)
trap 'rm -rf "$plain"' EXIT

# A folder beside build/release and the same flags let ccache reuse its objects. conda's Python
# would name a compiler of its own.
CXX=${CXX:-c++} "$python" -m pip wheel -q --no-deps --no-build-isolation -w "$plain" "$root" \
  -C build-dir=build/wheel -C cmake.define.STATEDICT_FAST_TOOLS=ON \
  -C cmake.define.STATEDICT_WERROR=ON
PATH=$(dirname "$python"):$PATH "$python" -m auditwheel repair -w "$folder" "$plain"/*.whl
