"""Folding, averaging, int8 and the other transforms, from the command and from Python."""

import copy

import numpy as np
import pytest
import torch
from package_checks import failure
from torch import nn
from torch.nn.utils import fusion

import statedict as sd
from statedict import transform as tf

pytestmark = pytest.mark.filterwarnings("ignore::statedict.NoteWarning")


def normed(layer, norm):
    torch.manual_seed(0)
    for tensor in norm.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.01, 2)
    return nn.ModuleDict({"conv1": layer, "bn1": norm}).eval()


@pytest.mark.parametrize(
    ("layer", "norm", "shape"),
    [
        (nn.Conv2d(4, 6, 3, bias=False), nn.BatchNorm2d(6), (2, 4, 5, 5)),
        (nn.Conv1d(4, 6, 3, groups=2), nn.BatchNorm1d(6, affine=False), (2, 4, 5)),
        (nn.Linear(1000, 70), nn.BatchNorm1d(70, eps=1e-2), (2, 1000)),
        (nn.ConvTranspose2d(4, 4, 2), nn.BatchNorm2d(4), (2, 4, 3, 3)),
        (nn.ConvTranspose2d(4, 6, 2, groups=2, bias=False), nn.BatchNorm2d(6), (2, 4, 3, 3)),
    ],
    ids=str,
)
def test_a_folded_layer_gives_what_the_pair_gave(statedict, saved, tmp_path, layer, norm, shape):
    path, out = saved(normed(layer, norm).state_dict()), tmp_path / "out.pt"
    transposed = isinstance(layer, nn.ConvTranspose2d)
    option = "--fold-batch-norm" + "-transposed" * transposed
    rest = ["--batch-norm-eps", norm.eps, "--exclude", "tracked"]
    statedict("convert", path, out, option, r"conv(\d)$", "bn$1", *rest)
    folded = copy.deepcopy(layer)
    folded.bias = nn.Parameter(torch.empty(norm.num_features))
    nn.ModuleDict({"conv1": folded}).load_state_dict(torch.load(out))
    x = torch.randn(shape)
    torch.testing.assert_close(folded(x), norm(layer(x)), rtol=1e-4, atol=1e-5)
    if isinstance(layer, nn.Linear):
        torch.testing.assert_close(folded.weight, fusion.fuse_linear_bn_eval(layer, norm).weight)
    elif not transposed or layer.groups == 1:
        expected = fusion.fuse_conv_bn_eval(layer, norm, transposed)
        torch.testing.assert_close(folded.state_dict(), expected.state_dict())


def test_a_fold_that_does_not_fit_is_an_error(saved):
    def error(model, *rule):
        path = saved(model.state_dict())
        return str(failure("mismatch", sd.load, path, transforms=tf.fold_batch_norm(*rule)))

    model = normed(nn.ConvTranspose2d(4, 6, 2), nn.BatchNorm2d(6))
    assert "transposed convolution?" in error(model, "conv", "bn")
    assert "norm1.running_mean" in error(model, "conv", "norm")
    assert "matches no tensor" in error(model, "weight", "bn")
    model["bn1"].gamma = nn.Parameter(torch.ones(6))
    assert "bn1.gamma" in error(model, "conv", "bn")
    del model["bn1"].gamma
    model.update({"conv1": nn.Linear(2, 6), "conv2": nn.Linear(2, 6)})
    assert "another tensor already" in error(model, r"conv\d", "bn1")


def run_at(step):
    torch.manual_seed(step)
    tied = torch.randn(300, 301)
    tensors = {"a": tied, "b": tied, "half": torch.randn(5).bfloat16(), "count": torch.tensor(step)}
    tensors |= {"mask": torch.tensor([0.1, -torch.inf]), "z": torch.randn(3, dtype=torch.cfloat)}
    return {"model": tensors, "step": torch.tensor(float(step)), "epoch": step}


