"""The type stub of the native module is true."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_the_stub_matches_the_native_module(build, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(build / "python")}
    words = [sys.executable, "-m", "mypy.stubtest", "statedict._native"]
    words += ["--mypy-config-file", ROOT / "pyproject.toml"]
    done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
