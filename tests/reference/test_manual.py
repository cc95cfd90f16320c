"""Runs the example that each page starts with, on the files of examples/manual/samples.py."""

import contextlib
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
PAGES = sorted((ROOT / "docs").glob("*.md"))
# tests/package and test_porting.py run the first two. The others describe the project itself.
WITHOUT_EXAMPLE = {"install", "porting", "architecture", "performance"}


def shell(script, **options):
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script], capture_output=True, text=True, **options
    )
    assert result.returncode == 0, script + result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("samples")):
        runpy.run_path(str(ROOT / "examples/manual/samples.py"), run_name="__main__")
    return folder


def component_flags(code, build):
    if "statedict/mpi.hpp" in code:
        mpi = shell("pkg-config --cflags --libs ompi-c").replace("-I", "-isystem").split()
        return ["-DOMPI_SKIP_MPICXX", str(build / "bridges/mpi/libstatedict_mpi.a"), *mpi]
    if "statedict/torch.hpp" in code:
        # conda keeps LibTorch in the environment itself, and pip in the package.
        is_conda = Path(sys.prefix, "include/torch").exists()
        home = sys.prefix if is_conda else Path(torch.__file__).parent
        return [
            *(f"-isystem{home}/include", f"-isystem{home}/include/torch/csrc/api/include"),
            build / "bridges/torch/libstatedict_torch.a",
            *(f"{home}/lib/libtorch_cpu.so", f"{home}/lib/libc10.so", f"-Wl,-rpath,{home}/lib"),
            "-Wl,--allow-shlib-undefined",
        ]
    return []


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.stem not in WITHOUT_EXAMPLE], ids=lambda page: page.stem
)
def test_the_first_example_runs(
    page, samples, statedict, run_cpp, build, s3, tmp_path, monkeypatch
):
    folder = shutil.copytree(samples, tmp_path / "work")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", f"{statedict.path.parent}{os.pathsep}{os.environ['PATH']}")
    start = page.read_text().partition("\n## ")[0]
    # The example is the first block, and those that follow it with no text between.
    example = re.search(r"(^```\w+\n.*?^```\n)+", start, re.MULTILINE | re.DOTALL)[0]
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", example, re.MULTILINE | re.DOTALL):
        if language == "sh":
            shell(code.replace("s3://bucket/", "s3://b/"))  # The server has only that one.
        elif language == "python":
            script = [sys.executable, "-W", "error::UserWarning:statedict", "-c", code]
            subprocess.run(
                script, check=True, env=os.environ | {"PYTHONPATH": str(build / "python")}
            )
        elif language == "json":
            Path(re.search(r"Save this as `(.*?)`", start)[1]).write_text(code)
        elif language == "c":
            Path("first.c").write_text(code)
            shell(f"cc -std=c99 -Wall -Wextra -Werror -I'{ROOT}/include' -c first.c")
            run_cpp("", folder, flags=["first.o"])
        else:
            assert language == "cpp"
            run_cpp(code, folder, flags=component_flags(code, build))
