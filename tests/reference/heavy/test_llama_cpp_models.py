"""llama.cpp runs what we convert, and we check what it converts and quantizes."""

import json
import re
from pathlib import Path

import families
import gguf
import pytest
import transformers
from families import PROMPT, error_of, output_of
from huggingface_hub import snapshot_download
from llama_cpp import CONVERTER, convert, embeddings, llama, logits, tokenize

import statedict as sd

pytestmark = pytest.mark.filterwarnings("ignore")
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MIXTURES = "Q2_K Q3_K_S Q3_K_M Q3_K_L Q4_0 Q4_1 Q4_K_S Q4_K_M Q5_0 Q5_1 Q5_K_S Q5_K_M Q6_K Q8_0"


def downloaded(name):
    patterns = ["*.json", "*.txt", "*.model", "model.safetensors"]
    return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns="onnx/*"))


def assert_runs_alike(file, folder):
    model = families.load(folder)
    expected = output_of(model if model.can_generate() else model.base_model, folder)
    found = (
        logits(file, PROMPT)
        if model.can_generate()
        else embeddings(file, PROMPT, "--pooling", "none")
    )
    print(file.parent.name, f"{(error := error_of(found, expected)):.1e}")
    assert error < (3e-3 if "gelu" in model.config.to_json_string() else 2e-5)
    return expected


@pytest.mark.parametrize("case", families.CASES)
def test_llama_cpp_computes_what_transformers_does(statedict, tmp_path, case):
    families.save(case, folder := tmp_path / "model")
    statedict("convert", folder, file := tmp_path / "a.gguf")
    assert_runs_alike(file, folder)


@pytest.mark.parametrize(
    "name",
    [
        SMOL,
        "openai-community/gpt2",
        "sentence-transformers/all-MiniLM-L6-v2",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_a_published_model(statedict, tmp_path, name):
    folder, ours = downloaded(name), tmp_path / "ours.gguf"
    statedict("convert", folder, ours, "--outtype", "F32")
    expected = assert_runs_alike(ours, folder)
    if "MiniLM" in name:
        assert error_of(embeddings(ours, PROMPT)[0], expected.mean(0)) < 3e-3
    # The converter refuses GPT-2's masks, and the head and the class of a masked language model.
    statedict(
        "convert",
        folder,
        f"{(plain := tmp_path / 'plain')}/",
        "--exclude",
        r"\.attn\.bias$|^lm_head",
    )
    (plain / "config.json").write_text(
        (plain / "config.json").read_text().replace("ForMaskedLM", "Model")
    )
    theirs, texts = convert(plain, tmp_path / "theirs.gguf"), families.texts(1000, 2)
    own = families.ids_of(folder, texts)
    wrong = [
        {i for i, ids in enumerate(tokenize(file, texts)) if ids != own[i]}
        for file in (ours, theirs)
    ]
    print(name, "texts that differ, in our file and in theirs:", *map(len, wrong))
    assert wrong[0] <= wrong[1]
    for file in (ours, theirs):
        statedict("diff", file, folder)
        statedict("convert", file, f"{(back := tmp_path / file.stem)}/")
        assert error_of(output_of(families.load(back), back), expected) < 2e-5
        assert families.ids_of(back, texts) == own


@pytest.mark.parametrize(
    "case",
    [
        "llama3",
        "llama-yarn",
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "mixtral",
        "mistral",
        "gemma3",
        "gemma4",
        "phi3-long",
    ],
)
def test_diff_passes_the_converters_file_with_a_real_vocabulary(statedict, tmp_path, case):
    """The vocabularies are llama.cpp's own samples, so they also test the way back."""
    name = {
        "llama": "llama-bpe",
        "qwen": "qwen2",
        "gemma": "gemma-4",
        "mi": "llama-spm",
        "phi": "llama-spm",
    }
    sample = (
        CONVERTER
        / f"models/ggml-vocab-{next(name[key] for key in name if case.startswith(key))}.gguf"
    )
    keys = {
        key: one for key, one in sd.open(sample).metadata.items() if key.startswith("tokenizer.")
    }
    families.save(case, tiny := tmp_path / "tiny", rows=len(keys["tokenizer.ggml.tokens"]))
    statedict("convert", tiny, first := tmp_path / "first.gguf")
    old = [key for key in sd.open(first).metadata if key.startswith(("tokenizer.", "statedict."))]
    sd.save(sd.open(first), second := tmp_path / "second.gguf", metadata=dict.fromkeys(old) | keys)
    statedict("convert", second, f"{(folder := tmp_path / 'model')}/")
    texts = sample.with_suffix(".gguf.inp").read_text().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [
        list(map(int, line.split()))
        for line in sample.with_suffix(".gguf.out").read_text().split("\n")
    ]
    own = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    assert [own.encode(text, add_special_tokens=False) for text in texts] == expected[: len(texts)]
    statedict("convert", folder, ours := tmp_path / "ours.gguf")
    assert tokenize(ours, texts) == families.ids_of(folder, texts)
    if case.startswith(("llama", "qwen")):  # For the others it wants a tokenizer.model.
        statedict("diff", convert(folder, tmp_path / "theirs.gguf"), folder)
    if case == "gemma4":  # Here it loses the added tokens that are not special.
        found = statedict.run("diff", convert(folder, tmp_path / "theirs.gguf"), folder).stdout
        assert re.search(r"1 difference .*\n  token .* the special '<\|tool>' in the source", found)


@pytest.mark.parametrize("case", ["mistral", "mixtral", "phi3", "phi3-long", "gemma2", "gemma3"])
def test_a_folder_with_only_a_tokenizer_model(statedict, tmp_path, monkeypatch, case):
    monkeypatch.syspath_prepend(CONVERTER / "packages")
    import sentencepiece

    # The converter drops any other pattern of layers than the usual one, as diff would say.
    usual = {"layer_types": None, "num_hidden_layers": 6} if case == "gemma3" else {}
    families.save(case, folder := tmp_path / "model", **usual)
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "LlamaTokenizer", "eos_token": "</s>", "pad_token": "<unk>"})
    )
    (folder / "generation_config.json").unlink()
    options = {"model_type": "bpe", "vocab_size": 500, "byte_fallback": True, "minloglevel": 2}
    options |= {"unk_id": 1, "bos_id": 0, "add_dummy_prefix": "gemma" not in case}
    options |= {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(families.texts(200)), model_prefix=folder / "tokenizer", **options
    )
    statedict("convert", folder, ours := tmp_path / "ours.gguf")
    texts, own = (
        families.texts(100, 3),
        sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")),
    )
    assert tokenize(ours, texts) == own.encode(texts, add_bos=True)
    statedict("convert", ours, f"{(back := tmp_path / 'back')}/")
    assert families.ids_of(back, texts) == own.encode(texts, add_bos=True)
    statedict("diff", convert(folder, tmp_path / "theirs.gguf"), folder)


