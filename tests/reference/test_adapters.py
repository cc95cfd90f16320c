"""Adapters of models that transformers converts, of other libraries, and their means."""

import copy
import importlib.util
import json
import shutil

import models
import peft
import pytest
import torch
import transformers
from conftest import ROOT
from package_checks import failure
from safetensors.torch import load_file, save_file
from test_lora import LLAMA, TOKENS, llama, trained

import statedict as sd
from statedict.transform import merge_lora

pytestmark = pytest.mark.filterwarnings("ignore")
LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
LAYERS |= {"num_attention_heads": 2}
BART = {"vocab_size": 40, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1}
BART |= {"encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
GEMMA = {"text_config": LLAMA | {"head_dim": 8}, "mm_tokens_per_image": 4}
GEMMA |= {"vision_config": LAYERS | {"image_size": 32, "patch_size": 16}}
MIXTRAL = LLAMA | {"num_local_experts": 11}
GPT_OSS = LLAMA | {"num_local_experts": 3, "num_experts_per_tok": 2, "intermediate_size": 32}


def base_of(name, settings, folder):
    kind = getattr(transformers, name)
    kind(kind.config_class(**settings)).save_pretrained(folder)
    return kind.from_pretrained(folder)


def assert_merges(tmp_path, model, kind):
    sd.save(
        sd.open(tmp_path / "base"), f"{tmp_path}/out/", transforms=merge_lora(tmp_path / "lora")
    )
    found, problems = kind.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(problems.values())
    expected = model(input_ids=TOKENS).logits
    torch.testing.assert_close(found(input_ids=TOKENS).logits, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "config", "settings"),
    [
        ("Gemma3ForConditionalGeneration", GEMMA, {"target_modules": "all-linear"}),
        ("Gemma3ForConditionalGeneration", GEMMA, {"modules_to_save": ["lm_head"]}),
        ("MixtralForCausalLM", MIXTRAL, {"target_modules": "all-linear", "use_rslora": True}),
        ("GptOssForCausalLM", GPT_OSS, {"target_parameters": ["experts.down_proj"]}),
        ("BartForConditionalGeneration", BART, {"modules_to_save": ["lm_head"]}),
        ("BertForMaskedLM", LAYERS, {"target_modules": ["query", "decoder"]}),
        (
            "GPTNeoXForCausalLM",
            LAYERS,
            {"target_modules": ["dense"], "modules_to_save": ["lm_head"]},
        ),
        ("LlamaForCausalLM", LLAMA, {"trainable_token_indices": [7, 2]}),
        (
            "LlamaForCausalLM",
            LLAMA | {"tie_word_embeddings": True},
            {"trainable_token_indices": [3]},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_adapter_merges_into_the_file_of_its_base(tmp_path, name, config, settings):
    base = base_of(name, config, tmp_path / "base")
    model = trained(base, tmp_path / "lora", **{"target_modules": ["q_proj"]} | settings)
    assert_merges(tmp_path, model, type(base))
    assert set(sd.load(tmp_path / "out")) >= set(sd.load(tmp_path / "base"))
    fresh = type(base)(base.config)
    sd.load_into(fresh, tmp_path / "base")
    torch.testing.assert_close(fresh.state_dict(), base.state_dict(), rtol=0, atol=0)


def test_the_table_of_classes_has_not_drifted():
    spec = importlib.util.spec_from_file_location("it", ROOT / "scripts/transformers_classes.py")
    spec.loader.exec_module(script := importlib.util.module_from_spec(spec))
    stored = json.loads((ROOT / "src/hf/transformers/classes.json").read_text())
    assert script.describe([])["lists"] == stored["lists"], "run scripts/transformers_classes.py"


def test_a_classifier_gets_its_labels_and_its_class(tmp_path):
    base_of("LlamaForCausalLM", LLAMA | {"pad_token_id": 39}, tmp_path / "base")
    kind = transformers.LlamaForSequenceClassification
    base = kind.from_pretrained(tmp_path / "base", num_labels=5)
    assert_merges(tmp_path, trained(base, tmp_path / "lora", task_type="SEQ_CLS"), kind)
    assert models.config_of(tmp_path / "out")["architectures"] == [kind.__name__]


def test_added_tokens_reach_every_tensor_or_are_refused(tmp_path):
    base = base_of("BartForConditionalGeneration", BART, tmp_path / "base")
    base.resize_token_embeddings(50, mean_resizing=False)
    assert_merges(tmp_path, trained(base, tmp_path / "lora"), type(base))
    base = base_of("LlamaForCausalLM", LLAMA, tmp_path / "base")
    base.resize_token_embeddings(50, mean_resizing=False)
    trained(base, tmp_path / "lora", target_modules=["embed_tokens"])
    rule = merge_lora(tmp_path / "lora")
    assert "lm_head" in str(failure("mismatch", sd.load, tmp_path / "base", transforms=rule))


def test_what_lies_beside_an_adapter_is_taken_or_refused(tmp_path):
    trained(base_of("LlamaForCausalLM", LLAMA, tmp_path / "base"), lora := tmp_path / "lora")
    for folder, value in ((tmp_path / "base", 1.0), (lora, 2.0)):
        (folder / "2_Dense").mkdir()
        (folder / "modules.json").write_text("[]")
        save_file({"w": torch.tensor(value)}, folder / "2_Dense/model.safetensors")
    torch.save({}, lora / "optimizer.pt")
    sd.save(sd.open(tmp_path / "base"), f"{tmp_path}/out/", transforms=merge_lora(lora))
    assert load_file(tmp_path / "out/2_Dense/model.safetensors")["w"] == 2
    assert "2_Dense" in str(
        failure("unsupported", sd.average, [tmp_path / "base", tmp_path / "out"])
    )
    torch.save({"projector": torch.ones(1)}, lora / "non_lora_trainables.bin")
    assert "non_lora_trainables.bin" in str(failure("unsupported", merge_lora, lora))


def test_an_unknown_setting_is_refused(tmp_path):
    trained(llama(), tmp_path)
    config = tmp_path / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"off": None, "use_magic": True}))
    assert "use_magic" in str(failure("unsupported", merge_lora, tmp_path))


