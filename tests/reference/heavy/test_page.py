"""The page of `diff --html`, in a browser."""

import shutil
import subprocess

import pytest
import torch

import statedict as sd

CLICKS = """<script>
document.querySelectorAll("th")[2].click();
search.value = "fc"; search.oninput();
const shown = [...body.rows].filter(row => !row.hidden).map(row => row.cells[1].textContent);
const dot = document.querySelector("canvas").getContext("2d").getImageData(0, 0, 1, 1).data;
document.body.textContent = [shown.join(" "), document.images.length, dot[2] < 200].join("|");
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_sorts_filters_and_draws(statedict, tmp_path):
    factors = {"fc1": 2, "<img src=x>": 9, "fc2": 5, "fc3": 1}
    sd.save(
        {name: torch.ones(4, 4) * factor for name, factor in factors.items()}, tmp_path / "a.pt"
    )
    sd.save(dict.fromkeys(factors, torch.ones(4, 4)), tmp_path / "b.pt")
    statedict.run("diff", "a.pt", "b.pt", "--html", page := tmp_path / "page.html", cwd=tmp_path)
    page.write_text(page.read_text() + CLICKS)
    alone = ["--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}"]
    shown = subprocess.check_output(
        ["chromium", "--headless", *alone, "--dump-dom", page.as_uri()], text=True, timeout=120
    )
    assert "<body>fc2 fc1 fc3|0|true" in shown
