"""Steps and recipes are the same in every front, and the command runs them in the order given."""

import inspect
import json

import gguf
import models
import pytest
import torch
from package_checks import failure

import statedict as sd
from statedict import transform as tf

RECIPE = {
    "steps": [
        {"step": "remap", "pattern": "^encoder\\.", "to": "enc."},
        {"step": "split", "tensors": "qkv", "into": ["q", "k", "v"], "axis": 0},
        {"step": "transpose", "tensors": "fc\\.weight$"},
    ]
}
PROGRAM = """
#include <fstream>
#include <sstream>
#include <statedict/recipe.hpp>
#include <statedict/save.hpp>
namespace sd = statedict;
int main() {
  std::stringstream text;
  text << std::ifstream("recipe.json").rdbuf();
  const sd::Recipe recipe(text.str());
  sd::save("cpp.pt", sd::transformed(sd::open("torch.pt"), recipe.transforms()));
  sd::save("cpp_back.pt", sd::open("cpp.pt"), {.transforms = recipe.reversed().transforms()});
}
"""
X = torch.arange(24.0).reshape(6, 4)


def test_a_recipe_and_its_reverse_in_every_front(statedict, run_cpp, saved, tmp_path):
    source = {"encoder.qkv.weight": X, "encoder.fc.weight": X + 1, "encoder.freqs": X[0]}
    path = saved(source)
    (recipe := tmp_path / "recipe.json").write_text(json.dumps(RECIPE))
    run_cpp(PROGRAM, tmp_path)
    statedict("convert", path, "command.pt", "--recipe", recipe, cwd=tmp_path)
    statedict("convert", "command.pt", "command_back.pt", "--reversed-recipe", recipe, cwd=tmp_path)
    there = sd.transformed(path, sd.Recipe(RECIPE).transforms)
    sd.save(there, tmp_path / "python.pt")
    sd.save(there, tmp_path / "python_back.pt", transforms=sd.Recipe(recipe).reversed().transforms)

    expected = {f"enc.{name}.weight": part for name, part in zip("qkv", X.chunk(3), strict=True)}
    expected |= {"enc.fc.weight": (X + 1).T, "enc.freqs": X[0]}
    for front in ("cpp", "command", "python"):
        torch.testing.assert_close(torch.load(tmp_path / f"{front}.pt"), expected, rtol=0, atol=0)
        torch.testing.assert_close(
            torch.load(tmp_path / f"{front}_back.pt"), source, rtol=0, atol=0
        )


