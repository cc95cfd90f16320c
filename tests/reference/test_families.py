"""From a folder to a llama.cpp model and back, and the proof. heavy/ has llama.cpp run them."""

import json
import re
import shutil
from pathlib import Path

import families
import gguf
import models
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from families import error_of, keys_of, output_of
from package_checks import failure

import statedict as sd

pytestmark = pytest.mark.filterwarnings("ignore")
FAMILIES = Path(__file__).parents[2] / "src/llama/families"


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture(scope="module")
def saved_llama(tmp_path_factory):
    families.save("llama", folder := tmp_path_factory.mktemp("llama"), hidden_size=256)
    return folder


@pytest.fixture
def llama(saved_llama, tmp_path):
    return Path(shutil.copytree(saved_llama, tmp_path / "llama"))


@pytest.mark.parametrize("case", families.CASES)
def test_there_and_back_gives_the_same_model(statedict, tmp_path, case):
    families.save(case, source := tmp_path / "source")
    expected, texts = output_of(families.load(source), source), families.texts(30, 1)
    statedict("convert", source, ours := tmp_path / "a.gguf")
    for file in (ours, families.without_our_keys(statedict, ours)):
        statedict("diff", file, source)
        statedict("convert", file, f"{(back := tmp_path / file.stem)}/")
        assert error_of(output_of(families.load(back), back), expected) < 2e-6
        assert families.ids_of(back, texts) == families.ids_of(source, texts)
        statedict("diff", back, file)
        theirs, found = (transformers.AutoTokenizer.from_pretrained(one) for one in (source, back))
        assert found.chat_template == theirs.chat_template
        assert found.pad_token == theirs.pad_token


@pytest.mark.parametrize("case", families.CASES)
def test_a_family_knows_each_key_of_its_config_and_the_default(case):
    config = getattr(transformers, families.CASES[case][0]).config_class()
    all_families = [json.loads(path.read_text()) for path in FAMILIES.glob("*.json")]
    family = next(one for one in all_families if config.model_type in one.get("model_types", []))
    defaults, ignored = {}, []
    while family:
        defaults, ignored = (
            family.get("defaults", {}) | defaults,
            ignored + family.get("ignored", []),
        )
        family = next((one for one in all_families if one["name"] == family.get("like")), None)
    for key, value in config.to_diff_dict().items():
        if key not in defaults:
            assert any(re.search(pattern, key) for pattern in ignored), key
        elif defaults[key] is not None and value is not None:
            assert defaults[key] == value, key


def test_precision_ties_and_end_tokens(statedict, tmp_path):
    model = families.save("llama-tied", source := tmp_path / "source", torch.bfloat16)
    edit(source / "config.json", _name_or_path="/home/someone/run")
    (source / "model.safetensors").unlink()
    torch.save(model.state_dict(), source / "pytorch_model.bin")
    statedict(
        "convert", source, out := tmp_path / "a.gguf", "--metadata", "llama.context_length=99"
    )
    tensors = {
        one.name: (one.tensor_type.name, len(one.shape)) for one in gguf.GGUFReader(out).tensors
    }
    assert set(tensors.values()) == {("BF16", 2), ("F32", 1)}
    assert "output.weight" not in tensors
    assert b"someone" not in out.read_bytes()
    keys = keys_of(out)
    assert [keys[f"tokenizer.ggml.{end}_token_id"] for end in ("eos", "eot")] == [2, 4]
    assert (keys["general.file_type"], keys["tokenizer.chat_template"]) == (32, families.TEMPLATE)
    statedict("convert", out, f"{tmp_path}/back/")
    back = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "back")
    torch.testing.assert_close(back.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert (back.config.max_position_embeddings, back.generation_config.eos_token_id) == (
        99,
        [2, 4],
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "gecko"}, "model_type 'gecko'"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "rope_type is 'dynamic'"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 2.0, "mscale": 0.7}}, "mscale"),
        ({"hidden_act": "relu"}, "hidden_act is 'relu'"),
        ({"logit_scale": 2}, "logit_scale"),
        ({"is_causal": False}, "is_causal"),
        ({"num_hidden_layers": 1}, "no place for model.layers.1."),
        ({"num_hidden_layers": 3}, "lacks model.layers.2."),
        ({"intermediate_size": 128}, "where its config gives [hidden_size, intermediate_size]"),
        ({"attention_bias": True}, "q_proj.bias"),
        ({"architectures": ["MyLlama"], "auto_map": {"AutoModel": "a.B"}}, "MyLlama"),
    ],
)
def test_what_llama_cpp_would_get_wrong_is_refused(statedict, llama, tmp_path, changes, words):
    edit(llama / "config.json", **changes)
    said = statedict.error("convert", llama, out := tmp_path / "a.gguf")
    assert words in said
    assert "--family none" in said
    statedict("convert", llama, out, "--family", "none")
    assert "model.norm.weight" in [one.name for one in gguf.GGUFReader(out).tensors]


