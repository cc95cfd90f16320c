"""New weights in a built ONNX model. heavy/test_refitted_models.py has ONNX Runtime."""

import numpy as np
import onnx
import onnx.reference
import pytest
import torch
from onnx import helper, numpy_helper
from package_checks import failure
from refitting import Convnet, Normalized, changed, export

import statedict as sd

pytestmark = pytest.mark.filterwarnings("ignore")


def graph_of(path, tensors, **options):
    held = [numpy_helper.from_array(t.contiguous().numpy(), name) for name, t in tensors.items()]
    model = helper.make_model(helper.make_graph([], "g", [], [], held), producer_name="test")
    onnx.save(model, path, **options)
    return path


def tensors_in(path):
    held = onnx.load(path).graph.initializer
    return {one.name: torch.tensor(numpy_helper.to_array(one)) for one in held}


def weights(seed):
    torch.manual_seed(seed)
    return {"a.w": torch.randn(4, 6), "b": torch.randn(4, 6), "c[$]": torch.randn(2, 3, 4)}


def exported(w):
    angles = torch.arange(5.0)[:, None] * (rates := 1e4 ** -torch.arange(0, 1, 0.25))
    return {
        **{"b": w["a.w"], "onnx::T$1": w["a.w"].t(), "half": w["b"].half()},
        **{"cut": w["a.w"][1:3].t(), "columns": w["b"][:, 2:], "flat": w["b"].view(1, 24, 1)},
        **{"joined": torch.cat([w["a.w"].t(), w["b"].t()], 1), "moved": w["c[$]"].permute(2, 0, 1)},
        **{
            "rows": w["b"][0].expand(1, 5, 6),
            "scale": torch.tensor(48**-0.5),
            "ids": torch.arange(3),
        },
        **{"mask": torch.full((4, 4), -torch.inf).triu(1), "rates": rates, "cos": angles.cos()},
    }


def test_each_way_of_moving_weights_is_made_again(tmp_path):
    graph, out = graph_of(tmp_path / "a.onnx", exported(weights(0))), tmp_path / "b.onnx"
    recipe = sd.refit(graph, weights(0), weights(1), out)
    assert out.read_bytes() == graph_of(tmp_path / "c.onnx", exported(weights(1))).read_bytes()
    made = sd.load(sd.transformed(sd.to_bytes(weights(2)), recipe.transforms))
    assert len(made) == 9 and all(made[name].equal(exported(weights(2))[name]) for name in made)


@pytest.mark.parametrize("in_one_file", [True, False])
def test_external_data_gets_files_of_its_own(statedict, tmp_path, in_one_file):
    options = {"size_threshold": 100, "all_tensors_to_one_file": in_one_file, "location": "a.bin"}
    graph = graph_of(
        tmp_path / "a.onnx", exported(weights(0)), save_as_external_data=True, **options
    )
    sd.save(weights(0), tmp_path / "old.pt")
    out, counts = tmp_path / f"{'long' * 40}.onnx", []
    for seed in (1, 2, 3):
        sd.save({"model": weights(seed)}, tmp_path / "new.pt")
        words = [
            "refit",
            graph,
            "--old",
            tmp_path / "old.pt",
            "--new",
            tmp_path / "new.pt",
            "-o",
            out,
        ]
        statedict(*words, "--key", "model", "--force", "--write-recipe", tmp_path / "recipe.json")
        assert sd.compare(tensors_in(out), exported(weights(seed)), rtol=0, atol=0)
        counts.append(len(list(tmp_path.iterdir())))
    assert len(set(counts)) == 1 and "--force" in statedict.error(*words)
    assert sd.compare(tensors_in(graph), exported(weights(0)), rtol=0, atol=0)
    assert sd.Recipe(tmp_path / "recipe.json").transforms


def test_what_could_be_wrong_is_refused(tmp_path):
    def refusal(tensors, old, new, **options):
        graph = graph_of(tmp_path / "a.onnx", tensors)
        said = str(failure("mismatch", sd.refit, graph, old, new, tmp_path / "b.onnx", **options))
        assert not (tmp_path / "b.onnx").exists()
        return said

    old, new = weights(0), weights(1)
    for fold in (old["b"].sum(0), old["b"].norm()):
        assert "computed from weights: fold" in refusal(old | {"fold": fold}, old, new)
    assert "not found in the graph: b" in refusal(old | {"b": old["a.w"]}, old, new)
    assert "were equal" in refusal(old | {"b": old["a.w"]}, old | {"b": old["a.w"].clone()}, new)
    ones = old | {"b": torch.ones(4, 6)}
    assert "plain number" in refusal(ones, ones, new)
    assert "only the new weights have d" in refusal(old, old, new | {"d": torch.rand(2)})
    assert "now [2]" in refusal(old, old, new | {"b": torch.rand(2)})
    graph = graph_of(tmp_path / "a.onnx", {"a.w": old["a.w"], "fold": old["b"][0] * 3})
    sd.refit(graph, old, new, graph, keep="fold", exclude="^[bc]")
    assert sd.compare(tensors_in(graph), {"a.w": new["a.w"], "fold": old["b"][0] * 3})


@pytest.mark.parametrize("dynamo", [False, True])
def test_folded_batch_norms_give_the_tuned_outputs(tmp_path, dynamo):
    torch.manual_seed(0)
    new, x = changed(old := changed(Convnet())), torch.randn(2, 3, 8, 8)
    sd.refit(export(old, x, tmp_path / "a.onnx", dynamo), old, new, out := tmp_path / "b.onnx")
    expected = onnx.reference.ReferenceEvaluator(str(export(new, x, tmp_path / "c.onnx", dynamo)))
    found = onnx.reference.ReferenceEvaluator(str(out))
    np.testing.assert_allclose(
        *(one.run(None, {"x": x.numpy()})[0] for one in (found, expected)), atol=1e-5
    )


@pytest.mark.parametrize("dynamo", [False, True])
def test_untrained_and_computed_weights_are_right_or_refused(tmp_path, dynamo):
    torch.manual_seed(0)
    for old, x in [
        (Convnet(), torch.randn(2, 3, 8, 8)),
        (changed(Normalized()), torch.randn(2, 4)),
    ]:
        graph, new = export(old, x, tmp_path / "a.onnx", dynamo), changed(old)
        try:
            sd.refit(graph, old, new, tmp_path / "b.onnx")
        except sd.Error as error:
            assert "could be wrong" in str(error)
            continue
        (found,) = onnx.reference.ReferenceEvaluator(str(tmp_path / "b.onnx")).run(
            None, {"x": x.numpy()}
        )
        np.testing.assert_allclose(found, new(x).detach(), atol=1e-5)
