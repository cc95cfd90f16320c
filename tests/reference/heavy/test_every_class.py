"""Adapters and `load_into`, for every transformers class of which a tiny model can be built."""

import collections
import importlib.util
import json
import os
import shutil
from pathlib import Path

import pytest
import tiny
import torch
import transformers

import statedict as sd

ROOT = Path(__file__).parents[3]
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    spec = importlib.util.spec_from_file_location("it", ROOT / "scripts/transformers_classes.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_the_table_of_classes_is_that_of_the_installed_version(script):
    stored = json.loads((ROOT / "src/hf/transformers/classes.json").read_text())
    assert script.describe(script.class_names()) == stored, "run scripts/transformers_classes.py"


def merged(kind, base, folder, **settings):
    try:
        expected = tiny.trained(base, folder / "adapter", **settings)
    except Exception:  # PEFT cannot train or merge it.
        return None
    rule = sd.transform.merge_lora(folder / "adapter")
    sd.save(sd.open(folder / "base"), f"{folder}/merged/", transforms=rule, durable=False)
    try:
        return tiny.are_close(kind.from_pretrained(folder / "merged").state_dict(), expected)
    except (RuntimeError, ValueError):
        return False


def loaded(kind, base, folder):
    model = kind(base.config)
    sd.load_into(model, folder / "base")
    return tiny.are_close(model.state_dict(), base.state_dict())


def verdicts(kind, folder):
    """Empty unless transformers itself reads back what it saved of the class."""
    try:
        (made := tiny.tiny_model(kind)).save_pretrained(folder / "base")
        base = kind.from_pretrained(folder / "base")
        head = tiny.head_of(base)
    except Exception:
        return
    if not tiny.are_close(base.state_dict(), made.state_dict()):
        return
    linear = (torch.nn.Linear, transformers.Conv1D)
    first = next(name for name, one in base.named_modules() if isinstance(one, linear))
    jobs = {
        "load_into": lambda: loaded(kind, base, folder),
        "all-linear": lambda: merged(kind, base, folder, target_modules="all-linear"),
        "head": lambda: merged(kind, base, folder, target_modules=[first], modules_to_save=[head]),
    }
    for job, run in jobs.items():
        try:
            if (is_right := run()) is not None:
                yield job, "right" if is_right else "wrong", ""
        except sd.Error as error:
            yield job, "refused", str(error)
        for name in ("adapter", "merged"):
            shutil.rmtree(folder / name, ignore_errors=True)


def test_none_is_wrong_and_few_are_refused(script, tmp_path, plain_peft):
    counts = collections.defaultdict(collections.Counter)
    for name in os.environ.get("STATEDICT_CLASSES", "").split() or script.class_names():
        for job, verdict, why in verdicts(getattr(transformers, name, None), tmp_path / name):
            counts[job][verdict] += 1
            if verdict != "right":
                print(name, job, verdict, why, flush=True)
        shutil.rmtree(tmp_path / name, ignore_errors=True)
    print(json.dumps(counts))
    for job, count in counts.items():
        assert not count["wrong"], job
        assert count["right"] >= 0.97 * count.total(), job
    assert all(counts[job].total() >= 250 for job in ("load_into", "all-linear", "head"))
