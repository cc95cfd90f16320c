"""What `statedict scaffold` prints must compile, and load all of its file."""

import argparse
import re

import torch
from torch import nn

AWKWARD_NAMES = [
    *("class", "int", "and", "new", "self", "field", "std", "sd", "statedict", "Model", "Tensor"),
    *("errno", "linux", "stdin", "assert", "NULL", "EOF", "M_PI", "__LINE__", "_Upper", "B0"),
    *("statedict_visitor", "statedict_fields", "0", "007", "3d", "item0", "a-b", "a_b", "a b"),
    *("aB", "a_b2", 'quo"te', "back\\", "line\nbreak", "cr\rlf", "*/", "??/", "tab\t1", "nul\0x"),
    *("größe", "名前", "\u202e", "x" * 300, "x" * 301, ",", "(", "-1"),
]


def block(shortcut):
    parts = {"conv": nn.Conv2d(2, 2, 3, bias=False), "norm": nn.BatchNorm2d(2)}
    return nn.ModuleDict(parts | ({"shortcut": nn.Linear(2, 2)} if shortcut else {}))


def network():
    return nn.ModuleDict(
        {
            "blocks": nn.ModuleList([block(False), block(True), block(False)]),
            "mlp": nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 4)),
            "stem": nn.Sequential(nn.Conv2d(1, 2, 3), nn.Linear(2, 2)),
            "head": nn.Linear(4, 5),
        }
    )


def tensors(names):
    return {name: torch.randn(2) for name in names}


def test_it_folds_layers_and_shares_types(statedict, tmp_path):
    torch.save(network().state_dict(), tmp_path / "net.pt")
    code = statedict("scaffold", tmp_path / "net.pt", "--name", "Net")
    types = re.findall(r"struct (\w+)", code)
    assert types == ["Conv2d", "BatchNorm", "Linear", "Block", "Conv2d2", "Stem", "Net"]
    for line in (
        "std::vector<Block> blocks; // 3 elements",
        "std::optional<Linear> shortcut; // weight [2, 2]",
        "std::vector<std::optional<Linear>> mlp; // 3 elements: weight [4, ?]",
        "Linear head; // weight [5, 4]",
        "sd::Tensor weight; // float32 [2, 2, 3, 3]",
    ):
        assert line in re.sub(" +", " ", code)


def test_it_compiles_and_loads_whatever_the_names_hold(statedict, run_cpp, tmp_path):
    files = {
        "network": network().state_dict(),
        "members": tensors(AWKWARD_NAMES),
        "types": {name: tensors([name]) for name in AWKWARD_NAMES[::3]},
        "dots": tensors(
            ["", ".", "a", "a.b", "a.0", "b..c", "b.", ".d", "e" + ".e" * 40, "f.9999"]
        ),
        "bare": torch.randn(3),
        "list": [torch.randn(2), torch.randn(3)],
        "run": {
            "epoch": 4,
            "args": argparse.Namespace(lr=0.1, name="a", amp=True, betas=(0.9, 0.99), sizes=[1, 2]),
            "grid": [[torch.ones(1)], [torch.ones(2), torch.zeros(0)]],
            "counts": {0: 1, 1: 2},
            "tags": ["a", "b"],
        },
    }
    # Only its tensors can be expected back.
    partial = {"a": [torch.ones(1), None], "b": {}, "c": torch.ones(1, device="meta"), "d": 2**70}
    source = "#include <cassert>\n#include <cmath>\n#include <iostream>\n#include <termios.h>\n"
    source += "#include <statedict/statedict.hpp>\n"
    body = ""
    for name, content in (files | {"partial": partial}).items():
        torch.save(content, tmp_path / f"{name}.pt")
        code = statedict("scaffold", f"{name}.pt", cwd=tmp_path)
        load = re.search(r"//   (Model model;)\n//   (sd::load.*)", code)
        options = '{.include = {"^a.0"}}' if name == "partial" else "{}"
        source += f"namespace {name}_file {{\n{code}\nvoid run() {{ {load[1]} {load[2]}\n"
        source += f'std::cout << sd::compare(model, "{name}.pt", {options}) << "\\n"; }} }}\n'
        body += f"{name}_file::run();\n"
    output = run_cpp(f"{source}int main() {{ {body} }}", tmp_path)
    assert output.count("all equal") == len(files) + 1, output


def test_it_shows_the_options_that_load_a_selection(statedict, tmp_path):
    torch.save({"model": tensors(["a.w", "b"]), "none": {"x": None}}, tmp_path / "run.pt")
    code = statedict("scaffold", "run.pt", "--key", "model", "--remap", r"a\.", "", cwd=tmp_path)
    assert r'"run.pt", {.top_level_key = "model", .remap = {{"a\\.", ""}}});' in code
    assert "STATEDICT_FIELDS(Model, w, b)" in code
    assert "nothing to load" in statedict.error("scaffold", tmp_path / "run.pt", "--key", "none")
    assert "--name a b" in statedict.error("scaffold", tmp_path / "run.pt", "--name", "a b")
