#!/usr/bin/env bash
# generate.sh PREFIX COMMAND... puts the command's completions and man page where a prefix has them.
set -euo pipefail
while read -r kind file; do
  "${@:2}" generate "$kind" | install -D -m 644 /dev/stdin "$1/share/$file"
done <<END
bash bash-completion/completions/statedict
zsh zsh/site-functions/_statedict
fish fish/vendor_completions.d/statedict.fish
man man/man1/statedict.1
END
