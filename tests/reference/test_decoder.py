"""examples/llama on a tiny random Llama, and what docs/porting.md says that the tool prints."""

import importlib.util
import re
import subprocess
from pathlib import Path

import pytest
import torch
from torch.nn import functional

import statedict as sd

ROOT = Path(__file__).parents[2]
SDPA = "model.layers.0.self_attn.scaled_dot_product_attention"
SLIPS = {
    "pairs": (
        "model.layers.0.self_attn.apply_rotary_pos_emb:output.0",
        "axis 2: only index 0 matches",
    ),
    "theta": ("model.rotary_emb", "axis 1: only index 0 matches"),
    "heads": (SDPA, "axis 1: 0, 4 and 8 match"),
    "mask": (SDPA, "axis 2: only index 9 matches"),
    "scale": (SDPA, "axis 2: only index 0 matches"),
}


@pytest.fixture(scope="module")
def example():
    spec = importlib.util.spec_from_file_location(
        "example", ROOT / "examples/llama/record_llama.py"
    )
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.fixture(scope="module")
def folder(example, tmp_path_factory):
    made = tmp_path_factory.mktemp("llama")
    example.write_reference(made, example.tiny(made), torch.randperm(100)[None, :10])
    return made


@pytest.fixture(scope="module")
def reports(build, folder):
    def run(slip):
        words = [build / "examples/llama/llama", folder, slip]
        result = subprocess.run(words, capture_output=True, text=True, check=False)
        assert result.returncode == bool(slip), result.stdout + result.stderr
        return result.stdout

    return {slip: run(slip) for slip in ["", *SLIPS]}


def test_the_port_is_right_and_each_slip_is_pinned_to_its_place(reports):
    assert "tokens are those of transformers" in reports[""]
    assert "never checked" not in reports[""]
    verdicts = set()
    for slip, (place, location) in SLIPS.items():
        assert reports[slip].startswith(f"first bad: {place}: ")
        assert location in reports[slip] and len(reports[slip].splitlines()) < 30
        assert "if this is rounding" not in reports[slip]
        verdicts.add((place, re.search("axis .*", reports[slip])[0]))
    assert len(verdicts) == 5


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_decode_step_has_its_cache_as_it_was(example, statedict, folder, tmp_path):
    model, original = example.tiny(tmp_path), functional.scaled_dot_product_attention
    ((name, cache),) = example.with_cache(model).items()
    model(torch.arange(5)[None], **{name: cache})
    before = cache.layers[1].keys.clone()
    with sd.record(model, tmp_path / "a.pt", include=r"layers\.1", depth=4):
        model(torch.tensor([[7]]), attention_mask=torch.ones(1, 6), **{name: cache})
    values = torch.load(tmp_path / "a.pt")
    assert values[":input"][name]["layers"][1]["keys"].equal(before)
    assert values[":output"][name]["layers"][1]["keys"].shape[2] == 6
    inside = ["", ".input_layernorm", ".self_attn", ".post_attention_layernorm", ".mlp"]
    inside.append(".self_attn.scaled_dot_product_attention")
    assert {key.split(":")[0] for key in values} == {"", *(f"model.layers.1{n}" for n in inside)}
    assert functional.scaled_dot_product_attention is original
    assert "layers.{0..2} (3 times)" in statedict("inspect", folder / "reference.pt")
    with (
        pytest.raises(ValueError, match="no function typo"),
        sd.record(model, "", functions="typo"),
    ):
        pass


def differences(statedict, folder):
    x = torch.randn(6, 576, generator=torch.manual_seed(0))
    rows, blocks = x.clone(), (x + 1).view(6, 9, 64)
    rows[[1, 4]] += 1
    blocks[:, ::4] = x.view(6, 9, 64)[:, ::4]
    pairs = {
        "rows": (rows, x),
        "blocks": (blocks.view(6, 576), x),
        "order": (x.view(6, 3, 192)[:, [1, 0, 2]].reshape(6, 576), x),
        "pairs": (x.view(6, 9, 2, 32).mT.reshape(6, 576), x),
        "square": (x[:, :6].t(), x[:, :6]),
        "nhwc": (x.view(1, 6, 24, 24).permute(0, 2, 3, 1), x.view(1, 6, 24, 24)),
        "scaled": (x * 8, x),
        "relu": (x, x.relu()),
        "noise": (x + torch.randn_like(x) / 1000, x),
    }
    for side, name in enumerate("ab"):
        sd.save({key: pair[side] for key, pair in pairs.items()}, folder / f"{name}.pt")
    return {
        key: statedict.run("diff", "a.pt", "b.pt", "--include", key, cwd=folder).stdout
        for key in pairs
    }


def test_each_dead_end_is_what_the_tool_prints(statedict, reports, tmp_path):
    printed = "".join([*reports.values(), *differences(statedict, tmp_path).values()])
    table = (
        (ROOT / "docs/porting.md")
        .read_text()
        .partition("## Common mistakes")[2]
        .partition("\n#")[0]
    )
    rows = [
        re.findall("`(.*?)`", line.split("|")[1])
        for line in table.splitlines()
        if line[:3] == "| `"
    ]
    assert len(rows) == table.count("\n|") - 2 > 10
    for phrase in (phrase for row in rows for phrase in row):
        assert phrase in printed


def test_diff_judges_by_norm_and_ranks_by_it(statedict, tmp_path):
    x = torch.randn(1000)
    a, b = tmp_path / "a.pt", tmp_path / "b.pt"
    sd.save({"same": x, "little": x * 1.01, "much": x * 1.1, "ids": torch.tensor([1000, 2001])}, a)
    sd.save({"same": x, "little": x, "much": x, "ids": torch.tensor([1000, 2000])}, b)
    statedict("diff", a, b, "--norm", 0.11, "--exclude", "ids")
    said = statedict.run("diff", a, b, "--norm", 0.02).stdout
    assert re.findall(r"^  (\w+):", said, re.MULTILINE) == ["much", "ids"]
    ranked = statedict.run("diff", a, b, "--sort").stdout.splitlines()[3:]
    assert [line.split()[-1] for line in ranked] == ["much", "little", "ids", "same"]
    assert ranked[0].startswith("1.0e-01")


def test_the_page_stays_small_and_names_stay_text(statedict, tmp_path):
    for name, value in [("a.pt", torch.zeros(32, 96)), ("b.pt", torch.ones(32, 96))]:
        sd.save({f"<img src='{i}'>" + '"' * 400: value for i in range(3000)}, tmp_path / name)
    statedict.run("diff", "a.pt", "b.pt", "--html", "page.html", cwd=tmp_path)
    page = (tmp_path / "page.html").read_text()
    assert 3e6 < len(page.encode()) < 5e6
    assert "<img" not in page and "more are left out" in page
