"""Codes are never taken for weights, and no step ruins a number."""

import collections
import copy
import json
import random

import gguf
import models
import pytest
import safetensors.torch
import torch
from package_checks import failure
from servers import KEY, S3, SECRET
from torch import nn

import statedict as sd
from statedict import transform as tf

pytestmark = pytest.mark.filterwarnings("ignore")
QUERY = "model.layers.0.self_attn.q_proj.weight"


@pytest.fixture
def fp8(tmp_path):
    """The folder, its tensors, and the model that they stand for."""
    model = models.llama()
    return tmp_path / "fp8", models.as_fp8(model, tmp_path / "fp8"), model


def test_a_float_model_gets_the_weights(fp8, tmp_path):
    folder, tensors, model = fp8
    torch.save({"model": tensors, "step": 1}, folder / "run.pt")
    for source, options in [
        (folder, {}),
        (folder / "run.pt", {}),
        (folder, {"include": "weight$"}),
    ]:
        sd.load_into(other := models.llama(seed=1), source, **options)
        torch.testing.assert_close(other.state_dict(), model.state_dict())
    sd.load_into(engine := {name: torch.zeros_like(t) for name, t in tensors.items()}, folder)
    assert engine[QUERY].float().equal(tensors[QUERY].float())
    torch.save(tensors, tmp_path / "alone.pt")
    assert "config.json" in str(failure("unsupported", sd.load_into, other, tmp_path / "alone.pt"))


def test_a_cast_leaves_codes_and_scales(fp8, tmp_path):
    folder, tensors, _ = fp8
    sd.save(tensors, tmp_path / "a.pt", precision="bfloat16")
    cast = sd.transformed(folder, [tf.remap("_scale_inv", "_s"), tf.cast("", "bfloat16")])
    for found in (
        torch.load(tmp_path / "a.pt"),
        sd.load(folder, precision="bfloat16"),
        sd.load(cast),
    ):
        kinds = collections.Counter(tensor.dtype for tensor in found.values())
        assert kinds == {torch.float8_e4m3fn: 14, torch.float32: 14, torch.bfloat16: 7}
    failure("mismatch", sd.transformed, folder, tf.cast("q_proj.weight$", "float16"))
    failure("unsupported", sd.average, [tmp_path / "a.pt"] * 2)


def test_diff_compares_weights_with_weights(statedict, fp8, saved):
    folder, _, model = fp8
    statedict("diff", folder, saved(model.state_dict()))
    statedict("diff", saved(model.state_dict()), folder)


def test_a_damaged_config_does_not_hide_codes(fp8):
    (fp8[0] / "config.json").write_text("{")
    assert "config.json" in str(failure("corrupt", sd.open, fp8[0]))


def test_scales_in_attributes_travel_with_their_codes(statedict, tmp_path):
    for name, largest in (("a", 127.0), ("b", 254.0)):
        codes = torch.arange(6, dtype=torch.int8).reshape(2, 3)
        codes.SCB = torch.full([2], largest)
        torch.save({"fc.weight": codes}, tmp_path / f"{name}.pt")
    assert statedict.run("diff", "a.pt", "b.pt", cwd=tmp_path).returncode == 1
    statedict("convert", "b.pt", "b.safetensors", cwd=tmp_path)
    for name in ("b.pt", "b.safetensors"):
        torch.testing.assert_close(
            sd.load(tmp_path / name, dequantize=True), {"fc.weight": codes * 2.0}
        )


@pytest.mark.parametrize(
    ("large", "dtype"), [(7e4, "float16"), (3.4e38, "bfloat16"), (7e4, "float8_e5m2")]
)
def test_no_finite_value_becomes_infinite(saved, tmp_path, large, dtype):
    path = saved({"mask": torch.tensor([-torch.inf]), "w": torch.tensor([1.0, large])})
    failure("range", sd.load, path, precision=dtype)
    assert "w: 1 value" in str(
        failure("range", sd.save, sd.open(path), tmp_path / "o.pt", precision=dtype)
    )
    assert not (tmp_path / "o.pt").exists()
    sd.save(sd.open(path), tmp_path / "o.pt", precision=dtype, keep_precision="w")
    model = {"mask": torch.zeros(1), "w": torch.zeros(2, dtype=getattr(torch, dtype))}
    failure("range", sd.load_into, model, path)
    assert model["mask"].item() == 0


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.RMSprop, torch.optim.Adagrad])
def test_a_cast_spares_what_it_would_ruin(net, saved, tmp_path, kind):
    optimizer = kind(net.parameters())
    (net(torch.randn(5, 3)).square().sum() * 1e-6).backward()
    optimizer.step()
    bias = {"mlp.gate.e_score_correction_bias": torch.rand(3)}
    run = {"model": net.state_dict() | bias, "opt": optimizer.state_dict()}
    sd.save(run, tmp_path / "o.pt", precision="float16")
    for found in (torch.load(tmp_path / "o.pt"), sd.load(saved(run), precision="float16")):
        assert found["model"]["0.weight"].dtype == torch.float16
        torch.testing.assert_close(found["opt"]["state"], run["opt"]["state"], rtol=0, atol=0)
        assert all(found["model"][name].equal(tensor) for name, tensor in bias.items())
    asked = sd.load(saved(run), transforms=tf.cast("correction_bias", "float16"))
    assert asked["model"][next(iter(bias))].dtype == torch.float16


