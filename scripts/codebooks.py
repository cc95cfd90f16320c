"""Writes src/ops/kernels/codebooks.inc from the `gguf` package."""

import textwrap
from pathlib import Path

from gguf import quants

HEADER = """\
// Made by scripts/codebooks.py. Each codebook is its levels, and one digit for each value.
// The data is ggml's: Copyright (c) 2023-2024 The ggml authors, under the MIT licence.
"""


def main() -> None:
    text = HEADER
    for name in ("IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"):
        kind = getattr(quants, name)
        kind.init_grid()
        digits = "".join(str(kind.grid_map.index(value)) for value in kind.grid.flat)
        lines = "\n".join(f'"{line}"' for line in textwrap.wrap(digits, 96))
        levels = ", ".join(map(str, kind.grid_map))
        text += f".{name.lower()} = codebook({{{levels}}},\n{lines}),\n"
    (Path(__file__).parents[1] / "src/ops/kernels/codebooks.inc").write_text(text)


if __name__ == "__main__":
    main()
