"""Runs clang-tidy in parallel on the given sources, skipping those that passed before, unchanged.

A pass is remembered under a hash of all that decides it: clang-tidy's version and settings, the
compiler's arguments, and the contents of every file that the source includes.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSES = ROOT / ".deps" / "clang-tidy"
# From version 21 on it does not search system headers, which takes older ones half their time.
TIDY = shutil.which("clang-tidy-22") or "clang-tidy"


@dataclass(frozen=True)
class Unit:
    source: Path
    arguments: tuple[str, ...]
    build: Path


def output_of(command: list[str], folder: Path) -> str:
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def compiled_units(build: Path) -> dict[Path, Unit]:
    units = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        arguments = shlex.split(entry["command"])
        output = arguments.index("-o")
        del arguments[output : output + 2]
        source = Path(entry["file"]).resolve()
        # A unit that CMake made of several sources is checked as a whole.
        parts = (
            re.findall(r'#include "(.*)"', source.read_text()) if "Unity" in source.parts else []
        )
        for part in parts or [source]:
            units[Path(part).resolve()] = Unit(source, tuple(arguments), build)
    return units


@cache
def content_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@cache
def settings_for(folder: Path) -> str:
    version = output_of([TIDY, "--version"], folder)
    return version + output_of([TIDY, "--dump-config"], folder)


def fingerprint(unit: Unit) -> str:
    rule = output_of([*unit.arguments, "-M", "-MT", "unit"], unit.build)
    included = shlex.split(rule.replace("\\\n", " "))[1:]
    parts = [settings_for(unit.source.parent), *unit.arguments]
    parts += [name + content_hash(unit.build / name) for name in included]
    return hashlib.sha256("\n".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def check(unit: Unit) -> bool:
    try:
        remembered = PASSES / fingerprint(unit)
    except subprocess.CalledProcessError as error:
        print(error.stderr, flush=True)
        return False
    if remembered.exists():
        return True
    # The compiler's own warnings are the build's business, and GCC's flags may be new to Clang.
    command = [TIDY, "--quiet", "--extra-arg=-w", "-p", str(unit.build), str(unit.source)]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode != 0:
        print(run.stdout or run.stderr, flush=True)
        return False
    remembered.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build" / "release")
    parser.add_argument("files", type=Path, nargs="+", help="headers are checked where included")
    options = parser.parse_args()

    compiled = compiled_units(options.build.resolve())
    units = set()
    for file in options.files:
        # .ci/steps/35-systems.sh checks the files for Windows.
        if file.suffix not in (".cpp", ".c") or file.parent.name == "windows":
            continue
        if unit := compiled.get(file.resolve()):
            units.add(unit)
        else:
            print(f"{file} is not part of this build, so clang-tidy cannot check it")

    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = sum(pool.map(check, sorted(units, key=lambda unit: unit.source)))
    print(f"{clean} of {len(units)} units are clean")
    return 0 if clean == len(units) else 1


if __name__ == "__main__":
    sys.exit(main())
