"""A model's folder loads as that model, holds nothing else, and changes as a whole."""

import json
import resource
import shutil
import signal

import models
import pytest
import torch
import transformers
from models import assert_loads_as, config_of, files_in
from package_checks import failure

import statedict as sd
from statedict import transform as tf

pytestmark = pytest.mark.filterwarnings("ignore")


def test_steps_keep_the_config_and_the_files_true(statedict, tmp_path):
    model = models.llama()
    models.as_fp8(model, base := tmp_path / "base")
    models.tokenizer(base, ["a", "b"], "old")
    models.adapted(model, tmp_path / "adapter", ["q_proj"])
    models.tokenizer(tmp_path / "adapter", ["a", "b", "c"])
    assert sd.open(base).config == config_of(base)
    listed = statedict.json("inspect", base)
    assert (listed["config"], listed["files"]) == (config_of(base), list(sd.open(base).files))

    steps = [tf.dequantize(), tf.merge_lora(tmp_path / "adapter"), tf.cast("", torch.float16)]
    changed = sd.transformed(base, [*steps, tf.slice("embed_tokens|lm_head", 0, 0, 20)])
    expected = config_of(base) | {"dtype": "float16", "torch_dtype": "float16", "vocab_size": 20}
    del expected["quantization_config"]
    assert changed.config == json.loads(changed.files["config.json"]) == expected
    assert changed.files["tokenizer.json"] == (tmp_path / "adapter/tokenizer.json").read_bytes()
    assert "chat_template.jinja" in sd.open(base).files.keys() - changed.files.keys()


@pytest.mark.parametrize("prefix", ["", "module._orig_mod."])
def test_config_from_makes_a_model_of_a_run(statedict, tmp_path, prefix):
    models.llama(tmp_path / "base")
    models.tokenizer(tmp_path / "base", ["a"])
    model = models.llama(seed=1)
    weights = {prefix + name: tensor for name, tensor in model.state_dict().items()}
    torch.save(
        {"model": weights, "optimizer": {"state": {0: {"m": torch.ones(1)}}}}, tmp_path / "run.pt"
    )
    line = ["convert", "run.pt", "out/", "--config-from", "base"]
    assert "--key model" in statedict.error(*line, cwd=tmp_path)
    assert "optimizer" in statedict.error(*line[:3], cwd=tmp_path)
    assert "1 layer" in statedict.error(
        *line, "--key", "model", "--exclude", r"\.1\.", cwd=tmp_path
    )
    statedict(*line, "--key", "model", cwd=tmp_path)
    assert_loads_as(tmp_path / "out", model)
    assert set(files_in(tmp_path / "out")) == set(files_in(tmp_path / "base"))


def test_weights_that_do_not_fit_the_config_are_refused(tmp_path):
    own = models.llama(base := tmp_path / "base").state_dict()
    (bare := tmp_path / "bare").mkdir()
    shutil.copy(base / "config.json", bare)
    (bare / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")

    def refusal(weights, **options):
        with pytest.raises(sd.Error) as caught:
            sd.save(weights, f"{tmp_path}/out/", **options)
        assert not (tmp_path / "out").exists()
        return str(caught.value)

    for lender in (base, bare):
        assert "0 layers" in refusal({"fc1.weight": torch.ones(2, 2)}, config_from=lender)
        for prefix in ("net.", "model."):
            wrapped = {prefix + name: tensor for name, tensor in own.items()}
            assert f"--remap '^{prefix}'" in refusal(wrapped, config_from=lender)
    for gap in ("1.mlp.up_proj", "embed_tokens", "lm_head"):
        assert gap in refusal(own, exclude=gap, config_from=base)
        assert gap in refusal(sd.open(base), exclude=gap)
    assert "1 layer" in refusal(sd.open(base), exclude=r"layers\.1\.")
    narrow = {name: tensor[..., :4] for name, tensor in own.items()}
    assert "is it their config" in refusal(narrow, config_from=base)
    sd.save(own | {"extra": torch.ones(1)}, f"{tmp_path}/out/", config_from=bare)
    sd.save(sd.open(tmp_path / "out"), f"{tmp_path}/clean/", exclude="extra")
    assert_loads_as(tmp_path / "clean", models.llama())


def test_python_takes_no_name_for_the_model_itself(tmp_path):
    models.llama(base := tmp_path / "base")
    for name in (base, str(base)):
        with pytest.raises(TypeError, match=r"statedict\.open"):
            sd.save(name, tmp_path / "out.safetensors")
    with pytest.raises(TypeError, match="state first"):
        sd.save("out.pt", {"w": torch.ones(1)})
    with pytest.raises(ValueError, match="slash"):
        sd.save(sd.open(base), tmp_path / "out")
    assert list(tmp_path.iterdir()) == [base]


def test_only_a_models_own_files_are_published(tmp_path):
    models.llama(run := tmp_path / "run", auto_map={"AutoModel": "own.Model"})
    (run / "own.py").write_text("from .layers import Block\nimport train\n")
    own = ["layers.py", "LICENSE.txt", "1_Pooling/config.json", "additional_chat_templates/a.jinja"]
    for name in [*own, "train.py", "token.txt", "keys.json", "logs/config.json", "xgb.model"]:
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).write_text("{}")
    sd.save(sd.open(run), f"{tmp_path}/out/")
    usual = ["model.safetensors", "config.json", "generation_config.json", "own.py"]
    assert set(files_in(tmp_path / "out")) == {*usual, *own}


