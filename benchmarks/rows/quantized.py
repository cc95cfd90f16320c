"""Decoding quantized models to float32. Our side is contenders/loading.cpp."""

import ctypes
import json
import math
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from contender import Result, measure
from harness import HERE, INPUTS, MIB, SLACK, Floor, Input, Peer, Row, cpp, python
from inputs import llama_shapes, remove_outputs

GGML = HERE.parent / ".deps" / "llama.cpp" / "lib" / "libggml-base.so"
SHAPES = llama_shapes(3)
LINEAR = {name: shape for name, shape in llama_shapes(6).items() if "_proj" in name}
GROUP = 128


def float32_bytes(shapes: dict[str, tuple[int, ...]]) -> int:
    return 4 * sum(map(math.prod, shapes.values()))


def write_mixture(path: str) -> None:
    """Q6_K for the layers that Q4_K_M favours, and Q4_K for the other matrices."""
    import gguf
    import numpy as np

    writer, rng = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    for name, shape in SHAPES.items():
        if len(shape) == 1:
            writer.add_tensor(name, rng.standard_normal(shape, "f4"))
            continue
        is_favoured = any(word in name for word in ("v_proj", "down_proj", "lm_head"))
        kind = gguf.GGMLQuantizationType["Q6_K" if is_favoured else "Q4_K"]
        values, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = rng.integers(0, 256, (math.prod(shape) // values, size), np.uint8)
        scales = blocks[:, -2:] if is_favoured else blocks[:, :4]
        scales.view("f2")[:] = rng.uniform(1e-3, 1e-2, scales.view("f2").shape)
        writer.add_tensor(name, blocks.reshape(shape[0], -1), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_folder(path: str, scheme: str) -> None:
    import torch
    from safetensors.torch import save_file

    def packed(*shape: int) -> Any:
        return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32)

    torch.manual_seed(0)
    tensors = {}
    for name, (rows, columns) in LINEAR.items():
        stem, groups = name.removesuffix("weight"), columns // GROUP
        if scheme == "fp8":
            tensors[name] = torch.randn(rows, columns).to(torch.float8_e4m3fn)
            tensors[f"{name}_scale_inv"] = torch.rand(rows // GROUP, groups)
        else:
            tensors[f"{stem}qweight"] = packed(columns // 8, rows)
            tensors[f"{stem}qzeros"] = packed(groups, rows // 8)
            tensors[f"{stem}scales"] = torch.rand(groups, rows).half()
            order = torch.arange if scheme == "gptq" else torch.randperm
            tensors[f"{stem}g_idx"] = order(columns).int() // GROUP
    settings: dict[str, object] = {"quant_method": "fp8", "weight_block_size": [GROUP, GROUP]}
    if scheme != "fp8":
        settings = {"quant_method": "gptq", "bits": 4, "group_size": GROUP}
    (folder := Path(path)).mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))


def package_dequantize(path: str) -> Result:
    import gguf
    import torch

    return measure(
        lambda: {
            tensor.name: torch.from_numpy(gguf.dequantize(tensor.data, tensor.tensor_type))
            for tensor in gguf.GGUFReader(path, "c").tensors
        }
    )


def ggml_dequantize(path: str) -> Result:
    """ggml's functions on every CPU, from the mapped file into huge pages. Parsing is not timed."""
    import gguf
    import numpy as np
    import torch

    ggml, tensors = ctypes.CDLL(GGML), gguf.GGUFReader(path, "c").tensors

    def decode(kind: str, blocks: Any, out: Any) -> None:
        pointers = (ctypes.c_void_p(array.ctypes.data) for array in (blocks, out))
        getattr(ggml, f"dequantize_row_q{kind[1:]}")(*pointers, ctypes.c_int64(out.size))

    def job() -> dict[str, Any]:
        found = {}
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            for tensor in tensors:
                out = tensor.data
                if out.ndim == 2:
                    memory = mmap.mmap(-1, 4 * tensor.n_elements, mmap.MAP_PRIVATE)
                    memory.madvise(mmap.MADV_HUGEPAGE)
                    out = np.frombuffer(memory, "f4").reshape(len(tensor.data), -1)
                    step = 8 * MIB // out[0].nbytes
                    for rows in (slice(at, at + step) for at in range(0, len(out), step)):
                        pool.submit(decode, tensor.tensor_type.name, tensor.data[rows], out[rows])
                found[tensor.name] = torch.from_numpy(out)
        return found

    return measure(job)


MIXTURE = Input("mixture.gguf", write_mixture)
FOLDERS = {
    scheme: Input(scheme, write_folder, [scheme]) for scheme in ("gptq", "gptq-reordered", "fp8")
}


def folder_row(scheme: str, job: str) -> Row:
    size = float32_bytes(LINEAR)
    return Row(
        f"load-{scheme}",
        f"{job} to 1 GB of float32, in new memory",
        cpp("loading", "dequantized", FOLDERS[scheme]),
        [Floor("pread and fill", cpp("floor", "fill", FOLDERS[scheme], str(size)), within=2)],
        memory_limit=lambda: size + SLACK,
    )


ROWS = [
    Row(
        "load-gguf",
        "a mixture of Q4_K and Q6_K to 1 GB of float32, in new memory",
        cpp("loading", "fresh", MIXTURE),
        [
            Peer("gguf.dequantize", python(package_dequantize, MIXTURE), speedup=15),
            *[Peer("ggml", python(ggml_dequantize, MIXTURE), speedup=1)] * GGML.exists(),
            Floor("pread and fill", cpp("floor", "fill", MIXTURE, str(float32_bytes(SHAPES)))),
        ],
        memory_limit=lambda: float32_bytes(SHAPES) + SLACK,
    ),
    folder_row("gptq", "4-bit GPTQ"),
    folder_row("gptq-reordered", "4-bit GPTQ with reordered groups"),
    folder_row("fp8", "fp8 in blocks of 128 by 128"),
    *(
        Row(
            f"convert-{name}",
            f"the input of load-{name} to a bfloat16 .safetensors, not durable",
            cpp("converting", "dequantized", source, INPUTS / "saved.safetensors"),
            [],
            memory_limit=lambda: SLACK,
            before_each=remove_outputs,
            page_cache=2**30,
        )
        for name, source in ({"gguf": MIXTURE} | FOLDERS).items()
    ),
]
