"""Quantized Hugging Face folders. heavy/test_producers.py has the schemes of other libraries."""

import json
import shutil

import pytest
import safetensors.torch
import torch
from package_checks import failure

import statedict as sd

FP8 = {"quant_method": "fp8", "weight_block_size": [128, 64]}
NORM = {"norm.weight": torch.ones(3, dtype=torch.bfloat16)}


def write_model(folder, tensors, settings, **more):
    safetensors.torch.save_file(tensors | NORM, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"quantization_config": settings} | more))
    return folder


def fp8_layer():
    codes = torch.randn(256, 128).to(torch.float8_e4m3fn)
    return {"fc.weight": codes, "fc.weight_scale_inv": torch.rand(2, 2)}


def test_a_model_opens_as_stored_with_a_note(statedict, tmp_path):
    # Python writes these into JSON, and some configs have them.
    folder = write_model(tmp_path, layer := fp8_layer(), FP8, limit=float("inf"), length=10**30)
    with pytest.warns(sd.NoteWarning, match="quantized with fp8.*dequantize"):
        assert set(sd.load(folder)) == set(layer | NORM)
    torch.save({"step": torch.ones(1)}, folder / "optimizer.pt")
    assert sd.open(folder / "optimizer.pt", dequantize=True).notes == []
    assert "fc.weight_scale_inv" not in statedict("scaffold", folder, "--dequantize")
    (folder / "config.json").write_text("{")
    assert "config.json" in str(failure("corrupt", sd.open, folder))


def test_block_fp8_as_transformers_gives_it(tmp_path):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    (folder := tmp_path / "model").mkdir()
    codes, scales = (layer := fp8_layer()).values()
    expected = Fp8Dequantize(None)._dequantize_one(codes, scales, output_dtype=torch.float32)
    write_model(folder, layer, FP8)
    # The parts of one weight may lie in different shards, and the folder in an archive.
    with pytest.warns(sd.NoteWarning):
        sd.save(sd.open(folder), folder, max_shard_size=100)
    for path in (folder, shutil.make_archive(tmp_path / "a", "tar", folder)):
        found = sd.load(path, dequantize=True)
        torch.testing.assert_close(dict(found), {"fc.weight": expected} | NORM, rtol=0, atol=0)
    # transformers is wrong about partial blocks, but they are a corner of whole ones.
    cut = layer | {"fc.weight": codes[:130, :70].contiguous()}
    found = sd.load(write_model(tmp_path, cut, FP8) / "model.safetensors", dequantize=True)
    assert found["fc.weight"].equal(expected[:130, :70])


def test_mxfp4_as_transformers_gives_it(tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks = torch.randint(256, (3, 70, 40, 16), dtype=torch.uint8)
    scales = torch.randint(100, 140, (3, 70, 40), dtype=torch.uint8)
    write_model(tmp_path, {"up_blocks": blocks, "up_scales": scales}, {"quant_method": "mxfp4"})
    expected = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    assert sd.load(tmp_path, dequantize=True)["up"].equal(expected)


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 4, "desc_act": True}
PARTS = {
    "fc.qweight": torch.ones(1, 8, dtype=torch.int32),
    "fc.qzeros": torch.ones(2, 1, dtype=torch.int32),
    "fc.scales": torch.ones(2, 8),
    "fc.g_idx": torch.zeros(8, dtype=torch.int32),
}


def without(tensors, name):
    return {key: value for key, value in tensors.items() if name not in key}