def test_nothing_of_another_model_stays(statedict, tmp_path):
    models.llama(out := tmp_path / "out", hidden_act="relu")
    models.tokenizer(out, ["old"], "old template")
    torch.save({}, out / "pytorch_model.bin")
    (out / "notes.txt").write_text("mine")
    model, before = models.llama(new := tmp_path / "new", seed=1), files_in(out)
    assert "tokenizer" in statedict.error("convert", new, out, "--force")
    models.tokenizer(new, ["new"])
    assert "--force" in statedict.error("convert", new, out)
    assert files_in(out) == before
    statedict("convert", new, out, "--force")
    assert set(files_in(out)) == {*files_in(new), "notes.txt"}
    assert_loads_as(out, model)

    models.adapted(model, adapter := tmp_path / "adapter", ["q_proj"])
    assert "holds an adapter" in statedict.error("convert", new, adapter, "--merge-lora", adapter)


def test_a_head_is_left_out_only_if_the_config_ties_it(tmp_path):
    model = models.llama(tie_word_embeddings=True)
    model.config.save_pretrained(tmp_path)
    config = {k: v for k, v in config_of(tmp_path).items() if k != "tie_word_embeddings"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    sd.save(model.state_dict(), tmp_path)
    assert_loads_as(tmp_path, model)


@pytest.mark.parametrize("family", ["Bert", "Roberta", "DistilBert", "Albert", "Electra"])
def test_a_tied_head_stays_as_it_was_in_training(tmp_path, family):
    kind = getattr(transformers, f"{family}ForMaskedLM")
    base = kind(kind.config_class(**models.SIZES, num_attention_heads=2)).eval()
    base.get_output_embeddings().bias.data.normal_()
    base.save_pretrained(tmp_path / "base")
    trained = models.adapted(base, tmp_path / "adapter", ["word_embeddings"])
    sd.save(
        sd.open(tmp_path / "base"),
        f"{tmp_path}/out/",
        transforms=tf.merge_lora(tmp_path / "adapter"),
    )
    assert_loads_as(tmp_path / "out", trained, kind)


def test_a_failed_merge_in_place_can_be_repeated(statedict, tmp_path):
    def with_little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    trained = models.adapted(
        models.llama(base := tmp_path / "base"), tmp_path / "adapter", ["v_proj"]
    )
    (tmp_path / "adapter/tokenizer.json").write_text("{}" + " " * 300_000)
    line, before = (
        ["convert", base, base, "--merge-lora", tmp_path / "adapter", "--force"],
        files_in(base),
    )
    statedict.error(*line, preexec_fn=with_little_room)
    assert files_in(base) == before
    statedict(*line)
    assert_loads_as(base, trained)


def test_the_only_copy_loses_nothing(statedict, net, saved, tmp_path):
    before = (path := saved(net)).read_bytes()
    assert "is the source" in statedict.error("convert", path, path, "--force")
    failure("invalid_argument", sd.save, sd.transformed(path, tf.cast("", "float16")), path)
    assert path.read_bytes() == before

    models.as_fp8(model := models.llama(), folder := tmp_path / "fp8")
    file = folder / "model.safetensors"
    assert "its folder" in statedict.error("convert", file, file, "--dequantize", "--force")
    sd.save(sd.open(file), folder / "pytorch_model.bin")
    file.unlink()
    assert "--force" in statedict.error("convert", folder, folder, "--dequantize")
    statedict("convert", folder, folder, "--dequantize", "--force")
    assert set(files_in(folder)) == {"config.json", "model.safetensors"}
    assert_loads_as(folder, model)


def test_embed_replaces_only_its_own_files(statedict, saved, tmp_path):
    line = ["embed", saved({"w": torch.ones(2)}), "-o", tmp_path / "src"]
    statedict(*line)
    statedict(*line)
    shutil.copy(__file__, tmp_path / "src/weights.h")
    before = files_in(tmp_path / "src")
    assert "--force" in statedict.error(*line)
    assert files_in(tmp_path / "src") == before
    statedict(*line, "--force")
    assert files_in(tmp_path / "src") != before


@pytest.mark.parametrize("wrap", [lambda model: model, torch.compile, torch.nn.DataParallel])
def test_python_saves_a_transformers_model_with_its_config(tmp_path, wrap):
    model = models.llama(tie_word_embeddings=True)
    sd.save(wrap(model), f"{tmp_path}/now/")
    sd.save_async(wrap(model), f"{tmp_path}/later/").result()
    assert files_in(tmp_path / "now") == files_in(tmp_path / "later")
    assert_loads_as(tmp_path / "now", model)


def test_python_borrows_a_config_from_a_path_or_a_checkpoint(tmp_path):
    models.llama(base := tmp_path / "base")
    model = models.llama(seed=1)
    for name, source in {"a": base, "b": sd.open(base)}.items():
        sd.save(model.state_dict(), f"{tmp_path}/{name}/", config_from=source)
        assert_loads_as(tmp_path / name, model)


def test_a_broken_link_never_lets_an_older_adapter_stand_in(tmp_path):
    models.adapted(models.llama(), tmp_path, ["q_proj"])
    file = tmp_path / "adapter_model.safetensors"
    torch.save(sd.load(file), tmp_path / "adapter_model.bin")
    file.unlink()
    tf.merge_lora(tmp_path)
    file.symlink_to(tmp_path / "gone")
    assert "adapter_model.safetensors" in str(failure("io", tf.merge_lora, tmp_path))
