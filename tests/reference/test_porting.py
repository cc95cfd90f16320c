"""Runs the code of docs/porting.md, and checks that it prints what the page shows."""

import re
import shlex
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "porting.md").read_text()


def blocks(language):
    found = re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    assert found
    return found


def wording(text):
    """Without the numbers and bars, which follow the machine's rounding."""
    text = re.sub(r"all close;.*", "all equal", text)
    return re.sub(r"-?\d+(\.\d+)?e[-+]\d+|-?\d+\.\d+|[█·]+", "#", text).strip()


def test_the_page_works(statedict, run_cpp, recorder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "statedict", recorder)
        exec("".join(blocks("python")), {})

    for block in blocks("console"):
        command, _, shown = block.partition("\n...\n")
        assert shown in statedict(*shlex.split(command)[2:])

    outer = [block for block in blocks("cpp") if block.startswith(("#include", "struct"))]
    inner = [block for block in blocks("cpp") if block not in outer]
    output = run_cpp("".join([*outer, "int main() {\n", *inner, "}\n"]), tmp_path)
    for shown in blocks("text"):
        assert wording(shown) in wording(output), output