@pytest.mark.parametrize("weights", [(1, 1, 1), (1, 0, 3), (-1, 1, 1), (-2, -1, -1)])
def test_an_average_is_the_weighted_mean(statedict, tmp_path, weights):
    runs = [run_at(step) for step in (1, 2, 3)]
    paths = [tmp_path / name for name in ("1.pt", "2.safetensors", "3.pt")]
    for run, path in zip(runs, paths, strict=True):
        sd.save(run, path)
    statedict("average", *paths, "-o", tmp_path / "o.pt", "--weights", ",".join(map(str, weights)))
    expected = run_at(3)
    for name in ("a", "b", "half", "z"):
        parts = [run["model"][name] for run in runs]
        wide = torch.cdouble if name == "z" else torch.double
        total = sum(w * part.to(wide) for w, part in zip(weights, parts, strict=True))
        expected["model"][name] = (total / sum(weights)).to(parts[0].dtype)
    for found in (torch.load(tmp_path / "o.pt"), sd.load(sd.average(paths, weights))):
        torch.testing.assert_close(found, expected, rtol=2e-7, atol=1e-12)
    sd.save(sd.average(paths[::2]), tmp_path / "o.pt")
    found = torch.load(tmp_path / "o.pt")["model"]
    assert found["a"].data_ptr() == found["b"].data_ptr()


def test_an_average_lists_what_differs(statedict, tmp_path):
    a, b, one = tmp_path / "a.pt", tmp_path / "b.npz", torch.ones(2)
    sd.save({"w": one.half(), "shape": one, "kind": one, "first": one}, a)
    sd.save({"w": one * 2, "shape": one[:1], "kind": one.int(), "last": one}, b)
    said = statedict.error("average", a, b, "-o", tmp_path / "o.pt")
    assert [line.split()[0] for line in said.splitlines()[1:]] == ["shape", "kind", "last", "first"]
    statedict("average", a, b, "-o", tmp_path / "o.pt", "--include", "w")
    torch.testing.assert_close(torch.load(tmp_path / "o.pt"), {"w": one * 1.5})
    for weights in ([1], [1, -1], [1, float("nan")]):
        failure("invalid_argument", sd.average, [a, a], weights)
    sd.save({"w": one}, a, transforms=tf.quantize("w", "int8"))
    assert "quantized" in str(failure("unsupported", sd.average, [a, a]))


def test_int8_is_pytorchs_per_channel_quantization(statedict, saved, tmp_path):
    weight = torch.randn(70, 3, 1001)
    weight[1] = 0
    path = saved({"w": weight, "b": torch.ones(2)})
    statedict(
        "convert", path, out := tmp_path / "q.pt", "--quantize", "w", "int8", "--dtype", "float16"
    )
    scales = weight.abs().amax((1, 2), keepdim=True) / 127
    scales[1] = 1
    expected = {"w": (weight / scales).round().char(), "w_scale": scales, "b": torch.ones(2).half()}
    for found in (
        torch.load(out),
        sd.load(path, transforms=tf.quantize("w", "int8"), precision="float16"),
    ):
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
    zeros = torch.zeros(70, dtype=torch.int32)
    theirs = torch.fake_quantize_per_channel_affine(weight, scales.flatten(), zeros, 0, -127, 127)
    assert (found["w"] * scales != theirs).sum() < 5  # It multiplies by the reciprocal.
    weight[5, 0, 0] = torch.nan
    assert "row 5" in str(
        failure("range", sd.load, saved(weight), transforms=tf.quantize("", "int8"))
    )


@pytest.mark.parametrize("name", ["q.pt", "q.safetensors"])
def test_our_own_int8_dequantizes(tmp_path, name):
    flat = {"a.weight": torch.randn(4, 3, 5), "b.weight": torch.randn(6), "bias": torch.ones(2)}
    for tree, key in ((flat, None), ({"model": flat, "epoch": 1}, "model")):
        sd.save(tree, path := tmp_path / name, transforms=tf.quantize("weight", "int8"))
        expected = sd.load(path, top_level_key=key)
        for weight in ("a.weight", "b.weight"):
            expected[weight] = expected[weight] * expected.pop(f"{weight}_scale")
        found = sd.load(path, top_level_key=key, dequantize=True)
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


