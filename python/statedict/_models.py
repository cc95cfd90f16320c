"""What a model of transformers or PEFT has beyond its tensors."""

from __future__ import annotations

import copy
import json
import os
import sys
from typing import Any

from ._checkpoint import Checkpoint
from ._data import make_error

_ADAPTER_CONFIG = "adapter_config.json"
# These change what an adapter's tensors mean, and not their shapes.
_SCALE_SETTINGS = ("lora_alpha", "alpha_pattern", "use_rslora", "trainable_token_indices")


def _inner(obj: Any, module: str, name: str) -> Any:
    """The instance of that class which `obj` is, or is a wrapper of. Otherwise None."""
    if (kind := getattr(sys.modules.get(module), name, None)) is None:
        return None
    nn = sys.modules["torch"].nn
    parallel = (nn.DataParallel, nn.parallel.DistributedDataParallel)
    while isinstance(obj, nn.Module) and not isinstance(obj, kind):
        obj = obj.module if isinstance(obj, parallel) else obj._modules.get("_orig_mod")
    return obj if isinstance(obj, kind) else None


def _transformers_model(obj: Any) -> Any:
    return _inner(obj, "transformers.modeling_utils", "PreTrainedModel")


def _peft_model(obj: Any) -> Any:
    return _inner(obj, "peft.peft_model", "PeftModel")


def _config_of(model: Any) -> str:
    config = copy.deepcopy(model.config)
    config.architectures = [type(model).__name__.removeprefix("FSDP")]
    return str(config.to_json_string())


def _adapter_config_of(model: Any) -> dict[str, Any]:
    if len(model.peft_config) != 1:
        raise make_error("unsupported", "the model has several adapters; use PEFT's own functions")
    config = copy.copy(model.active_peft_config)
    base = type(model.get_base_model())
    config.inference_mode = True
    config.base_model_name_or_path = config.base_model_name_or_path or model.name_or_path or None
    if config.task_type is None:
        config.auto_mapping = {"base_model_class": base.__name__, "parent_library": base.__module__}
    return dict(json.loads(json.dumps(config.to_dict(), default=sorted)))


def _adapter_state(model: Any, **options: Any) -> dict[str, Any]:
    take = sys.modules["peft"].get_peft_model_state_dict
    return dict(take(model, adapter_name=model.active_adapter, **options))


def for_saving(obj: Any, target: object) -> tuple[Any, dict[str, str]]:
    """What is to be saved of `obj`, and its files by their names."""
    is_folder = isinstance(target, str) and (target.endswith("/") or os.path.isdir(target))
    if is_folder and (adapted := _peft_model(obj)) is not None:
        text = json.dumps(_adapter_config_of(adapted), indent=2, sort_keys=True)
        return _adapter_state(adapted), {_ADAPTER_CONFIG: text}
    if (model := _transformers_model(obj)) is None:
        return obj, {}
    files = {"config.json": _config_of(model)}
    if model.can_generate():
        files["generation_config.json"] = model.generation_config.to_json_string(
            keys_to_pop=["compile_config"]
        )
    return obj, files


def for_loading(module: Any, file: Checkpoint | None) -> tuple[Any, str]:
    """What of `module` the file is to fill, and the config by which its names are converted."""
    adapted = _peft_model(module)
    if adapted is None or file is None or _ADAPTER_CONFIG not in (files := file.files):
        return module, _config_of(module) if _transformers_model(module) is module else ""
    theirs, ours = json.loads(files[_ADAPTER_CONFIG]), _adapter_config_of(adapted)
    for key in _SCALE_SETTINGS:
        if (theirs.get(key) or None) != (ours.get(key) or None):
            message = f"the adapter has {key} = {theirs.get(key)}, and the model {ours.get(key)}"
            raise make_error("mismatch", f"{message}; give the model the adapter's config")
    live = adapted.state_dict(keep_vars=True)
    parts = _adapter_state(adapted, state_dict=live, save_embedding_layers=False)
    # The file has the embeddings too if they were resized or adapted.
    stored = {entry.name for entry in file.entries()}
    return parts | {name: live[name] for name in stored & live.keys()}, ""