def test_a_llama_cpp_model_stays_one_that_runs(statedict, tmp_path):
    tensors = {"blk.0.attn_q.weight": torch.randn(32, 32), "blk.0.attn_norm.weight": torch.ones(32)}
    metadata = {"general.architecture": "llama", "general.file_type": "0"}
    sd.save(tensors, tmp_path / "a.gguf", metadata=metadata)
    for words, kind, number in [("--dtype bfloat16", "BF16", 32), ("--quantize . Q8_0", "Q8_0", 7)]:
        statedict("convert", "a.gguf", "b.gguf", "--force", *words.split(), cwd=tmp_path)
        file = gguf.GGUFReader(tmp_path / "b.gguf")
        assert [tensor.tensor_type.name for tensor in file.tensors] == [kind, "F32"]
        assert file.fields["general.file_type"].contents() == number
    statedict("convert", "b.gguf", "c.gguf", "--dequantize", cwd=tmp_path)
    assert sd.open(tmp_path / "c.gguf").metadata["general.file_type"] == 0

    models.adapted(models.llama(num_hidden_layers=1), tmp_path / "adapter", ["q_proj"])
    words = ["--remap", "blk.0.attn_q.weight", QUERY, "--merge-lora", "adapter"]
    assert "llama.cpp" in statedict.error("inspect", "a.gguf", *words, cwd=tmp_path)


@pytest.mark.parametrize("kind", [nn.Conv1d, nn.ConvTranspose1d])
def test_a_fold_goes_by_what_a_module_records(saved, kind):
    net = nn.Sequential(kind(3, 3, 2), nn.BatchNorm1d(3, eps=0.01)).eval()
    net[1].running_var.uniform_(1e-3, 1e-2)
    fold, layer, x = tf.fold_batch_norm("0", "1"), copy.deepcopy(net[0]), torch.randn(2, 3, 4)
    folded = sd.load(saved(net), transforms=fold)["0"]
    layer.load_state_dict({name: folded[name] for name in ("weight", "bias")})
    torch.testing.assert_close(layer(x), net(x))
    assert "--batch-norm-eps" in str(
        failure("mismatch", sd.load, saved(net.state_dict()), transforms=fold)
    )
    failure("mismatch", sd.load, saved(net), transforms=tf.fold_batch_norm("0", "1", 1e-5))


def test_an_adapter_that_cannot_be_read_is_not_replaced_by_an_older_one(tmp_path):
    models.adapted(models.llama(), tmp_path, ["q_proj"])
    config = json.loads((path := tmp_path / "adapter_config.json").read_text())
    path.write_text(json.dumps(config | {"alpha_pattern": {"q_proj": float("nan")}}))
    assert "cannot be nan" in str(failure("unsupported", tf.merge_lora, tmp_path))
    path.write_text(json.dumps(config))
    torch.save(
        safetensors.torch.load_file(newer := tmp_path / "adapter_model.safetensors"),
        tmp_path / "adapter_model.bin",
    )
    newer.unlink()
    tf.merge_lora(tmp_path)
    newer.symlink_to("gone")
    failure("io", tf.merge_lora, tmp_path)


FEATURES = ["key", "quantized", "merge", "cast", "folder", "shards", "bucket"]


def test_random_mixtures_of_features_give_the_references_weights(no_accounts, tmp_path):
    model = models.llama(tmp_path / "plain", tie_word_embeddings=False)
    states = {"plain": copy.deepcopy(model.state_dict())}
    stored = {"plain": states["plain"], "fp8": models.as_fp8(model, tmp_path / "fp8")}
    states["fp8"] = copy.deepcopy(model.state_dict())
    merged = models.adapted(model, tmp_path / "adapter", ["q_proj", "up_proj"]).merge_and_unload()
    changes = {name: t - states["fp8"][name] for name, t in merged.state_dict().items()}
    for name, tensors in stored.items():
        torch.save({"model": tensors, "step": 3}, tmp_path / name / "run.pt")

    generator, refused = random.Random(0), []
    with S3() as s3:
        for name, value in {
            "ENDPOINT_URL": s3.url,
            "ACCESS_KEY_ID": KEY,
            "SECRET_ACCESS_KEY": SECRET,
            "EC2_METADATA_DISABLED": "true",
        }.items():
            no_accounts.setenv(f"AWS_{name}", value)
        for turn in range(120):
            chosen = set(generator.sample(FEATURES, generator.choice([2, 3])))
            kind = "fp8" if "quantized" in chosen else "plain"
            steps = [tf.merge_lora(tmp_path / "adapter")] * ("merge" in chosen)
            steps += [tf.cast("", "bfloat16")] * ("cast" in chosen)
            steps += [tf.dequantize()] * (kind == "fp8" and generator.random() < 0.7)
            generator.shuffle(steps)
            options = {"transforms": steps, "max_shard_size": 9000 * ("shards" in chosen)}
            if "key" in chosen:
                options |= {"top_level_key": "model"} | (
                    {"config_from": tmp_path / kind} if "folder" in chosen else {}
                )
            root = f"s3://b/{turn}" if "bucket" in chosen else tmp_path / str(turn)
            (tmp_path / str(turn)).mkdir()
            out = f"{root}/" if "folder" in chosen else f"{root}/out.safetensors"
            try:
                sd.save(
                    sd.open(tmp_path / kind / ("run.pt" if "key" in chosen else "")), out, **options
                )
                sd.load_into(
                    found := {n: torch.zeros_like(t) for n, t in states[kind].items()}, out
                )
            except sd.Error as error:
                assert kind == "fp8" and "quantiz" in str(error), chosen
                refused.append(turn)
                continue
            expected = {n: t + changes[n] * ("merge" in chosen) for n, t in states[kind].items()}
            close = {"rtol": 1e-2, "atol": 1e-3} if "cast" in chosen else {}
            torch.testing.assert_close(found, expected, msg=str(chosen), **close)
            if "folder" in chosen:
                file = sd.open(out)
                has_codes = any(entry.dtype.startswith("float8") for entry in file.entries())
                assert ("quantization_config" in file.config) == has_codes
    assert len(refused) < 30