X = torch.arange(24.0).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("words", "rules", "expected"),
    [
        ("--transpose x", [tf.transpose("x")], {"x": X.mT}),
        (
            "--reshape x -1,2,2 --permute x 1,2,0 --reshape x 3,8",
            [tf.reshape("x", (-1, 2, 2)), tf.permute("x", (1, 2, 0)), tf.reshape("x", (3, 8))],
            {"x": X.reshape(6, 2, 2).permute(1, 2, 0).reshape(3, 8)},
        ),
        ("--slice x -1 -3:4:2", [tf.slice("x", -1, -3, 4, 2)], {"x": X[..., 1::2]}),
        ("--split x a,b 0", [tf.split("x", ["a", "b"])], {"a": X[:1], "b": X[1:]}),
        (
            "--split x a=1,b=2 1 --concatenate b a y 1",
            [tf.split("x", ["a", "b"], 1, [1, 2]), tf.concatenate("b", "a", "y", 1)],
            {"y": X.roll(-1, 1)},
        ),
    ],
)
def test_rules_run_in_order_wherever_they_are_given(
    statedict, saved, tmp_path, words, rules, expected
):
    path, out, words = saved({"x": X}), tmp_path / "out.pt", words.split()
    statedict("convert", *words, path, out)
    torch.testing.assert_close(torch.load(out), expected)
    torch.testing.assert_close(sd.load(path, transforms=rules), expected)
    sd.save({"x": X}, out, transforms=rules)
    assert statedict.run("diff", path, out).returncode == 1
    statedict("diff", path, out, *words)
    statedict("diff", out, path, *(word + "-b" * word.startswith("--") for word in words))
    listed = statedict.json("inspect", path, *words)["tensors"]
    assert {t["name"]: tuple(t["shape"]) for t in listed} == {
        k: v.shape for k, v in expected.items()
    }
    assert "matches no tensor" in statedict.error("diff", path, out, "--transpose", "typo")


def test_weight_norm_from_the_command(statedict, saved, tmp_path):
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(3, 4))
    statedict("convert", saved(layer.state_dict()), tmp_path / "o.pt", "--fold-weight-norm", "")
    torch.testing.assert_close(torch.load(tmp_path / "o.pt")["weight"], layer.weight.detach())


def test_mixed_floats_join_only_under_a_precision(saved):
    parts = {"q": torch.randn(2, 3), "k": torch.randn(1, 3).bfloat16()}
    path, rule = saved(parts), tf.concatenate("q", "k", "qk")
    failure("mismatch", sd.load, path, transforms=rule)
    found = sd.load(path, transforms=rule, precision="float16")
    assert found["qk"].equal(torch.cat([part.half() for part in parts.values()]))


def test_python_functions_get_the_frameworks_tensors(saved, tmp_path):
    tensors = {"l.a": X, "l.b": X + 1, "other": X.bfloat16()}
    rules = [
        tf.combine(r"\.a$", ".b", [".sum", ".t"], lambda ab: (ab[0] + ab[1], ab[0].swapaxes(0, 1)))
    ]
    found = sd.load(saved(tensors), "numpy", transforms=rules)
    np.testing.assert_array_equal(found["l.t"], X.swapaxes(0, 1))
    sd.save(tensors, tmp_path / "o.pt", transforms=[*rules, tf.apply("other", torch.neg)])
    expected = {"l.sum": 2 * X + 1, "l.t": X.swapaxes(0, 1), "other": -X.bfloat16()}
    torch.testing.assert_close(torch.load(tmp_path / "o.pt"), expected)
    with pytest.raises(ZeroDivisionError):
        sd.load(saved(tensors), transforms=tf.apply("other", lambda _: 1 / 0))
    too_few = tf.combine("l.a", "l.b", ["x", "y"], sum)
    assert "1 tensor for 2 names" in str(
        failure("invalid_argument", sd.load, saved(tensors), transforms=too_few)
    )
