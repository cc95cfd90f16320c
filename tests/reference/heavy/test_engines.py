"""What llama.cpp, PyTorch's compilers and published ONNX files make of us, and we of them."""

import ctypes

import gguf
import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from llama_cpp import LLAMA_CPP, llama
from package_checks import failure
from torch import nn

import statedict as sd

needs_llama_cpp = pytest.mark.skipif(not LLAMA_CPP.exists(), reason="llama.cpp is not installed")
pytestmark = pytest.mark.filterwarnings("ignore")


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def tiny_llama(tmp_path_factory):
    path = tmp_path_factory.mktemp("llama") / "f32.gguf"
    writer, width, inner = gguf.GGUFWriter(path, "llama"), 256, 320
    writer.add_context_length(64)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_block_count(2)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", *(f"<0x{i:02X}>" for i in range(256))])
    writer.add_token_types([2, 3, 3, *[6] * 256])
    layer = {f"attn_{name}": (width, width) for name in ("q", "k", "v", "output")}
    layer |= {"ffn_gate": (inner, width), "ffn_up": (inner, width), "ffn_down": (width, inner)}
    layer |= {"attn_norm": (width,), "ffn_norm": (width,)}
    shapes = {"token_embd": (259, width), "output_norm": (width,), "output": (259, width)}
    shapes |= {f"blk.{i}.{name}": shape for i in range(2) for name, shape in layer.items()}
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", rng.standard_normal(shape, "f4") / 8)
    finish(writer)
    return path


def logits(model):
    folder = model.with_suffix(".logits")
    llama("llama-debug", "-m", model, "-p", "hello", "--save-logits", "--logits-output-dir", folder)
    values = np.fromfile(folder / f"llamacpp-{model.stem}.bin", "f4")
    assert len(np.unique(values)) > 250
    return values


@needs_llama_cpp
@pytest.mark.parametrize("mixture", ["Q4_K_M", "Q2_K", "Q5_K_M", "IQ4_XS", "IQ3_S"])
def test_a_model_of_llama_quantize_runs_the_same_after_an_edit(
    statedict, tiny_llama, tmp_path, mixture
):
    theirs, ours = tmp_path / "theirs.gguf", tmp_path / "ours.gguf"
    llama("llama-quantize", tiny_llama, theirs, mixture)
    found = sd.load(theirs, "numpy")
    for tensor in gguf.GGUFReader(theirs).tensors:
        expected = gguf.dequantize(tensor.data, tensor.tensor_type)
        np.testing.assert_array_equal(found[tensor.name], expected, strict=True)
    (parts := tmp_path / "parts").mkdir()
    llama("llama-gguf-split", "--split-max-tensors", 8, theirs, parts / "m")
    statedict("convert", parts, ours, "--metadata", "llama.context_length=128", "--metadata", "a=b")
    np.testing.assert_array_equal(logits(ours), logits(theirs))


@needs_llama_cpp
@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q5_1"])
def test_our_quantized_model_runs_as_theirs(statedict, tiny_llama, tmp_path, kind):
    theirs, ours = tmp_path / "theirs.gguf", tmp_path / "ours.gguf"
    llama("llama-quantize", "--pure", tiny_llama, theirs, kind)
    statedict(
        "convert", tiny_llama, ours, "--quantize", r"(embd|output|_[qkv]|gate|up|down)\.", kind
    )
    np.testing.assert_array_equal(logits(ours), logits(theirs))


@needs_llama_cpp
@pytest.mark.parametrize(
    ("name", "size", "block"), [("q8_K", 256, 292), ("q1_0", 128, 18), ("q8_1", 32, 36)]
)
def test_types_that_only_ggml_has(tmp_path, name, size, block):
    ggml = ctypes.CDLL(LLAMA_CPP / "lib" / "libggml-base.so")

    def call(function, source, out):
        pointers = (ctypes.c_void_p(array.ctypes.data) for array in (source, out))
        getattr(ggml, function)(*pointers, ctypes.c_int64(x.size))
        return out

    x = np.random.default_rng(0).standard_normal((3, size), "f4")
    blocks = call(f"quantize_row_{name}_ref", x, np.zeros((3, block), "u1"))
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "test")
    writer.add_tensor("w", blocks.view("i1"), x.shape, gguf.GGMLQuantizationType[name.upper()])
    finish(writer)
    found = sd.load(tmp_path / "a.gguf", "numpy")["w"]
    if name == "q8_1":  # ggml only ever multiplies these.
        np.testing.assert_allclose(found, x, atol=abs(x).max() / 200)
    else:
        np.testing.assert_array_equal(
            found, call(f"dequantize_row_{name}", blocks, np.empty_like(x))
        )


def test_minilm_as_onnx_has_the_weights_of_the_original(statedict):
    exported = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    original = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    # The export has the graph's constants too, and lacks the pooler.
    only_weights = ["--include", "weight$|bias$", "--exclude", "pooler", "--rtol", 0, "--atol", 0]
    said = statedict("diff", exported, original, "--recover-names", *only_weights)
    assert "101 names compared, all equal" in said


def test_names_come_back_from_the_newer_onnx_exporter(tmp_path):
    net = nn.Sequential(nn.Linear(4, 40), nn.Sequential(nn.ReLU(), nn.Linear(40, 30, False))).eval()
    torch.onnx.export(net, torch.ones(1, 2, 4), tmp_path / "m.onnx", dynamo=True)
    found = sd.load(tmp_path / "m.onnx", recover_names=True)
    torch.testing.assert_close(found, dict(net.state_dict()), rtol=0, atol=0)


def test_a_compiled_package_opens_only_if_it_has_weights(tmp_path):
    net = nn.Linear(20, 30)
    program, path = torch.export.export(net, (torch.ones(2, 20),)), str(tmp_path / "m.pt2")
    torch._inductor.aoti_compile_and_package(program, package_path=path)
    assert "AOTInductor compiled" in str(failure("unsupported", sd.open, path))
    apart = {"aot_inductor.package_constants_in_so": False}
    apart["aot_inductor.package_constants_on_disk_format"] = "pickle_weights"
    torch._inductor.aoti_compile_and_package(program, package_path=path, inductor_configs=apart)
    torch.testing.assert_close(sd.load(path), dict(net.state_dict()), rtol=0, atol=0)