def test_a_tokenizer_that_llama_cpp_lacks_is_refused(statedict, llama, tmp_path):
    words = ("convert", llama, tmp_path / "a.gguf")
    edit(llama / "tokenizer.json", normalizer={"type": "Lowercase"})
    assert "Lowercase" in statedict.error(*words)
    edit(llama / "tokenizer.json", normalizer=None, pre_tokenizer={"type": "Whitespace"})
    assert "Whitespace" in statedict.error(*words)
    (llama / "tokenizer.json").unlink()
    assert "no tokenizer.json" in statedict.error(*words)


@pytest.mark.parametrize(("case", "kind"), [("gpt2", "GPT2Tokenizer"), ("qwen2", "Qwen2Tokenizer")])
def test_the_files_before_tokenizer_json(statedict, tmp_path, case, kind):
    families.save(case, new := tmp_path / "new")
    old = Path(shutil.copytree(new, tmp_path / "old"))
    added = json.loads((old / "tokenizer.json").read_text())["added_tokens"]
    (old / "tokenizer.json").unlink()
    families.tokenizer(families.CASES[case][1]).model.save(str(old))
    edit(
        old / "tokenizer_config.json",
        tokenizer_class=kind,
        added_tokens_decoder={one["id"]: one for one in added},
    )
    statedict("convert", old, tmp_path / "a.gguf")
    statedict("diff", tmp_path / "a.gguf", new)


@pytest.mark.parametrize("outtype", ["F32", "Q8_0", "Q4_K_M", "Q2_K"])
def test_diff_finds_two_swapped_rows(statedict, llama, tmp_path, outtype):
    statedict("convert", llama, out := tmp_path / "a.gguf", "--outtype", outtype)
    statedict("diff", out, llama)
    tensors = {one.name: one.data for one in gguf.GGUFReader(out, "r+").tensors}
    tensors["token_embd.weight"][[70, 300]] = tensors["token_embd.weight"][[300, 70]]
    result = statedict.run("diff", out, llama)
    assert result.returncode == 1
    assert re.search(r"1 difference .*\n  token_embd.weight", result.stdout)


def test_diff_says_what_differs_in_the_configs_words(statedict, llama, tmp_path):
    statedict("convert", llama, good := tmp_path / "good.gguf")
    merges = keys_of(good)["tokenizer.ggml.merges"]
    merges[3], merges[4] = merges[4], merges[3]
    for setting, words in {
        "llama.rope.freq_base=10000": "rope_theta is 10000, and 500 in the source",
        "llama.attention.layer_norm_rms_epsilon=1e-5": "rms_norm_eps is 1e-05, and 0.001 in",
        "llama.attention.head_count_kv:none=": "num_key_value_heads is 4, and 2 in the source",
        "llama.attention.clamp_kqv=8": "llama.attention.clamp_kqv is 8",
        "tokenizer.ggml.eot_token_id:none=": "the end token '<stop>' is missing",
        "tokenizer.ggml.fim_pad_token_id=70": "is set, and missing in the source",
        "tokenizer.ggml.eos_token_id=7": "eos_token is",
        "tokenizer.ggml.add_bos_token=true": "add_bos_token is true, and false in the source",
        "tokenizer.ggml.pre=gpt-2": "the pre-tokenizer is gpt-2, and smollm in the source",
        f"tokenizer.ggml.merges={json.dumps(merges)}": "merge 3 (the first of 2) is",
        "tokenizer.chat_template=x": "chat_template is 'x'",
    }.items():
        statedict("convert", good, bad := tmp_path / "bad.gguf", "--force", "--metadata", setting)
        for pair in ((bad, llama), (llama, bad)):
            result = statedict.run("diff", *pair)
            assert (result.returncode, words in result.stdout) == (1, True), result.stdout


