"""`statedict diff` against `torch.testing.assert_close`."""

import json
import math

import pytest
import torch
from safetensors.torch import save_file


@pytest.fixture
def diff(statedict, tmp_path):
    """The exit status, and the JSON of each name."""

    def run(actual, expected, *options):
        torch.save(actual, tmp_path / "a.pt")
        torch.save(expected, tmp_path / "b.pt")
        result = statedict.run("diff", tmp_path / "a.pt", tmp_path / "b.pt", "--json", *options)
        assert result.returncode in (0, 1), result.stderr
        report = json.loads(result.stdout)
        assert report["equal"] == (result.returncode == 0)
        return result.returncode, {value["name"]: value for value in report["values"]}

    torch.manual_seed(0)
    return run


def is_close(actual, expected):
    try:
        torch.testing.assert_close(actual, expected, check_dtype=False)
    except AssertionError:
        return False
    return True


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("size", [1e-6, 1e-20])
def test_small_values_are_judged_by_their_own_size(diff, dtype, size):
    values = (torch.rand(3000) * size).to(dtype)
    others = {"zeros": values * 0, "flipped": values.flip(0), "doubled": values * 2}
    others |= {"rounded": (values.double() * (1 + 1e-8)).float()}
    for sides in ((others, dict.fromkeys(others, values)), (dict.fromkeys(others, values), others)):
        found = diff(*sides)[1]
        assert [name for name in others if found[name]["mismatches"] == 0] == ["rounded"]
    assert diff(others, dict.fromkeys(others, values), "--atol", 1e-5)[0] == 0


def test_small_numbers_differ_and_small_halves_are_rounded(diff):
    assert diff({"eps": 1e-8}, {"eps": 1e-9})[0] == 1
    values = torch.rand(64) * 2e-6
    assert diff({"w": values.half()}, {"w": values})[0] == 0
    assert diff({"w": (values / 1000).half()}, {"w": values / 1000})[0] == 1


def test_default_tolerances_are_those_of_assert_close(diff):
    dtypes = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64]
    actual, expected = {}, {}
    for first in [*dtypes, torch.int32]:
        for second in [*dtypes, torch.int64]:
            for size in (1e-3, 300):
                for step in range(1, 9):
                    name = f"{first} {second} {size} {step}"
                    x = torch.full((3,), size, dtype=torch.float64)
                    actual[name], expected[name] = (x * (1 + 4 * 0.1**step)).to(first), x.to(second)
    _, values = diff(actual, expected)
    ours = {name: value["difference"] == "none" for name, value in values.items()}
    assert ours == {name: is_close(actual[name], expected[name]) for name in expected}


def test_counts_and_extremes_match_pytorch(diff):
    expected = torch.randn(700, 3, 500).permute(2, 0, 1)
    actual = expected + 1e-5 * torch.randn(expected.shape)
    status, values = diff(actual, expected)
    value = values["tensor"]
    actual, expected = actual.double(), expected.double()
    assert status == 1
    assert value["mismatches"] == (~torch.isclose(actual, expected, 1.3e-6, 1e-5)).sum()
    error = (actual - expected).abs()
    for key, errors in {"absolute": error, "relative": error / expected.abs()}.items():
        index = tuple(value[key]["index"])
        assert value[key]["error"] == errors.max() == errors[index]
        assert float(value[key]["actual"]) == pytest.approx(actual[index].item(), rel=1e-7)
    assert "diagnosis" not in value


def test_it_prints_differences_across_formats(statedict, tmp_path):
    weight, bias = torch.arange(9.0).view(3, 3), torch.randn(3)
    torch.save({"fc.weight": weight, "fc.bias": bias, "epoch": 4}, tmp_path / "net.pt")
    port = {"fc.weight": weight.T.contiguous(), "fc.bias": bias.half()}
    save_file(port, tmp_path / "port.safetensors")
    result = statedict.run("diff", "port.safetensors", "net.pt", cwd=tmp_path)
    assert result.returncode == 1
    assert result.stdout == (
        "port.safetensors (actual) against net.pt (expected)\n"
        "2 differences in 3 names\n"
        "  fc.weight: 6 of 9 elements differ by more than rtol 1.3e-06, atol 1e-05\n"
        "    largest absolute error 4 at [0, 2]: 6, expected 2\n"
        "    largest relative error 2 at [0, 1]: 3, expected 1\n"
        "    transposed: actual is expected.transpose(0, 1)\n"
        "  epoch: only in expected: 4\n"
    )
    arguments = ("diff", "port.safetensors", "net.pt", "--include", "bias")
    assert "all close" in statedict(*arguments, cwd=tmp_path)


