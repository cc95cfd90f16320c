"""Measures statedict against its peers, and against bare loops that only move the same bytes."""

import argparse
import importlib
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from fnmatch import fnmatch
from pathlib import Path
from statistics import median

from chart import Bar, draw
from contender import Result
from harness import HERE, MIB, Floor, Peer, Row


@dataclass
class Line:
    """One contender's summary. `ratio` is our speed over a peer's, or our time over a floor's."""

    role: str
    label: str
    seconds: list[float]
    peak: int | None
    added: int | None
    ratio: float | None = None
    target: float | None = None


def all_rows() -> list[Row]:
    families = sorted(path.stem for path in (HERE / "rows").glob("*.py"))
    return [row for name in families for row in importlib.import_module(f"rows.{name}").ROWS]


def run_round(row: Row, first: Sequence[Result] = ()) -> list[Result]:
    results = []
    for index, contender in enumerate([row.ours, *(other.contender for other in row.others)]):
        if row.before_each:
            row.before_each()
        before = None if not first else first[index] if row.warmed else Result(0)
        results.append(contender.run(before, row.page_cache))
    return results


def summarize(role: str, label: str, results: Sequence[Result]) -> Line:
    peak = max((r.peak for r in results if r.peak is not None), default=None)
    added = max((r.added for r in results if r.added is not None), default=None)
    return Line(role, label, [r.seconds for r in results], peak, added)


def compare(ours: Line, other: Peer | Floor, results: Sequence[Result]) -> Line:
    line = summarize(type(other).__name__.lower(), other.label, results)
    # Ratios within a round cancel most of what else the machine is doing.
    speedup = median(theirs / own for theirs, own in zip(line.seconds, ours.seconds, strict=True))
    if isinstance(other, Peer):
        line.ratio, line.target = speedup, other.speedup
    else:
        line.ratio, line.target = 1 / speedup, other.within
    return line


def measure_row(row: Row, rounds: int) -> list[Line]:
    # This round is not timed: it warms the page cache, and checks the results.
    first = run_round(row)
    ours, *others = first
    for other, result in zip(row.others, others, strict=True):
        if result.digest not in (0, ours.digest):
            sys.exit(f"{row.name}: statedict and {other.label} give different tensors")

    own, *theirs = zip(*(run_round(row, first) for _ in range(rounds)), strict=True)
    line = summarize("ours", "statedict", own)
    return [line, *(compare(line, *pair) for pair in zip(row.others, theirs, strict=True))]


def time_text(seconds: float) -> str:
    unit, scale = ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    if seconds < 1e-6:
        unit, scale = "ns", 1e9
    return f"{seconds * scale:.1f} {unit}"


def memory_text(size: int | None) -> str:
    return "" if size is None else f"{size / MIB:.0f} MiB"


def verdict(target: str, met: bool) -> str:
    return f" (target {target}: {'met' if met else 'MISSED'})"


def remarks(row: Row, line: Line) -> str:
    text = ""
    if line.role == "peer" and line.ratio:
        text = f"we are {line.ratio:.2f}x as fast"
        if line.target:
            text += verdict(f"{line.target}x", line.ratio >= line.target)
    elif line.ratio:
        text = f"we take {line.ratio:.2f}x as long"
        if line.target:
            text += verdict(f"{line.target}x", line.ratio <= line.target)
    else:
        if row.memory_limit and line.added is not None:
            limit = row.memory_limit()
            text += verdict(f"{memory_text(limit)} added", line.added <= limit)
        if row.other_target:
            figure, is_met = row.other_target()
            text += f" ({figure}: {'met' if is_met else 'MISSED'})"
        if row.time_limit:
            text += verdict(time_text(row.time_limit), median(line.seconds) <= row.time_limit)
    return text.strip()


def print_row(row: Row, lines: Sequence[Line]) -> None:
    layout = "  {:<38}{:>11}{:>8}{:>10}{:>10}  {}"
    print(f"\n{row.name}: {row.job}")
    print(layout.format("", "median", "spread", "peak", "added", "").rstrip())
    for line in lines:
        middle = median(line.seconds)
        cells = (
            f"floor: {line.label}" if line.role == "floor" else line.label,
            time_text(middle),
            f"{(max(line.seconds) - min(line.seconds)) / middle:.0%}",
            memory_text(line.peak),
            memory_text(line.added),
            remarks(row, line),
        )
        print(layout.format(*cells).rstrip(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="names, or patterns such as load-*")
    parser.add_argument("--list", action="store_true", help="only name the rows")
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each (default: 5)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every time to FILE")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios as an SVG file")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    rows = all_rows()
    for pattern in options.rows:
        if not any(fnmatch(row.name, pattern) for row in rows):
            parser.error(f"no row matches {pattern}; --list names them")
    measured = {}
    bars = []
    for row in rows:
        if not any(fnmatch(row.name, pattern) for pattern in options.rows or ["*"]):
            continue
        if options.list:
            print(f"{row.name:<26}{row.job}")
            continue
        lines = measure_row(row, options.rounds)
        print_row(row, lines)
        measured[row.name] = {"job": row.job, "lines": list(map(asdict, lines))}
        if options.json:
            options.json.write_text(json.dumps(measured, indent=2) + "\n")
        bars += [
            Bar(f"{row.name}, against {line.label}", line.ratio, line.target)
            for line in lines
            if line.role == "peer" and line.ratio
        ]
        if options.chart:
            options.chart.write_text(draw(bars))


if __name__ == "__main__":
    main()