def errors_of(file, exact):
    found = sd.load(file)
    return {
        one.name: (one.tensor_type.name, error_of(found[one.name], exact[one.name]))
        for one in gguf.GGUFReader(file).tensors
    }


@pytest.mark.parametrize("mixture", MIXTURES.split())
@pytest.mark.parametrize("case", ["llama", "mixtral", "phi3", "gpt2"])
def test_each_tensor_gets_the_type_of_llama_quantize_and_no_more_error(
    statedict, tmp_path, case, mixture
):
    sizes = {"hidden_size": 256, "num_hidden_layers": 17 if case == "llama" else 8}
    sizes |= {
        "llama": {"intermediate_size": 256, "num_key_value_heads": 1},
        "mixtral": {"num_local_experts": 8},
        "phi3": {"intermediate_size": 80 if "_K" in mixture else 96},
        "gpt2": {},
    }[case]
    families.save(case, folder := tmp_path / "model", **sizes)
    statedict("convert", folder, half := tmp_path / "half.gguf", "--outtype", "F16")
    statedict("convert", half, ours := tmp_path / "ours.gguf", "--outtype", mixture)
    llama("llama-quantize", half, theirs := tmp_path / "theirs.gguf", mixture)
    found, expected = (errors_of(file, sd.load(half)) for file in (ours, theirs))
    assert {name: one[0] for name, one in found.items()} == {
        name: one[0] for name, one in expected.items()
    }
    assert all(found[name][1] <= 1.01 * expected[name][1] for name in expected)
    assert (
        families.keys_of(ours)["general.file_type"] == families.keys_of(theirs)["general.file_type"]
    )
    for file in (ours, theirs):
        statedict("diff", file, folder)


@pytest.mark.parametrize("has_matrix", [False, True])
def test_perplexity_is_that_of_llama_quantize(statedict, tmp_path, has_matrix):
    import pydoc_data.topics

    prose = "\n".join(pydoc_data.topics.topics[key] for key in sorted(pydoc_data.topics.topics))
    (seen := tmp_path / "seen.txt").write_text(prose[: len(prose) // 2])
    (unseen := tmp_path / "unseen.txt").write_text(prose[len(prose) // 2 :])
    folder, half, more = downloaded(SMOL), tmp_path / "half.gguf", []
    statedict("convert", folder, half, "--outtype", "F16")
    if has_matrix:
        llama("llama-imatrix", "-m", half, "-f", seen, "-o", tmp_path / "i.gguf", "--chunks", 10)
        more = ["--imatrix", tmp_path / "i.gguf"]
    statedict("convert", folder, ours := tmp_path / "ours.gguf", "--outtype", "Q4_K_M", *more)
    llama("llama-quantize", *more, half, theirs := tmp_path / "theirs.gguf", "Q4_K_M")
    figures = []
    for file in (ours, theirs):
        statedict("diff", file, folder)
        said = llama("llama-perplexity", "-m", file, "-f", unseen, "--chunks", 40).stderr.decode()
        figures.append(float(re.search(r"Final estimate: PPL = ([\d.]+)", said)[1]))
    print("perplexity, ours and theirs:", *figures)
    assert figures[0] <= 1.005 * figures[1]


def test_diff_passes_the_coarsest_files_of_an_importance_matrix(statedict, tmp_path):
    folder, half, matrix = downloaded(SMOL), tmp_path / "half.gguf", tmp_path / "i.gguf"
    statedict("convert", folder, half, "--outtype", "F16")
    (text := tmp_path / "seen.txt").write_text(" ".join(families.texts(200)))
    llama("llama-imatrix", "-m", half, "-f", text, "-o", matrix, "--chunks", 2)
    for mixture in ("Q2_K", "Q3_K_S", "Q4_0", "Q5_K_M", "IQ4_XS", "IQ3_XXS"):
        llama("llama-quantize", "--imatrix", matrix, half, out := tmp_path / "a.gguf", mixture)
        statedict("diff", out, folder)
        if mixture.startswith("Q"):
            statedict("convert", half, out, "--outtype", mixture, "--imatrix", matrix, "--force")
            statedict("diff", out, folder)