def test_an_adapter_a_quantized_base_and_a_runs_weights(statedict, llama, tmp_path):
    model = families.load(llama)
    merged = models.adapted(model, tmp_path / "lora", ["q_proj", "k_proj"]).merge_and_unload()
    out, lora = tmp_path / "a.gguf", tmp_path / "lora"
    statedict("convert", llama, out, "--merge-lora", lora, "--outtype", "Q6_K")
    statedict("diff", out, llama, "--merge-lora-b", lora)
    assert "attn_k" in statedict.run("diff", out, llama).stdout
    assert "--merge-lora-b" in statedict.run("diff", llama, llama, "--merge-lora", lora).stderr
    torch.save({"model": torch.compile(merged).state_dict(), "step": 3}, tmp_path / "run.pt")
    statedict(
        "convert", tmp_path / "run.pt", out, "--key", "model", "--config-from", llama, "--force"
    )
    statedict("diff", out, llama, "--merge-lora-b", lora)
    models.as_fp8(model, llama)
    statedict("convert", llama, out, "--force")
    statedict("diff", out, llama)
    torch.testing.assert_close(sd.load(sd.open(out, recover_names=True)), model.state_dict())


def test_recovered_names_keep_the_blocks(llama, tmp_path):
    sd.save(sd.open(llama), first := tmp_path / "a.gguf", outtype="q4_k_m")
    named = sd.open(first, recover_names=True)
    assert named.config["hidden_size"] == 256
    expected = safetensors.torch.load_file(llama / "model.safetensors")
    assert {
        name: error_of(one, expected[name]) < 0.09 for name, one in sd.load(named).items()
    } == dict.fromkeys(expected, True)
    sd.save(named, again := tmp_path / "b.gguf")
    blocks = [
        {one.name: one.data.tobytes() for one in gguf.GGUFReader(path).tensors}
        for path in (first, again)
    ]
    assert blocks[0] == blocks[1]


def test_a_family_of_ones_own(statedict, llama, tmp_path):
    edit(llama / "config.json", model_type="gecko", norm_offset=1.5)
    step = {"step": "add", "tensors": r"norm\.weight$", "value": "=norm_offset"}
    family = {
        "like": "llama",
        "model_types": ["gecko"],
        "defaults": {"norm_offset": 0},
        "steps": [step],
    }
    (path := tmp_path / "gecko.json").write_text(json.dumps(family))
    sd.save(sd.open(llama), out := tmp_path / "a.gguf", family=path)
    weights = safetensors.torch.load_file(llama / "model.safetensors")
    torch.testing.assert_close(
        sd.load(sd.open(out)["output_norm.weight"]), weights["model.norm.weight"] + 1.5
    )
    statedict("diff", out, llama)
    torch.testing.assert_close(sd.load(out, recover_names=True), weights)
    for changes, words in [
        ({"setings": {}}, "settings"),
        ({"like": "lama"}, "llama"),
        ({"values": {"a": "1 +"}}, "cannot go on"),
        ({"values": {"a": "(" * 999}}, "too long"),
        ({"values": {"a": "nothing"}}, "nothing is not among"),
        ({"values": {"a": "1 // 0"}}, "inf"),
        ({"values": {"a": "[range(9999) for i in range(9999)]"}}, "too long"),
        ({"steps": [{"step": "merge_lora", "adapter": str(llama)}]}, "may open no file"),
    ]:
        path.write_text(json.dumps(family | changes))
        assert words in statedict.error("convert", llama, tmp_path / "b.gguf", "--family", path)


def test_a_file_that_no_config_explains_stays_a_file(statedict, llama, tmp_path):
    statedict(
        "convert", llama, out := tmp_path / "a.gguf", "--metadata", "llama.attention.clamp_kqv=8"
    )
    assert "clamp_kqv" in statedict.error("convert", out, f"{tmp_path}/back/")
    statedict("convert", llama, out, "--force", "--metadata", "tokenizer.chat_template.a/../../b=x")
    assert "chat template" in statedict.error("convert", out, f"{tmp_path}/back/")
    statedict("convert", out, f"{tmp_path}/back/", "--family", "none")


