"""New weights in an ONNX model, beside exporting it again."""

import sys
from typing import Any

from contender import Result, measure
from harness import BUILD, INPUTS, SLACK, Input, Peer, Row, python
from inputs import remove_outputs

sys.path.insert(0, str(BUILD / "python"))
NAME, OUT = "sentence-transformers/all-MiniLM-L6-v2", INPUTS / "saved.onnx"


def write_tuned(path: str) -> None:
    import torch
    import transformers

    model: Any = transformers.AutoModel.from_pretrained(NAME)
    for tensor in model.parameters():
        tensor.data += 0.001 * torch.randn_like(tensor)
    model.save_pretrained(path)


TUNED = Input("tuned-minilm", write_tuned)


def refit(tuned: str) -> Result:
    from huggingface_hub import hf_hub_download

    import statedict

    def job() -> None:
        statedict.refit(graph, old, tuned, OUT, exclude="pooler")

    graph = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    old = hf_hub_download(NAME, "model.safetensors")
    return measure(job)


def export(tuned: str) -> Result:
    import onnxscript  # noqa: F401
    import torch
    from transformers import BertModel

    def job() -> None:
        model = BertModel.from_pretrained(tuned).eval()
        torch.onnx.export(model, (torch.ones(2, 8, dtype=torch.int64),), OUT, verbose=False)

    return measure(job)


ROWS = [
    Row(
        "refit",
        "new weights in MiniLM's ONNX file, durably",
        python(refit, TUNED),
        [Peer("torch.onnx.export", python(export, TUNED), speedup=10)],
        memory_limit=lambda: SLACK,
        before_each=remove_outputs,
        page_cache=2**28,
    )
]