def test_the_prefixes_of_wrappers_are_looked_through(tmp_path):
    model = trained(
        base := base_of("LlamaForCausalLM", LLAMA, tmp_path / "base"), tmp_path / "lora"
    )
    file = tmp_path / "lora/adapter_model.safetensors"
    save_file({f"module._orig_mod.{name}": one for name, one in load_file(file).items()}, file)
    assert_merges(tmp_path, model, type(base))


def test_the_mean_of_adapters_is_the_mean_of_their_changes(tmp_path):
    base = base_of("LlamaForCausalLM", LLAMA, tmp_path / "base")
    first = trained(base, tmp_path / "a", modules_to_save=["norm"])
    second = trained(
        base,
        tmp_path / "b",
        modules_to_save=["norm"],
        r=2,
        rank_pattern={"v_proj": 7},
        use_rslora=True,
    )
    sd.save(sd.average([tmp_path / "a", tmp_path / "b"], [1, 3]), f"{tmp_path}/mean/")
    a, b = (one.merge_and_unload().state_dict() for one in (first, second))
    expected = {name: (a[name] + 3 * b[name]) / 4 for name in a}
    by_peft = peft.PeftModel.from_pretrained(copy.deepcopy(base), tmp_path / "mean")
    torch.testing.assert_close(dict(by_peft.merge_and_unload().state_dict()), expected)
    found = sd.load(tmp_path / "base", transforms=merge_lora(tmp_path / "mean"))
    torch.testing.assert_close(dict(found), expected)
    trained(base, tmp_path / "dora", use_dora=True)
    assert "--lora-scale" in str(failure("unsupported", sd.average, [tmp_path / "dora"] * 2))