def test_every_step_has_a_flag_a_function_and_a_paragraph(statedict, pytestconfig):
    flags = statedict("help", "convert").replace("--metadata ", "--set-metadata ")
    page = (pytestconfig.rootpath / "docs/steps.md").read_text()
    header = (pytestconfig.rootpath / "include/statedict/transform.hpp").read_text()
    for name in set(tf.__all__) - {"Transform", "apply", "combine"}:
        assert f"--{name.replace('_', '-')} " in flags
        assert f"`{name}" in page
        assert f"Transform {name}(" in header
    assert str(inspect.signature(tf.slice)) == "(tensors, axis, begin, end, step=1)"
    with pytest.raises(TypeError):
        tf.transpose("w", axes=1)
    error = failure("invalid_argument", sd.Recipe, {"steps": [{"step": "unstak"}]})
    assert "step 1" in str(error) and "'unstack'" in str(error)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--transpose x --remap x y --add y 0.5", {"y": X.T + 0.5}),
        ("--unstack x x.{} 1 --exclude x.[12]", {"x.0": X[:, 0], "x.3": X[:, 3]}),
        (r"--unstack x x.{} 0 --stack x\.\d y 1", {"y": X.T}),
        ("--shard x 0 1/4 --cast x bfloat16", {"x": X[2:4].bfloat16()}),
        ("--remap x y --include ^x", {"y": X}),
        ("--slice x 0 0:1 --add x 124 --quantize x int8 --dequantize", {"x": X[:1] + 124}),
    ],
)
def test_the_command_runs_steps_in_order(statedict, saved, tmp_path, words, expected):
    statedict("convert", saved({"x": X}), tmp_path / "out.pt", *words.split())
    torch.testing.assert_close(torch.load(tmp_path / "out.pt"), expected, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore")
def test_each_scale_belongs_to_the_adapter_before_it(statedict, tmp_path):
    name = "model.layers.0.self_attn.q_proj.weight"
    base = models.llama(tmp_path / "base")
    changes = []
    for seed, folder in enumerate("ab"):
        merged = models.adapted(base, tmp_path / folder, ["q_proj"], seed).merge_and_unload()
        changes.append(merged.state_dict()[name] - base.state_dict()[name])
    words = ["--merge-lora", "a", "--lora-scale", "2", "--merge-lora", "b"]
    words += ["--remap", "^model", "net"]
    statedict("convert", "base", "out.pt", *words, cwd=tmp_path)
    found = torch.load(tmp_path / "out.pt")[name.replace("model", "net")]
    torch.testing.assert_close(found, base.state_dict()[name] + 2 * changes[0] + changes[1])

    statedict("diff", "base", "out.pt", *words, cwd=tmp_path)
    second = [f"{word}-b" if word.startswith("--") else word for word in words]
    statedict("diff", "out.pt", "base", *second, cwd=tmp_path)
    assert statedict.run("diff", "out.pt", "base", *words[-3:], cwd=tmp_path).returncode == 1
    astray = ["--lora-scale", "2", "--merge-lora", "a", "--merge-lora", "b"]
    assert "must follow" in statedict.error("inspect", "base", *astray, cwd=tmp_path)

    steps = [tf.merge_lora(sd.open(tmp_path / "a"), 2), tf.merge_lora(tmp_path / "b")]
    assert sd.load(tmp_path / "base", transforms=steps)[name].equal(found)


def types_of(path):
    fields = gguf.GGUFReader(path).fields.items()
    return {k: (f.types[-1].name, f.contents()) for k, f in fields if not k.startswith("GGUF.")}


def test_gguf_keys_get_their_types(statedict, saved, tmp_path):
    (tmp_path / "template.jinja").write_text("{{ a }}\n=b")
    given = {
        "general.architecture=llama": ("STRING", "llama"),
        "llama.rope.scaling.factor=2": ("FLOAT32", 2),
        "llama.context_length=8192": ("UINT32", 8192),
        "llama.attention.head_count_kv=[2, 1]": ("UINT32", [2, 1]),
        "tokenizer.ggml.add_bos_token=False": ("BOOL", False),
        'general.tags=["a", "b"]': ("STRING", ["a", "b"]),
        "tokenizer.chat_template=@template.jinja": ("STRING", "{{ a }}\n=b"),
        "own.handle=@@me": ("STRING", "@me"),
        "own.number=3": ("STRING", "3"),
        "own.wide:i64=-3": ("INT64", -3),
        "own.bytes:u8=[1, 2]": ("UINT8", [1, 2]),
    }
    words = [word for item in given for word in ("--metadata", item)]
    statedict("convert", saved({"x": X}), "a.gguf", *words, cwd=tmp_path)
    expected = {item.split("=")[0].split(":")[0]: value for item, value in given.items()}
    assert types_of(tmp_path / "a.gguf") == expected
    assert statedict("show", tmp_path / "a.gguf", "llama.context_length") == "8192\n"

    words = ["--metadata-from", "a.gguf", "--metadata", "own.wide:none="]
    statedict("convert", "torch.pt", "b.gguf", *words, cwd=tmp_path)
    assert types_of(tmp_path / "b.gguf") == {k: v for k, v in expected.items() if k != "own.wide"}
    for wrong in ("llama.context_length=long", "own.small:u8=256"):
        assert " is not" in statedict.error(
            "convert", "b.gguf", "c.gguf", "--metadata", wrong, cwd=tmp_path
        )

    assert "own.wide" in statedict.run("diff", "a.gguf", "b.gguf", cwd=tmp_path).stdout
    statedict("diff", "a.gguf", "b.gguf", "--exclude", "wide", cwd=tmp_path)


def test_every_key_of_the_reference_gets_the_type_that_it_writes(tmp_path):
    writer, samples = (
        gguf.GGUFWriter(tmp_path / "theirs.gguf", "llama"),
        {"int": 8, "float": 0.5, "bool": True},
    )
    for name, method in inspect.getmembers(writer, inspect.ismethod):
        kinds = [one.annotation for one in inspect.signature(method).parameters.values()]
        if name.startswith("add_") and len(kinds) == 1 and kinds[0] in samples:
            method(samples[kinds[0]])
    theirs = writer.kv_data[0]
    assert len(theirs) > 100
    texts = {key: str(one.value) for key, one in theirs.items()}
    sd.save({"x": X}, tmp_path / "a.gguf", metadata=texts)
    found = {key: kind for key, (kind, _) in types_of(tmp_path / "a.gguf").items()}
    assert found == {key: one.type.name for key, one in theirs.items()}


def test_pad_regroup_and_exp_give_torchs_values_and_can_be_undone():
    x = torch.randn(14, 3, generator=torch.Generator().manual_seed(0))
    steps = [
        {"step": "regroup", "tensors": "x", "axis": 0, "parts": [2, 2, -1, 1], "begin": 2},
        {"step": "exp", "tensors": "x", "factor": -2},
        {"step": "pad", "tensors": "x", "axis": -1, "before": 1, "after": 2},
    ]
    recipe = sd.Recipe({"steps": steps})
    found = sd.load(sd.to_bytes({"x": x}), transforms=recipe.transforms)
    moved = torch.cat([x[:2], x[2:].view(2, 2, 3, 3).transpose(1, 2).reshape(12, 3)])
    torch.testing.assert_close(found["x"], torch.nn.functional.pad(-2 * moved.exp(), (1, 2)))
    back = sd.load(sd.to_bytes(found), transforms=recipe.reversed().transforms)
    torch.testing.assert_close(back["x"], x)
    failure(
        "range",
        sd.load,
        sd.to_bytes({"x": abs(found["x"])}),
        transforms=recipe.reversed().transforms,
    )


def test_pythons_metadata_keeps_its_types(tmp_path):
    given = {"a.count": 3, "b": -3, "c": 0.5, "d": True, "e": ["x", "y"], "f": [1, 2], "g": "7"}
    sd.save({"x": X}, tmp_path / "a.gguf", metadata=given)
    found = {
        key: (type(value), value) for key, value in sd.open(tmp_path / "a.gguf").metadata.items()
    }
    assert found == {key: (type(value), value) for key, value in given.items()}
