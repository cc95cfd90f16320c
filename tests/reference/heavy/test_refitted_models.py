"""Refitted models give the tuned model's outputs in ONNX Runtime."""

from pathlib import Path

import onnxruntime
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from refitting import Convnet, Encoder, changed, export

import statedict as sd

ROOT = Path(__file__).parents[3]
SIZES = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
pytestmark = pytest.mark.filterwarnings("ignore")


class First(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        mask = {} if x.is_floating_point() else {"attention_mask": torch.ones_like(x)}
        return self.model(x, **mask)[0]


def bert():
    config = transformers.BertConfig(num_hidden_layers=2, **SIZES)
    return First(transformers.BertModel(config, add_pooling_layer=False))


def llama():
    config = transformers.LlamaConfig(
        num_hidden_layers=2, tie_word_embeddings=True, use_cache=False, **SIZES
    )
    return First(transformers.LlamaForCausalLM(config))


def resnet():
    """timm's trained ResNet-18 in transformers' class, which needs no torchvision."""
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    config = transformers.ResNetConfig(layer_type="basic", **sizes)
    model = transformers.ResNetForImageClassification(config)
    names = {
        "^conv1": "resnet.embedder.embedder.convolution",
        "^bn1": "resnet.embedder.embedder.normalization",
        "^fc": "classifier.1",
        r"downsample\.0": "shortcut.convolution",
        r"downsample\.1": "shortcut.normalization",
        **{f"^layer{i + 1}": f"resnet.encoder.stages.{i}.layers" for i in range(4)},
        **{f"conv{i + 1}": f"layer.{i}.convolution" for i in range(2)},
        **{f"bn{i + 1}": f"layer.{i}.normalization" for i in range(2)},
    }
    sd.load_into(model, hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"), remap=names)
    return First(model)


def run(path, **inputs):
    feed = {name: tensor.numpy() for name, tensor in inputs.items()}
    return torch.tensor(onnxruntime.InferenceSession(path).run(None, feed)[0])


def assert_near(found, expected):
    print("error", (found - expected).abs().max().item())
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("make", [Convnet, Encoder, bert, llama, resnet])
def test_default_exports(tmp_path, make, dynamo):
    torch.manual_seed(0)
    shape = {Convnet: (2, 3, 8, 8), Encoder: (2, 5, 16), resnet: (1, 3, 64, 64)}.get(make)
    x = torch.randn(shape) if shape else torch.randint(50, (2, 7))
    old = make().eval() if make is resnet else changed(make())
    new = changed(old, 0.001 if make is resnet else 0.05)
    sd.refit(export(old, x, tmp_path / "a.onnx", dynamo), old, new, tmp_path / "b.onnx")
    assert_near(run(tmp_path / "b.onnx", x=x), new(x).detach())


def test_a_published_model(statedict, tmp_path):
    name, ids = "sentence-transformers/all-MiniLM-L6-v2", torch.arange(1000, 1012).view(2, 6)
    graph = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    torch.manual_seed(0)
    new = changed(transformers.AutoModel.from_pretrained(name), 0.002)
    new.save_pretrained(tmp_path / "tuned")
    words = ["refit", graph, "--old", hf_hub_download(name, "model.safetensors")]
    words += ["--new", tmp_path / "tuned", "-o", tmp_path / "b.onnx"]
    assert "pooler" in statedict.error(*words)
    statedict(*words, "--exclude", "pooler")
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids % 2}
    assert_near(run(tmp_path / "b.onnx", **inputs), new(**inputs)[0].detach())


def test_the_example_needs_no_new_file(statedict, run_cpp, tmp_path):
    torch.manual_seed(0)
    old, x, home = changed(Convnet()), torch.randn(2, 3, 8, 8), ROOT / ".deps/onnxruntime"
    for name, value in {"old": old, "new": (new := changed(old)), "in": {"x": x}}.items():
        sd.save(value, tmp_path / f"{name}.pt")
    export(old, x, tmp_path / "a.onnx", True)
    words = ["refit", "a.onnx", "--old", "old.pt", "--new", "old.pt", "-o", "same.onnx"]
    statedict(*words, "--write-recipe", "recipe.json", cwd=tmp_path)
    flags = [f"-isystem{home}/include/onnxruntime/core/session", home / "lib/libonnxruntime.so"]
    flags += [f"-Wl,-rpath,{home}/lib", "-Wl,--allow-shlib-undefined"]
    source = (ROOT / "examples/onnx_runtime/main.cpp").read_text()
    run_cpp(source, tmp_path, "a.onnx", "recipe.json", "new.pt", "in.pt", "out.pt", flags=flags)
    assert_near(sd.load(tmp_path / "out.pt")["output"], new(x).detach())