def test_a_change_that_rounding_loses_is_told(statedict, tmp_path):
    (base := llama().bfloat16()).save_pretrained(tmp_path / "base")
    trained(base, tmp_path / "lora")

    def said(*words):
        merge = "convert", "base", "out/", "--force", "--merge-lora", "lora"
        return statedict.run(*merge, *words, cwd=tmp_path).stderr

    assert "% of the effect" in said("--lora-scale", 1e-5)
    assert said("--lora-scale", 1e-5, "--dtype", "float32") == said() == ""


@pytest.mark.parametrize("settings", [{"modules_to_save": ["lm_head"]}, {"use_dora": True}])
def test_a_peft_model_is_saved_and_loaded_as_an_adapter(tmp_path, settings):
    model = trained(base := llama(), tmp_path / "theirs", **settings)
    sd.save(torch.compile(model), f"{tmp_path}/ours/")
    ours, theirs = (sd.open(tmp_path / name) for name in ("ours", "theirs"))
    torch.testing.assert_close(sd.load(ours), sd.load(theirs), rtol=0, atol=0)
    again = peft.PeftModel.from_pretrained(copy.deepcopy(base), tmp_path / "ours")
    torch.testing.assert_close(again(TOKENS).logits, model(TOKENS).logits)
    fresh = peft.get_peft_model(copy.deepcopy(base), peft.LoraConfig(r=4, **settings)).eval()
    sd.load_into(fresh, theirs)
    torch.testing.assert_close(fresh(TOKENS).logits, model(TOKENS).logits)
    other = peft.get_peft_model(base, peft.LoraConfig(r=4, lora_alpha=1, **settings))
    assert "lora_alpha" in str(failure("mismatch", sd.load_into, other, theirs))


def test_a_pipeline_is_merged_with_all_its_parts(statedict, tmp_path):
    weights = {"unet": "mid_block.to_q", "text_encoder": "text_model.layers.0.q_proj"}
    index = {"_diffusers_version": "0.40", "scheduler": ["diffusers", "DDIMScheduler"]}
    adapter, expected = {}, {}
    for (part, layer), kohya in zip(weights.items(), ("unet", "te"), strict=True):
        (folder := tmp_path / "base" / part).mkdir(parents=True)
        config = {"_diffusers_version": "0.40"} if part == "unet" else {"model_type": "own"}
        (folder / "config.json").write_text(json.dumps(config))
        weight, down, up = torch.randn(8, 6), torch.randn(2, 6), torch.randn(8, 2)
        file = "diffusion_pytorch_model" if part == "unet" else "model"
        save_file({f"{layer}.weight": weight}, folder / f"{file}.safetensors")
        name = f"lora_{kohya}_{layer.replace('.', '_')}"
        adapter |= {f"{name}.lora_down.weight": down, f"{name}.lora_up.weight": up}
        adapter[f"{name}.alpha"], index[part] = torch.tensor(1.0), ["diffusers", "Model"]
        expected[part] = {f"{layer}.weight": weight + up @ down / 2}
    (tmp_path / "base/model_index.json").write_text(json.dumps(index))
    (tmp_path / "base/scheduler").mkdir()
    (tmp_path / "base/scheduler/scheduler_config.json").write_text("{}")
    save_file(adapter, tmp_path / "style.safetensors")
    statedict("convert", "base", "out/", "--merge-lora", "style.safetensors", cwd=tmp_path)
    assert models.files_in(tmp_path / "out").keys() == models.files_in(tmp_path / "base").keys()
    torch.testing.assert_close(sd.load(tmp_path / "out"), expected)
    assert "--force" in statedict.error("convert", "base", "out/", cwd=tmp_path)
    statedict("convert", "base", "unet/", "--key", "unet", cwd=tmp_path)
    assert (
        models.files_in(tmp_path / "unet").keys() == models.files_in(tmp_path / "out/unet").keys()
    )
    shutil.rmtree(tmp_path / "base/text_encoder")
    merge = "convert", "base", "less/", "--merge-lora", "style.safetensors"
    assert "lora_te_" in statedict.error(*merge, cwd=tmp_path)
