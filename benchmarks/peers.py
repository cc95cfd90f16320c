"""The peers that several families of rows share."""

from collections.abc import Callable
from typing import Any

from contender import Result, measure


def torch_load(path: str) -> Result:
    import torch

    return measure(lambda: torch.load(path))


def load_file_and(path: str, then: str) -> Result:
    """`load_file` may only map the file, so a copy is what brings the bytes into memory."""
    from safetensors.torch import load_file

    steps: dict[str, Callable[[Any], Any]] = {
        "nothing": lambda t: t,
        "clone": lambda t: t.clone(),
        "float": lambda t: t.float(),
        "transpose": lambda t: t.t().contiguous(),
    }
    return measure(lambda: {name: steps[then](t) for name, t in load_file(path).items()})


def peft_merge(base: str, adapter: str, out: str) -> Result:
    from peft import PeftModel
    from transformers import LlamaForCausalLM, logging

    def job() -> None:
        model = PeftModel.from_pretrained(LlamaForCausalLM.from_pretrained(base), adapter)
        model.merge_and_unload().save_pretrained(out)

    logging.disable_progress_bar()
    return measure(job)
