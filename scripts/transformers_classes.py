"""Derives src/hf/transformers/classes.json from the installed transformers: `OUT [CLASS ...]`.

It records how each model class renames, fuses and ties weights as it loads. docs/merging.md
describes the result.
"""

from __future__ import annotations

import contextlib
import inspect
import json
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"  # Some classes would fetch a kernel or a backbone's config.

import torch
import transformers
from transformers import conversion_mapping
from transformers.models.auto import modeling_auto

Json = dict[str, Any]
GROUP = r"((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)"  # The rest of a group, which may hold others.
RENAMINGS = ("WeightRenaming", "PrefixChange")


def source_of(pattern: str) -> Json | str | None:
    """RE2 cannot look around, so what must not surround a match gets keys of its own."""
    pattern, before, after = pattern.replace("*.", r".*\."), [], []
    while found := re.match(rf"\(\?<!{GROUP}", pattern):
        before.append(found[1])
        pattern = pattern[found.end() :]
    if found := re.search(rf"\(\?!{GROUP}$", pattern):
        after.append(found[1])
        pattern = pattern[: found.start()]
    if re.search(r"\(\?[!=<]", pattern):
        return None
    if not before and not after:
        return pattern
    return {"pattern": pattern, "not_after": "|".join(before), "not_before": "|".join(after)}


def step_of(operation: Any) -> Json:
    kind, given = type(operation).__name__, vars(operation)
    axis = given.get("dim", 0)
    if kind == "MergeModulelist":
        return {"step": "stack", "axis": axis}
    if kind in ("Concatenate", "Chunk", "Split"):
        return {"step": kind.lower(), "axis": axis}
    if kind == "Transpose":
        name = "transpose_to_fit" if operation.check_dims else "transpose"
        return {"step": name, "axis": operation.dim0, "other": operation.dim1}
    if kind == "Interleave" and not operation.inverse:
        return {"step": "deinterleave", "axis": axis}
    if kind == "PermuteForRope" and not operation.inverse:
        only = "|".join(operation.permute_layer_names or [])
        return {"step": "deinterleave_heads", "config": operation.subconfig_key or "", "only": only}
    return {"step": "unknown"}


def conversion_of(transform: Any) -> Json:
    patterns, targets = list(transform.source_patterns), list(transform.target_patterns)
    # To add a prefix, transformers matches the rest of the name after a look ahead.
    if found := re.fullmatch(r"(.*)\(\?:(\(\?!.*\))\)\(\.\+\)", patterns[0]):
        patterns, targets = [found[1] + found[2]], [targets[0].removesuffix(r"\1")]
    sources = [source_of(pattern) for pattern in patterns]
    if None in sources:
        raise NotImplementedError(f"{transform} looks around in the middle of a pattern")
    conversion = {"from": sources, "to": targets}
    if hasattr(transform, "operations"):
        conversion["steps"] = list(map(step_of, transform.operations))
    elif type(transform).__name__ not in RENAMINGS:
        conversion["steps"] = [{"step": "unknown"}]
    return conversion


def conversions() -> tuple[Json, dict[str, str]]:
    """Each distinct list by the first of its keys, and that key for every key."""
    lists: Json = {}
    firsts: dict[str, str] = {}
    keys = {}
    for key, own in sorted(conversion_mapping._build_checkpoint_conversion_mapping().items()):
        described = list(map(conversion_of, own))
        keys[key] = firsts.setdefault(json.dumps(described), key)
        lists[keys[key]] = described
    return lists, keys


def configs_in(config: Any) -> Iterator[Any]:
    yield config
    for inner in vars(config).values():
        if isinstance(inner, transformers.PreTrainedConfig):
            yield from configs_in(inner)


def built(kind: Any, shortened: bool) -> Any:
    """With every tie made, and without memory."""
    config = kind.config_class()
    for one in configs_in(config):
        one.tie_word_embeddings = True
        for key in ("num_hidden_layers", "encoder_layers", "decoder_layers", "depth"):
            if shortened and isinstance(vars(one).get(key), int):
                setattr(one, key, min(vars(one)[key], 2))
    with torch.device("meta"):
        return kind(config)