# The errors of ggml's own quantizers on normal values, over the norm.
@pytest.mark.parametrize(
    ("kind", "theirs"),
    [("Q2_K", 0.296), ("Q3_K", 0.151), ("Q4_K", 0.0713), ("Q5_K", 0.0361), ("Q6_K", 0.0177)],
)
def test_k_blocks_at_any_size(tmp_path, kind, theirs):
    x = np.random.default_rng(0).standard_normal((5, 63, 768), "f4")
    x *= np.array([1, 0.02, 300, 0, 1e-30], "f4")[:, None, None]
    x[0, 0], x[0, 1], x[0, 2, 5] = 0.75, -3, 1e3
    sd.save({"x": x}, path := tmp_path / "a.gguf", transforms=sd.transform.quantize("x", kind))
    (tensor,) = gguf.GGUFReader(path).tensors
    found = gguf.dequantize(tensor.data, tensor.tensor_type)
    assert all(error_of(found[i, 3:], x[i, 3:]) < theirs for i in range(3))
    assert all(error_of(found[0, row], x[0, row]) < 0.05 for row in range(3))
    assert abs(found[3:]).max() < 1e-20
    x[0, 0, 0] = np.inf
    failure("range", sd.save, {"x": x}, path, transforms=sd.transform.quantize("x", kind))


@pytest.mark.parametrize("outtype", ["Q4_0", "Q5_1", "Q3_K_S"])
def test_an_importance_matrix_moves_the_error(statedict, llama, tmp_path, outtype):
    name, weights = "blk.0.ffn_up.weight", np.tile(np.array([100, 1, 1, 1, 1, 1, 1, 1], "f4"), 32)
    sd.save(
        {f"{name}.in_sum2": weights[None], f"{name}.counts": np.ones((1, 1), "f4")},
        tmp_path / "i.gguf",
    )
    first = (
        np.array([1, len(name)], "i4").tobytes()
        + name.encode()
        + np.array([1, 256], "i4").tobytes()
    )
    (tmp_path / "i.dat").write_bytes(first + weights.tobytes())
    exact = sd.load(sd.open(llama)["model.layers.0.mlp.up_proj.weight"])
    errors = []
    for matrix in (None, tmp_path / "i.gguf", tmp_path / "i.dat"):
        sd.save(sd.open(llama), out := tmp_path / "a.gguf", outtype=outtype, imatrix=matrix)
        errors.append(error_of(sd.load(sd.open(out)[name])[:, ::8], exact[:, ::8]))
        statedict("diff", out, llama)
    assert errors[1] == errors[2] < 0.85 * errors[0]
    sd.save({f"{name}.in_sum2": weights[None, :64]}, tmp_path / "i.gguf")
    failure("mismatch", sd.save, sd.open(llama), out, outtype=outtype, imatrix=tmp_path / "i.gguf")
    assert "Q4_K_M" in statedict.error("convert", llama, tmp_path / "b.gguf", "--outtype", "Q4")
    assert ".gguf" in statedict.error("convert", llama, tmp_path / "b.pt", "--outtype", outtype)


def test_the_stored_model_gives_its_folder(tmp_path):
    sd.save(sd.open(Path(__file__).parents[1] / "stored/v3/llama.gguf"), f"{tmp_path}/")
    model = families.load(tmp_path)
    assert (model.config.initializer_range, model.generation_config.eos_token_id) == (0.5, [2, 4])
    rows = torch.arange(8.0)[:, None].expand(8, 8)
    torch.testing.assert_close(model.model.layers[0].self_attn.q_proj.weight, rows)
    assert families.ids_of(tmp_path, "the dog") == [0, 38, 64, 14]