@pytest.mark.parametrize(
    ("tensors", "settings", "kind", "word"),
    [
        (PARTS, {"quant_method": "aqlm"}, "unsupported", "aqlm"),
        (PARTS, None, "unsupported", "cannot be told"),
        (PARTS, without(GPTQ, "bits"), "unsupported", "lack bits"),
        (PARTS, GPTQ | {"checkpoint_format": "marlin"}, "unsupported", "marlin"),
        (PARTS, {"quant_method": "awq", "bits": 4, "version": "GEMV"}, "unsupported", "gemv"),
        (PARTS, GPTQ | {"group_size": 8}, "corrupt", "scales have the shape"),
        (PARTS, GPTQ | {"bits": 8}, "corrupt", "8 bits"),
        (PARTS, FP8, "corrupt", "no part of fp8"),
        (PARTS | {"fc.g_idx": PARTS["fc.g_idx"] + 2}, GPTQ, "corrupt", "group 2"),
        *[(without(PARTS, name), GPTQ, "corrupt", name) for name in PARTS],
        (without(fp8_layer(), "scale"), FP8, "corrupt", "scales are missing"),
        (fp8_layer(), {"quant_method": "fp8"}, "unsupported", "no size of a block"),
    ],
)
def test_nothing_is_guessed(tmp_path, tensors, settings, kind, word):
    folder = write_model(tmp_path, tensors, settings)
    assert word in str(failure(kind, sd.load, folder, dequantize=True))


@pytest.mark.parametrize(
    ("tensors", "settings", "word"),
    [
        (PARTS, GPTQ | {"rotation": "hadamard"}, "rotation"),
        (PARTS | {"fc.outliers": torch.ones(3)}, GPTQ, "fc.outliers"),
        (fp8_layer() | {"fc.weight_offset": torch.ones(1)}, FP8, "fc.weight_offset"),
        (fp8_layer() | {"fc.input_quantizer._pre_quant_scale": torch.ones(1)}, FP8, "pre_quant"),
        (fp8_layer(), FP8 | {"weight_scale_semantics": "log"}, "log"),
    ],
)
def test_what_is_not_known_to_be_harmless_is_refused(tmp_path, tensors, settings, word):
    folder = write_model(tmp_path, tensors, settings | {"switched_off": None})
    assert word in str(failure("unsupported", sd.load, folder, dequantize=True))


@pytest.mark.parametrize("shape", [(), (3,), (3, 1, 1), (3, 4, 1), (3, 1, 4), (1, 4, 1), (3, 4, 4)])
def test_scales_apply_along_the_axes_that_their_shape_says(tmp_path, shape):
    codes, scales = torch.randn(3, 4, 4).to(torch.float8_e4m3fn), torch.rand(shape)
    write_model(tmp_path, {"e.up": codes, "e.up_scale": scales}, {"quant_method": "fbgemm_fp8"})
    expected = codes.float() * scales.reshape(shape + (1,) * (3 - len(shape)))
    assert sd.load(tmp_path, dequantize=True)["e.up"].equal(expected)


def test_deepseeks_pairs_of_four_bits_as_transformers_gives_them(tmp_path):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    pairs = torch.randint(-128, 128, (4, 32), dtype=torch.int8)
    scales = (2.0 ** torch.randint(-8, 0, (4, 2))).to(torch.float8_e8m0fnu)
    write_model(tmp_path, {"w1.weight": pairs, "w1.scale": scales}, FP8 | {"expert_dtype": "fp4"})
    expected = Fp8Dequantize(None)._dequantize_one(pairs, scales, output_dtype=torch.float32)
    assert sd.load(tmp_path, dequantize=True)["w1.weight"].equal(expected)


def test_a_single_file_is_read_where_its_tensors_mean_one_thing(tmp_path):
    codes, path = fp8_layer()["fc.weight"], tmp_path / "video.safetensors"
    comfy = {"fc.scale_weight": torch.tensor(0.5), "scaled_fp8": codes[0, :2].clone()}
    safetensors.torch.save_file({"fc.weight": codes} | comfy, path)
    torch.testing.assert_close(sd.load(path, dequantize=True), {"fc.weight": codes.float() / 2})
    safetensors.torch.save_file(fp8_layer(), path)
    assert "cannot be told" in str(failure("unsupported", sd.load, path, dequantize=True))


def test_gpt2s_layers_get_their_own_orientation(tmp_path):
    codes = torch.arange(8, dtype=torch.int8).reshape(4, 2)
    parts = {"mlp.c_fc.weight": codes, "mlp.c_fc.SCB": torch.full((4,), 127.0)}
    for kind, expected in (("gpt2", codes.T), ("gpt_bigcode", codes)):
        write_model(tmp_path, parts, {"load_in_8bit": True}, model_type=kind)
        assert sd.load(tmp_path, dequantize=True)["mlp.c_fc.weight"].equal(expected.float())