def scopes_of(model: Any, keys: dict[str, str]) -> list[Json]:
    """The models inside this one that have conversions, or whose type a config may choose."""
    scopes = []
    seen: list[Any] = []
    roles = {id(one): key for key, one in vars(model.config).items() if key.endswith("config")}
    for path, inner in model.named_modules():
        if not isinstance(inner, transformers.PreTrainedModel):
            continue
        key = type(inner).__name__ if type(inner).__name__ in keys else inner.config.model_type
        scope: Json = {}
        if key in keys and not any(key == k and f"{path}.".startswith(p) for k, p in seen):
            seen.append((key, f"{path}." if path else ""))
            scope["list"] = keys[key]
        if role := roles.pop(id(inner.config), None):
            scope |= {"config": role, "type": inner.config.model_type}
        if scope and path:
            scope["in"] = path.removeprefix(model.base_model_prefix).removeprefix(".")
        scopes += [scope] if scope else []
    return scopes


def must_stay_tied(model: Any) -> bool:
    """Whether `tie_word_embeddings: false` would change more than the ties."""
    source = inspect.getsource(type(model))
    forced = type(model.config)(tie_word_embeddings=False)
    return getattr(forced, "tie_word_embeddings", False) or bool(
        re.search(r"if self\.config\.(tie_word_embeddings|scale_decoder_outputs)", source)
    )


def class_of(kind: Any, keys: dict[str, str]) -> Json | None:
    model = None
    for shortened in (True, False):
        with contextlib.suppress(Exception):  # Some classes have no config that works by default.
            model = model or built(kind, shortened)
    if model is None:
        return None
    ties = model.get_expanded_tied_weights_keys(all_submodels=True)
    # The ties of numbered layers depend on the config.
    known = {a: b for a, b in sorted(ties.items()) if not re.search(r"\.\d+\.", f".{a}..{b}")}
    described = {
        "prefix": model.base_model_prefix,
        "parts": sorted({name.split(".")[0] for name in model.state_dict()}),
        "scopes": scopes_of(model, keys),
        "ties": known,
        "is_tied": bool(ties and getattr(kind.config_class(), "tie_word_embeddings", False)),
        "stays_tied": bool(ties) and (known != ties or must_stay_tied(model)),
        "has_transposed_experts": any(getattr(m, "is_transposed", False) for m in model.modules()),
    }
    if not re.search("(Sequence|Token)Classification|QuestionAnswering", kind.__name__):
        del described["parts"]
    return {key: value for key, value in described.items() if value}


def class_names() -> list[str]:
    """Those that an Auto class can give."""
    names = set()
    for title, mapping in vars(modeling_auto).items():
        for own in mapping.values() if title.endswith("_MAPPING_NAMES") else ():
            names |= {own} if isinstance(own, str) else set(own)
    return sorted(names)


def describe(names: Iterable[str]) -> Json:
    lists, keys = conversions()
    types = {key: first for key, first in keys.items() if key.islower()}
    for model_type, name in modeling_auto.MODEL_MAPPING_NAMES.items():
        if isinstance(name, str) and name in keys:
            types[model_type] = keys[name]
    groups: dict[str, list[str]] = {}
    for name in names:
        with contextlib.suppress(ImportError, AttributeError):  # It needs another package.
            if (described := class_of(getattr(transformers, name), keys)) is not None:
                groups.setdefault(json.dumps(described), []).append(name)
    classes = {" ".join(own): json.loads(described) for described, own in groups.items()}
    return {"lists": lists, "types": dict(sorted(types.items())), "classes": classes}


def text_of(data: Json) -> str:
    """One line for each entry, so that a new version's changes are easy to read."""

    def section(entries: Json) -> str:
        return ",\n".join(
            json.dumps({k: v}, separators=(",", ":"))[1:-1] for k, v in entries.items()
        )

    return "{\n" + ",\n".join(f'"{k}": {{\n{section(v)}\n}}' for k, v in data.items()) + "\n}\n"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    Path(sys.argv[1]).write_text(text_of(describe(sys.argv[2:] or class_names())))
