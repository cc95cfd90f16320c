"""The terms that a row is written in: inputs, contenders and targets."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from contender import CHECK, WARM, Result

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("STATEDICT_BUILD", HERE.parent / "build" / "release"))
INPUTS = Path(os.environ.get("STATEDICT_BENCH_INPUTS", HERE.parent / "build" / "bench-inputs"))
MIB = 2**20
SLACK = 64 * MIB
"""The memory that a job may add beyond its tensors."""


def _call(function: Callable[..., object]) -> list[str]:
    return [sys.executable, str(HERE / "contender.py"), function.__module__, function.__name__]


@dataclass(frozen=True)
class Input:
    """A file that `write(path, *arguments)` makes when it is first needed, and that is kept."""

    name: str
    write: Callable[..., None]
    arguments: Sequence[str] = ()

    def __fspath__(self) -> str:
        path = INPUTS / self.name
        if not path.exists():
            print(f"writing {path}", file=sys.stderr)
            unfinished = INPUTS / "unfinished" / self.name
            unfinished.parent.mkdir(parents=True, exist_ok=True)
            subprocess.run([*_call(self.write), unfinished, *self.arguments], check=True)
            os.sync()  # Or the write-back would run beside the measurements.
            unfinished.rename(path)
        return str(path)

    def size(self) -> int:
        return os.path.getsize(self)


Argument = str | os.PathLike[str]


@dataclass(frozen=True)
class Contender:
    """A command that prints a `Result` as its last line, or whose whole process is timed."""

    command: Sequence[Argument]
    whole_process: bool = False

    def run(self, first: Result | None = None, page_cache: int = 0) -> Result:
        """The first run checks its result, and tells the later ones how much memory to warm."""
        command = [os.fspath(argument) for argument in self.command]
        setting = {WARM: str(max(first.added or 0, 0) + page_cache)} if first else {CHECK: "1"}
        environment = os.environ | setting
        start = time.perf_counter()
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
        if self.whole_process:
            return Result(time.perf_counter() - start)
        return Result(**json.loads(output.splitlines()[-1]))


def cpp(program: str, job: str, *arguments: Argument) -> Contender:
    """A job of contenders/PROGRAM.cpp."""
    return Contender([BUILD / "benchmarks" / f"bench_{program}", job, *arguments])


def python(function: Callable[..., Result], *arguments: Argument) -> Contender:
    """A top-level function, which gets its arguments as strings and imports what it needs."""
    return Contender([*_call(function), *arguments])


def process(*command: Argument) -> Contender:
    """Any command, timed from its start to its exit."""
    return Contender(command, whole_process=True)


@dataclass(frozen=True)
class Peer:
    """Another way to do the job. `speedup` is how many times as fast we aim to be."""

    label: str
    contender: Contender
    speedup: float | None = None


@dataclass(frozen=True)
class Floor:
    """A loop that only moves the same bytes. `within` is how many times its time we may take."""

    label: str
    contender: Contender
    within: float | None = None


@dataclass(frozen=True)
class Row:
    name: str
    job: str
    ours: Contender
    others: Sequence[Peer | Floor]
    memory_limit: Callable[[], int] | None = None
    """Gives the bytes that our job may add."""
    time_limit: float | None = None
    before_each: Callable[[], None] | None = None
    """Runs before every contender, for instance to empty the page cache."""
    page_cache: int = 0
    """The bytes that the job adds to the page cache, for which memory is warmed too."""
    warmed: bool = True
    """False leaves free memory as the machine has it."""
    other_target: Callable[[], tuple[str, bool]] | None = None
    """Runs after the last round, and gives a figure with its target, and whether that is met."""
