"""Adapters and quantized models of diffusers, MLX, torchao and ONNX Runtime, by their own code."""

import json

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from torch import nn

import statedict as sd

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_diffusers_pipeline_and_its_lora_file(tmp_path, plain_peft):
    import diffusers
    import peft

    blocks = {"down_block_types": ["AttnDownBlock2D"], "up_block_types": ["AttnUpBlock2D"]}
    unet = diffusers.UNet2DModel(8, block_out_channels=[32], layers_per_block=1, **blocks)
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(tmp_path / "base")
    targets = ["to_q", "to_out.0", "conv1"]
    config = peft.LoraConfig(r=2, lora_alpha=6, target_modules=targets, init_lora_weights=False)
    adapted = peft.inject_adapter_in_model(config, unet).eval()
    diffusers.StableDiffusionPipeline.save_lora_weights(
        tmp_path / "lora",
        peft.get_peft_model_state_dict(adapted),
        unet_lora_adapter_metadata=config.to_dict(),
    )
    rule = sd.transform.merge_lora(tmp_path / "lora")
    sd.save(sd.open(tmp_path / "base"), f"{tmp_path}/out/", transforms=rule)
    merged, x = diffusers.DDPMPipeline.from_pretrained(tmp_path / "out"), torch.randn(1, 3, 8, 8)
    torch.testing.assert_close(merged.unet(x, 3).sample, adapted(x, 3).sample, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("kind", ["float8", "int8", "int4"])
def test_torchao(tmp_path, kind):
    from torchao import quantization as ao
    from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict

    configs = {
        "float8": ao.Float8WeightOnlyConfig(),
        "int8": ao.Int8WeightOnlyConfig(version=2),
        "int4": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32), ao.MappingType.ASYMMETRIC),
    }
    ao.quantize_(model := nn.Sequential(nn.Linear(64, 48)), configs[kind])
    tensors, header = flatten_tensor_state_dict(model.state_dict())
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors", header)
    (tmp_path / "config.json").write_text('{"quantization_config": {"quant_method": "torchao"}}')
    found = sd.open(tmp_path, dequantize=True)
    expected = {"0.weight": model[0].weight.dequantize(), "0.bias": model[0].bias}
    torch.testing.assert_close(dict(sd.load(found)), expected)
    assert "tensor_names" not in found.metadata


@pytest.mark.parametrize("kind", ["lora", "dora"])
def test_an_adapter_of_mlx(tmp_path, kind):
    import mlx.core as mx
    import mlx.nn
    from mlx_lm.tuner.dora import DoRALinear
    from mlx_lm.tuner.lora import LoRALinear

    base = mlx.nn.Linear(6, 8, bias=False)
    layer = {"lora": LoRALinear, "dora": DoRALinear}[kind].from_base(base, r=2, scale=20.0)
    layer.lora_b = mx.random.normal(layer.lora_b.shape)
    parts = {f"fc.{name}": layer[name] for name in ("lora_a", "lora_b", "m") if name in layer}
    mx.save_safetensors(str(tmp_path / "adapters.safetensors"), parts)
    config = {"fine_tune_type": kind, "lora_parameters": {"rank": 2, "scale": 20.0, "dropout": 0}}
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    weights = sd.to_bytes({"fc.weight": np.array(base.weight)})
    found = sd.load(weights, "numpy", transforms=sd.transform.merge_lora(tmp_path))
    np.testing.assert_allclose(found["fc.weight"], layer.fuse().weight, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("scheme", ["dynamic", "by_channel", "blocks", "asymmetric", "qdq_blocks"])
def test_onnx_runtime(tmp_path, scheme):
    import onnxruntime
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    weight, path = np.random.default_rng(0).standard_normal((80, 24), "f4"), tmp_path / "m.onnx"
    x, y = (onnx.helper.make_tensor_value_info(name, 1, [80, None]) for name in "xy")
    node = onnx.helper.make_node("MatMul", ["x", "w"], ["y"], "fc")
    graph = onnx.helper.make_graph(
        [node], "net", [x], [y], [onnx.numpy_helper.from_array(weight, "w")]
    )
    model = onnx.helper.make_model(
        graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 21)]
    )
    if scheme in ("dynamic", "by_channel"):
        quantization.quantize_dynamic(model, path, per_channel=scheme == "by_channel")
    else:
        form = quantization.QuantFormat["QDQ" if scheme == "qdq_blocks" else "QOperator"]
        packer = MatMulNBitsQuantizer(
            model, block_size=32, is_symmetric=scheme == "blocks", quant_format=form
        )
        packer.process()
        onnx.save(packer.model.model, path)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": np.eye(80, dtype="f4")})
    (found,) = sd.load(path, "numpy", dequantize=True).values()
    np.testing.assert_allclose(
        found, expected, rtol=1e-2 if scheme == "qdq_blocks" else 1e-5, atol=1e-6
    )