@pytest.mark.parametrize("outtype", ["Q2_K", "Q3_K_S", "Q4_K_S", "Q8_0"])
def test_an_outlier_hides_no_wrong_matrix(statedict, llama, tmp_path, outtype):
    weights = safetensors.torch.load_file(path := llama / "model.safetensors")
    weight = weights[name := "model.layers.0.mlp.up_proj.weight"]
    weight[:, 7] *= 8
    safetensors.torch.save_file(weights, path)
    statedict("convert", llama, out := tmp_path / "a.gguf", "--outtype", outtype)
    statedict("diff", out, llama)
    for wrong in (weight.flip(0), weight * 20, weight * (0.7 if outtype < "Q4" else 0.95)):
        safetensors.torch.save_file(weights | {name: wrong}, path)
        for pair in ((out, llama), (llama, out)):
            assert "blk.0.ffn_up.weight: " in statedict.run("diff", *pair).stdout


def test_diff_does_not_trust_the_files_family_over_its_own(statedict, llama, tmp_path):
    (path := tmp_path / "f.json").write_text(
        '{"like": "llama", "settings": {"rope.freq_base": "7"}}'
    )
    statedict("convert", llama, out := tmp_path / "a.gguf", "--family", path)
    assert "rope_theta is 7" in statedict.run("diff", out, llama).stdout
    edit(llama / "config.json", model_type="gecko")
    statedict("convert", llama, out, "--family", "llama", "--force")
    assert "statedict.family" in statedict.run("diff", out, llama).stderr
    assert sd.open(out, recover_names=True).config["model_type"] == "llama"


def test_a_gemma_2_with_its_own_output_layer_is_refused(statedict, tmp_path):
    weights = families.save("gemma2", folder := tmp_path / "model").state_dict()
    weights["lm_head.weight"] = weights["lm_head.weight"] + 1
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    assert "tie_word_embeddings" in statedict.error("convert", folder, tmp_path / "a.gguf")


def test_what_goes_around_a_text_and_its_special_tokens(statedict, tmp_path):
    families.save("phi3", folder := tmp_path / "model")
    words = ("convert", folder, out := tmp_path / "a.gguf", "--force")
    edit(folder / "tokenizer_config.json", add_bos_token=False)
    own = transformers.AutoTokenizer.from_pretrained(folder).backend_tokenizer
    own.add_special_tokens([transformers.AddedToken("<|end|>", rstrip=True)])
    own.save(str(folder / "tokenizer.json"))
    assert "space beside a special token" in statedict.run(*words).stderr
    own.add_special_tokens(["<|endoftext|>"])
    own.save(str(folder / "tokenizer.json"))
    assert not statedict.run(*words).stderr
    assert (keys_of(out)["general.name"], keys_of(out)["tokenizer.ggml.add_bos_token"]) == (
        "Phi-3",
        True,
    )
    statedict(
        "convert", families.without_our_keys(statedict, out), f"{(back := tmp_path / 'back')}/"
    )
    assert families.ids_of(back, "a<|end|>  the") == families.ids_of(folder, "a<|end|>  the")


def test_damaged_keys_give_a_folder_or_one_error(statedict, tmp_path):
    whole = (Path(__file__).parents[1] / "stored/v3/llama.gguf").read_bytes()
    rng, statuses = np.random.default_rng(0), set()
    places = [match.end() for match in re.finditer(rb"(llama|tokenizer|statedict)\.[\w.]+", whole)]
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[rng.choice(places) + rng.integers(-2, 30)] = rng.choice([0, 1, 5, 9, 0x7F, 0xFF])
        (path := tmp_path / "a.gguf").write_bytes(damaged)
        statuses.add(
            statedict.run("convert", path, f"{tmp_path}/out/", "--force", "--no-sync").returncode
        )
    assert statuses == {0, 2}


def test_merges_in_either_spelling_and_damaged_ones(statedict, llama, tmp_path):
    statedict("convert", llama, out := tmp_path / "a.gguf")
    model = json.loads((path := llama / "tokenizer.json").read_text())["model"]
    texts = list(map(" ".join, model["merges"]))
    assert keys_of(out)["tokenizer.ggml.merges"] == texts
    edit(path, model=model | {"merges": texts})
    statedict("diff", out, llama)
    for wrong in ([1], [["a", ["b"]]], [{"a": "b"}]):
        edit(path, model=model | {"merges": wrong})
        assert "tokenizer.json" in statedict.error("diff", out, llama)
