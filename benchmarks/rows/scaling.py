"""Ten times the tensors should cost ten times as much. Our side is contenders/scaling.cpp."""

from harness import Floor, Row, cpp
from inputs import small_tensors

# Caches and hash tables make a large job a little dearer for each tensor; a square would be 100.
LINEAR = 15


def row(name: str, job: str, what: str) -> Row:
    return Row(
        name,
        f"500,000 small tensors from a .pt into a model's own, {what}",
        cpp("scaling", job, small_tensors("pt", 500_000)),
        [Floor("50,000 tensors", cpp("scaling", job, small_tensors("pt")), within=LINEAR)],
    )


ROWS = [
    row("scale-load", "right", "checksums on"),
    row("scale-wrong-names", "wrong", "where every name is wrong"),
]
