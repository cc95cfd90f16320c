"""From a folder to a llama.cpp model. Our side is contenders/converting.cpp."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from contender import Result
from harness import BUILD, HERE, INPUTS, MIB, Argument, Input, Peer, Row, cpp, python
from inputs import ADAPTER, BASE, VOCABULARY, remove_outputs
from peers import peft_merge

QUANTIZE = HERE.parent / ".deps/llama.cpp/bin/llama-quantize"
CONVERTER = HERE.parent / ".deps/converter"
THREADS = str(len(os.sched_getaffinity(0)))
SAVED = INPUTS / "saved.gguf"
CONVERT: list[Argument] = [
    "env",
    f"PYTHONPATH={CONVERTER}/packages",
    sys.executable,
    CONVERTER / "convert_hf_to_gguf.py",
]


def write_model(path: str) -> None:
    """The base of `merge-lora`, with a tokenizer that is trained on Python's own sources."""
    sys.path.append(str(CONVERTER / "packages"))
    import sentencepiece

    (folder := Path(path)).mkdir(exist_ok=True)
    os.link(Path(BASE) / "model.safetensors", folder / "model.safetensors")
    config = json.loads((Path(BASE) / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"architectures": ["LlamaForCausalLM"]})
    )
    sentencepiece.SentencePieceTrainer.train(
        input=sorted(map(str, Path(os.__file__).parent.glob("*.py"))),
        model_prefix=folder / "tokenizer",
        model_type="bpe",
        vocab_size=VOCABULARY,
        byte_fallback=True,
        minloglevel=2,
    )


def write_half(path: str) -> None:
    subprocess.run(
        [BUILD / "statedict", "convert", MODEL, path, "--outtype", "F16"],
        capture_output=True,
        check=True,
    )


def quietly(*command: Argument) -> Result:
    start = time.perf_counter()
    subprocess.run(command, capture_output=True, check=True)
    return Result(time.perf_counter() - start)


def convert(folder: str) -> Result:
    return quietly(*CONVERT, folder, "--outtype", "f16", "--outfile", SAVED)


def quantize(half: str) -> Result:
    return quietly(QUANTIZE, half, INPUTS / "saved-theirs.gguf", "Q4_K_M", THREADS)


def merge_convert_quantize(base: str, adapter: str) -> Result:
    merging = peft_merge(base, adapter, merged := f"{INPUTS}/saved")
    shutil.copy(f"{base}/tokenizer.model", merged)
    return Result(merging.seconds + convert(merged).seconds + quantize(str(SAVED)).seconds)


def worst_error() -> tuple[str, bool]:
    """The largest ratio of one of our tensors' errors to that of llama-quantize's."""
    ours, errors = INPUTS / "saved-ours.gguf", []
    subprocess.run(
        [BUILD / "statedict", "convert", HALF, ours, "--outtype", "Q4_K_M"],
        capture_output=True,
        check=True,
    )
    for file in (ours, INPUTS / "saved-theirs.gguf"):
        words: list[Argument] = [BUILD / "statedict", "diff", file, HALF, "--norm", "1", "--json"]
        values = json.loads(subprocess.run(words, capture_output=True, check=False).stdout)[
            "values"
        ]
        errors.append({one["name"]: one["error"] for one in values if one.get("error")})
    worst = max(error / errors[1][name] for name, error in errors[0].items())
    return f"no error over {worst:.3f} times theirs, target 1.01", worst <= 1.01


MODEL, HALF = Input("llama-with-tokenizer", write_model), Input("llama-f16.gguf", write_half)


def row(name: str, job: str, sources: list[Argument], outtype: str, peer: Peer) -> Row:
    return Row(
        name,
        f"{job}, not durable",
        cpp("converting", "for_llama_cpp", *sources, outtype, SAVED),
        [peer],
        memory_limit=lambda: 128 * MIB,
        before_each=remove_outputs,
        page_cache=2**31,
        other_target=worst_error if sources == [HALF] else None,
    )


ROWS = [
    row(
        "gguf-convert",
        "a 1 GB folder to a float16 llama.cpp model",
        [MODEL],
        "F16",
        Peer("convert_hf_to_gguf.py", python(convert, MODEL), speedup=10),
    ),
    row(
        "gguf-quantize",
        "that model to Q4_K_M",
        [HALF],
        "Q4_K_M",
        Peer("llama-quantize", python(quantize, HALF), speedup=3),
    ),
    row(
        "gguf-merge",
        "the folder and a rank-16 LoRA to Q4_K_M",
        [MODEL, ADAPTER],
        "Q4_K_M",
        Peer(
            "PEFT, the converter, llama-quantize",
            python(merge_convert_quantize, MODEL, ADAPTER),
            speedup=5,
        ),
    ),
]
