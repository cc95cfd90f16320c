"""Each quantization scheme, packed and unpacked by the library that defines it."""

import json

import pytest
import safetensors.torch
import torch
from torch import nn

import statedict as sd

pytestmark = pytest.mark.filterwarnings("ignore")
# More than one run of a transfer, with rows that do not divide one.
OUTPUTS, INPUTS = 288, 640


@pytest.fixture
def dequantized(tmp_path):
    def run(parts, config):
        tensors = {f"fc.{name}": part.contiguous() for name, part in parts.items()}
        safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
        (tmp_path / "config.json").write_text(json.dumps(config))
        found = sd.load(tmp_path, dequantize=True)
        assert list(found) == ["fc.weight"]
        return found["fc.weight"]

    torch.manual_seed(0)
    return run


def assert_close(found, expected):
    torch.testing.assert_close(found, expected.float(), rtol=3e-7, atol=0)


def on_a_grid(bits, groups):
    """A layer whose weights are exact in float16, so that any order of arithmetic agrees."""
    shape = (OUTPUTS, int(groups.max()) + 1)
    scales, zeros = 2.0 ** torch.randint(-8, 0, shape), torch.randint(2**bits, shape).float()
    layer = nn.Linear(INPUTS, OUTPUTS, bias=False)
    codes = torch.randint(2**bits, (OUTPUTS, INPUTS))
    layer.weight.data = (codes - zeros[:, groups]) * scales[:, groups]
    return layer, scales, zeros


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("version", ["gptq", "gptq_v2"])
@pytest.mark.parametrize(("size", "reordered"), [(128, False), (32, True), (-1, False)])
def test_gptq(dequantized, bits, version, size, reordered):
    from gptqmodel import QuantizeConfig
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    columns = torch.randperm(INPUTS) if reordered else torch.arange(INPUTS)
    groups = (columns // (size if size > 0 else INPUTS)).int()
    layer, scales, zeros = on_a_grid(bits, groups)
    packed = TorchLinear(bits, size, False, reordered, INPUTS, OUTPUTS, register_buffers=True)
    packed.pack_original(layer, scales, zeros, groups)
    packed.post_init()
    expected = packed.dequantize_weight().T
    assert_close(layer.weight.data, expected)
    if version == "gptq":
        convert_gptq_v2_to_v1_format_module(packed, QuantizeConfig(bits=bits))
    parts = {name: getattr(packed, name) for name in ("qweight", "qzeros", "scales", "g_idx")}
    settings = {"quant_method": "gptq", "bits": bits, "group_size": size, "desc_act": reordered}
    settings["checkpoint_format"] = version
    assert_close(dequantized(parts, {"quantization_config": settings}), expected)
    settings |= {
        "bits": 4,
        "group_size": 64,
        "dynamic": {"+:fc": {"bits": bits, "group_size": size}},
    }
    assert_close(dequantized(parts, {"quantization_config": settings}), expected)


def test_awq(dequantized):
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    layer, scales, zeros = on_a_grid(4, torch.arange(INPUTS) // 64)
    packed = WQLinear_GEMM.from_linear(
        layer, 4, 64, False, scales.T.contiguous(), zeros.T.contiguous()
    )
    expected = dequantize_gemm(packed.qweight, packed.qzeros, packed.scales, 4, 64).T
    assert_close(layer.weight.data, expected)
    settings = {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "gemm"}
    assert_close(dequantized(packed.state_dict(), {"quantization_config": settings}), expected)


@pytest.mark.parametrize("kind", ["nf4", "fp4"])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("shape", "storage"), [((OUTPUTS, INPUTS), torch.bfloat16), ((7, 33), torch.uint8)]
)
def test_bitsandbytes_4_bits(dequantized, kind, nested, shape, storage):
    from bitsandbytes import functional

    codes, state = functional.quantize_4bit(
        torch.randn(shape), compress_statistics=nested, quant_type=kind, quant_storage=storage
    )
    parts = {"weight": codes} | {f"weight.{k}": v for k, v in state.as_dict(packed=True).items()}
    expected = functional.dequantize_4bit(codes, state)
    torch.testing.assert_close(dequantized(parts, {}), expected, rtol=1e-6, atol=0)


def test_bitsandbytes_8_bits(dequantized):
    import bitsandbytes

    layer = bitsandbytes.nn.Linear8bitLt(INPUTS, OUTPUTS, False, has_fp16_weights=False).to("cpu")
    parts = layer.state_dict()
    expected = bitsandbytes.functional.int8_vectorwise_dequant(parts["weight"], parts["SCB"])
    assert_close(dequantized(parts, {"quantization_config": {"load_in_8bit": True}}), expected)


@pytest.mark.parametrize(
    "preset",
    [
        "W2A16",
        "W3A16",
        "W4A16",
        "W4A16_ASYM",
        "W6A16",
        "W8A16",
        "W8A8",
        "FP8",
        "FP8_DYNAMIC",
        "FP8_BLOCK",
        "NVFP4",
        "MXFP4",
        "MXFP8",
    ],
)
def test_compressed_tensors(dequantized, tmp_path, preset):
    from compressed_tensors import ModelCompressor, quantization

    model = nn.ModuleDict({"fc": nn.Linear(INPUTS, OUTPUTS, bias=False)})
    config = quantization.QuantizationConfig(config_groups={preset: ["Linear"]})
    quantization.apply_quantization_config(model, config)
    for name, part in model.fc.named_parameters():
        if "scale" in name:
            part.data = (2.0 ** torch.randint(-9, -5, part.shape)).to(part.dtype)
        elif "zero_point" in name:
            part.data = (torch.randint(-8, 8, part.shape) * ("ASYM" in preset)).to(part.dtype)
    if hasattr(model.fc, "weight_global_scale"):
        model.fc.weight_global_scale.data.fill_(0.5)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    compressor.update_config(tmp_path)
    found = dequantized(model.fc.state_dict(), json.loads((tmp_path / "config.json").read_text()))
    compressor.decompress_model(model)
    assert len(found.unique()) > 4
    assert_close(found, model.fc.weight.data)


@pytest.mark.parametrize(
    ("mode", "bits", "size"),
    [
        *(("affine", bits, 64) for bits in (2, 3, 4, 5, 6, 8)),
        ("mxfp4", 4, 32),
        ("mxfp8", 8, 32),
        ("nvfp4", 4, 16),
    ],
)
def test_mlx(tmp_path, mode, bits, size):
    import mlx.core as mx

    settings = {"group_size": size, "bits": bits, "mode": mode}
    parts = mx.quantize(mx.random.normal((3, 50, INPUTS), key=mx.random.key(0)), **settings)
    names = ["fc.weight", "fc.scales", "fc.biases"]
    mx.save_safetensors(str(tmp_path / "model.safetensors"), dict(zip(names, parts, strict=False)))
    expected = torch.tensor(mx.dequantize(*parts, **settings, dtype=mx.float32).tolist())
    for config in (settings, {"group_size": 128, "bits": 4, "fc": settings}):
        (tmp_path / "config.json").write_text(json.dumps({"quantization": config}))
        found = sd.load(tmp_path, dequantize=True)
        torch.testing.assert_close(found, {"fc.weight": expected}, rtol=0, atol=5e-7)
