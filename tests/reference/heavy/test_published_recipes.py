"""The recipes of the manual, on published models."""

import sys
from unittest.mock import MagicMock

import peft
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

pytestmark = pytest.mark.filterwarnings("ignore")


def test_resnet18_folded(statedict, tmp_path, monkeypatch):
    # timm's models do not use torchvision, whose wheel does not fit conda-forge's PyTorch.
    parts = ["", ".ops.misc", ".models.feature_extraction", ".transforms", ".transforms.functional"]
    for part in [*parts, ".datasets"]:
        monkeypatch.setitem(sys.modules, f"torchvision{part}", MagicMock())
    import timm

    folder = snapshot_download("timm/resnet18.a1_in1k", allow_patterns="*.safetensors")
    folds = [r"conv(\d)$", "bn$1", "--fold-batch-norm", r"downsample\.0$", "downsample.1"]
    statedict("convert", folder, tmp_path / "net.pt", "--fold-batch-norm", *folds)
    folded = timm.create_model("resnet18").eval()
    for name, module in list(folded.named_modules()):
        if isinstance(module, torch.nn.BatchNorm2d):
            folded.set_submodule(name, torch.nn.Identity())
        elif isinstance(module, torch.nn.Conv2d):
            module.bias = torch.nn.Parameter(torch.empty(module.out_channels))
    folded.load_state_dict(torch.load(tmp_path / "net.pt"))
    reference = timm.create_model("resnet18", checkpoint_path=f"{folder}/model.safetensors").eval()
    images = torch.randn(2, 3, 224, 224, generator=torch.manual_seed(0))
    torch.testing.assert_close(folded(images), reference(images), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"])
def test_a_language_model_merged(statedict, tmp_path, plain_peft, name):
    base = snapshot_download(
        name, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns="*/*"
    )
    load = transformers.AutoModelForCausalLM.from_pretrained
    torch.manual_seed(0)
    settings = peft.LoraConfig(
        r=16, lora_alpha=2, target_modules="all-linear", init_lora_weights=False
    )
    adapted = peft.get_peft_model(load(base, dtype=torch.float32), settings).eval()
    adapted.save_pretrained(tmp_path / "lora")
    statedict("convert", base, "tuned/", "--merge-lora", "lora", "--dtype", "float32", cwd=tmp_path)
    prompt = transformers.AutoTokenizer.from_pretrained(tmp_path / "tuned")(
        "The capital of France is", return_tensors="pt"
    )
    expected = adapted(**prompt).logits
    torch.testing.assert_close(
        load(tmp_path / "tuned")(**prompt).logits, expected, rtol=1e-4, atol=1e-3
    )
    with adapted.disable_adapter():
        assert not adapted(**prompt).logits.allclose(expected, atol=0.1)
