#!/usr/bin/env bash
# Runs every linter, and fails if any of them does. `./dev lint` prepares for it.
set -uo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
tools=.deps/python/bin
failed=()

check() {
  echo "== $1"
  "${@:2}" || failed+=("$1")
}

# The files that git tracks, or would if they were added.
sources() {
  git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
    [[ ! -f $file ]] || echo "$file"
  done
}

# Scripts import their neighbours, and two folders may each have a module of the same name.
mypy_by_folder() {
  local folder status=0
  for folder in $(sources '*.py' '*.pyi' ':!tests' | xargs dirname | sort -u); do
    # shellcheck disable=SC2046
    $tools/mypy --no-error-summary $(sources ":(glob)$folder/*.py" ":(glob)$folder/*.pyi") ||
      status=1
  done
  return "$status"
}

mapfile -t cpp < <(sources '*.cpp' '*.hpp' '*.c' '*.h' '*.cu')
check clang-format clang-format --dry-run --Werror "${cpp[@]}"
check "ruff format" $tools/ruff format --check --quiet
check "ruff check" $tools/ruff check --quiet
check mypy mypy_by_folder
check clang-tidy $tools/python scripts/tidy.py "${cpp[@]}"

if ((${#failed[@]})); then
  printf 'lint failed: %s\n' "${failed[@]}" >&2
  exit 1
fi
echo "lint is clean"
