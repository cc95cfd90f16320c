"""Hands the process over to the statedict command, which lies beside this file."""

import os
import signal
import sys
from typing import NoReturn


def main() -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and so would the command.
    command = os.path.join(os.path.dirname(__file__), "bin", "statedict")
    os.execv(command, ["statedict", *sys.argv[1:]])


if __name__ == "__main__":
    main()