def test_options(diff):
    x = torch.randn(50)
    assert diff(x.half(), x)[0] == 0
    assert diff(x.half(), x, "--rtol", 0, "--atol", 0)[1]["tensor"]["diagnosis"] == "rounding"
    assert diff(x + 0.01, x, "--atol", 0.02)[0] == 0
    nan = torch.tensor([1, math.nan])
    assert diff(nan, nan)[0] == 0
    assert diff(nan, nan, "--no-equal-nan")[1]["tensor"]["absolute"]["error"] == "inf"
    run = {"model": {"w": x}, "ema": {"w": 2 * x}}
    assert diff(run, {"w": x}, "--key", "model")[0] == 0
    assert diff(run, run, "--key", "ema", "--key-b", "model")[1]["w"]["diagnosis"] == "scaled"
    assert diff({"module.w": x}, {"w": x}, "--remap", r"^module\.", "")[0] == 0
    assert diff({"w": x}, {"net.w": x}, "--remap", "^", "net.")[0] == 0


def test_plain_values_and_odd_tensors(diff):
    dense = torch.tensor([[0.0, 2.0], [3.0, 0.0]])
    same = {"none": None, "big": 2**70, "bigs": [2**70, 1], "b": b"x", "empty": torch.ones(0, 2)}
    pairs = {
        "big+1": (2**70 + 1, 2**70),
        "bigs+1": ([2**70 + 1, 1], [2**70, 1]),
        "text": ("x" * 999 + "a", "x" * 999 + "b"),
        "none or zero": (None, 0),
        "empties": (torch.ones(0, 2), torch.ones(0, 3)),
        "imaginary": (torch.tensor([1 + 1j]), torch.tensor([1 - 1j])),
    }
    actual = same | {"sparse": dense.to_sparse()} | {name: a for name, (a, _) in pairs.items()}
    expected = same | {"sparse": dense} | {name: b for name, (_, b) in pairs.items()}
    _, values = diff(actual, expected)
    assert [name for name, value in values.items() if value["difference"] != "none"] == list(pairs)


def test_what_cannot_be_compared_is_an_error(statedict, tmp_path):
    good, meta, empty, damaged = (tmp_path / f"{name}.pt" for name in "abcd")
    weight = torch.randn(100)
    torch.save({"w": weight}, good)
    torch.save({"w": weight.to("meta")[:5]}, meta)
    torch.save({}, empty)
    damaged.write_bytes(good.read_bytes().replace(weight[:2].numpy().tobytes(), bytes(8)))
    assert "nothing to compare" in statedict.error("diff", empty, empty)
    assert "filters leave no name" in statedict.error("diff", good, good, "--include", "typo")
    assert "atol is -1" in statedict.error("diff", good, good, "--atol=-1")
    for other in (good, meta):
        assert "b.pt" in statedict.error("diff", other, meta)
    assert "d.pt" in statedict.error("diff", good, damaged)
    assert statedict.run("diff", good, damaged, "--no-verify").returncode == 1


@pytest.mark.parametrize(
    ("dtype", "low"),
    [(dtype, torch.finfo(dtype).min) for dtype in (torch.half, torch.float, torch.double)]
    + [(torch.float, -1e9), (torch.float, -1e4), (torch.bfloat16, -1e4)],
)
def test_a_mask_does_not_count_in_a_norm(diff, dtype, low):
    mask = torch.full((40, 40), low, dtype=dtype).triu(1)
    scores, other = torch.randn(2, 40, 40).to(dtype)
    actual = {"near": scores * 1.01 + mask, "other": other + mask, "unmasked": scores}
    _, values = diff(actual, dict.fromkeys(actual, scores + mask), "--norm", 0.05)
    seen = (other.double() - scores).tril().norm() / scores.double().tril().norm()
    assert values["other"]["error"] == pytest.approx(seen.item(), rel=1e-3)
    assert values["near"]["error"] < 0.05 < float(values["unmasked"]["error"])


def test_it_names_the_key_of_a_run(statedict, tmp_path):
    run, weights = tmp_path / "run.pt", tmp_path / "weights.pt"
    state = torch.nn.Linear(3, 2).state_dict()
    torch.save({"step": 3, "nets": {"actor": state}}, run)
    torch.save(state, weights)
    for files in [(run, weights), (weights, run)]:
        assert "under 'nets.actor'; give that as --key" in statedict.run("diff", *files).stderr
        statedict("diff", *files, "--key", "nets.actor")
    assert "--key" in statedict.error("average", weights, run, "-o", tmp_path / "mean.pt")
    torch.save({"other": torch.ones(1)}, run)
    assert "--key" not in statedict.run("diff", run, weights).stderr
