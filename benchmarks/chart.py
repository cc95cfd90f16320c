"""Draws how many times as fast as its peer each row is, as an SVG bar chart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

WIDTH, LABEL_WIDTH, MARGIN, STEP = 860, 400, 56, 24


@dataclass(frozen=True)
class Bar:
    label: str
    ratio: float
    target: float | None


def draw(bars: Sequence[Bar]) -> str:
    """The axis is logarithmic, and bars grow from 1, where we and the peer are equally fast."""
    values = [1.0, *(bar.ratio for bar in bars), *(bar.target or 1 for bar in bars)]
    low, high = math.floor(math.log2(min(values))), math.ceil(math.log2(max(values) * 1.01))
    bottom = MARGIN + STEP * len(bars)

    def x(ratio: float) -> float:
        share = (math.log2(ratio) - low) / (high - low)
        return round(LABEL_WIDTH + share * (WIDTH - LABEL_WIDTH - MARGIN), 1)

    def text(left: float, top: float, anchor: str, words: str) -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 32}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(WIDTH / 2, 28, "middle", "Times as fast as the peer. A black mark is the target."),
    ]
    for power in range(low, high + 1):
        parts.append(f'<path d="M{x(2**power)} {MARGIN}V{bottom}" stroke="#ddd"/>')
        parts.append(text(x(2**power), bottom + 18, "middle", f"{2**power:g}"))
    for index, bar in enumerate(bars):
        top = MARGIN + STEP * index + 4
        colour = "#d9822b" if bar.target and bar.ratio < bar.target else "#2b7bba"
        parts.append(text(LABEL_WIDTH - 10, top + 12, "end", bar.label))
        parts.append(f'<path d="M{x(1)} {top}H{x(bar.ratio)}v16H{x(1)}z" fill="{colour}"/>')
        if bar.target:
            parts.append(
                f'<path d="M{x(bar.target)} {top - 2}v20" stroke="black" stroke-width="2"/>'
            )
        end = x(max(1, bar.ratio, bar.target or 1))
        parts.append(text(end + 6, top + 12, "start", f"{bar.ratio:.1f}x"))
    return "\n".join([*parts, "</svg>", ""])
