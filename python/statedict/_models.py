"""The files that a model in memory brings to its folder."""

from __future__ import annotations

import copy
import sys
from typing import Any


def model_files(obj: Any) -> dict[str, str]:
    """The configs of a transformers model, by their files' names. Empty for anything else."""
    modeling = sys.modules.get("transformers.modeling_utils")
    if modeling is None:
        return {}
    torch = sys.modules["torch"]
    parallel = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
    while isinstance(obj, torch.nn.Module) and not isinstance(obj, modeling.PreTrainedModel):
        obj = obj.module if isinstance(obj, parallel) else obj._modules.get("_orig_mod")
    if not isinstance(obj, modeling.PreTrainedModel):
        return {}
    config = copy.deepcopy(obj.config)
    config.architectures = [type(obj).__name__.removeprefix("FSDP")]
    files = {"config.json": config.to_json_string()}
    if obj.can_generate():
        files["generation_config.json"] = obj.generation_config.to_json_string(
            keys_to_pop=["compile_config"]
        )
    return files
