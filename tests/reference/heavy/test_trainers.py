"""DeepSpeed's folders, Lightning's plugin, and MPI between hosts."""

import argparse
import dataclasses
import enum
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from package_checks import failure

import statedict as sd

HERE = Path(__file__).parent
pytestmark = pytest.mark.filterwarnings("ignore")


def test_zero_folders_equal_what_zero_to_fp32_gives(tmp_path):
    subprocess.run([sys.executable, HERE / "zero_run.py", tmp_path], check=True, timeout=600)
    for stage in "123":
        found = sd.load(tmp_path / stage, top_level_key="model")
        expected = dict(torch.load(tmp_path / f"{stage}.pt"))
        assert len(expected) == (9 if stage == "1" else 10)  # Stage 1 saves no frozen weights.
        torch.testing.assert_close(found, expected, rtol=0, atol=0, check_dtype=False)
        assert {tensor.dtype for tensor in found.values()} == {torch.float32, torch.int64}
        (piece,) = (tmp_path / stage).glob("*/*rank_1*optim_states.pt")
        assert "ZeRO" in sd.open(piece).notes[0]
        piece.unlink()
        assert "rank 1" in str(failure("io", sd.open, tmp_path / stage))


class Mode(enum.Enum):
    FAST = 1


@dataclasses.dataclass(frozen=True)
class Settings:
    width: int = 3
    inner: tuple = (Mode.FAST, argparse.Namespace(rate=0.5))


def config():
    from omegaconf import OmegaConf

    return OmegaConf.create({"width": 3, "model": {"width": "${width}"}}).model


@pytest.mark.parametrize("make", [Settings, lambda: argparse.Namespace(width=3), config])
def test_the_plugin_resumes_lightning(tmp_path, s3, make):
    import lightning

    from statedict.lightning import CheckpointIO, load_from_checkpoint

    class Net(lightning.LightningModule):
        def __init__(self, settings):
            super().__init__()
            self.save_hyperparameters()
            torch.manual_seed(0)
            self.fc = torch.nn.Linear(settings.width, 1)

        def training_step(self, batch):
            return self.fc(batch).square().mean()

        def configure_optimizers(self):
            adam = torch.optim.Adam(self.parameters())
            return [adam], [torch.optim.lr_scheduler.MultiStepLR(adam, [3])]

    def fit(name, epochs, **options):
        trainer = lightning.Trainer(
            max_epochs=epochs,
            plugins=[CheckpointIO()],
            logger=False,
            default_root_dir=tmp_path / name,
        )
        trainer.fit(Net(make()), torch.utils.data.DataLoader(torch.ones(2, 3)), **options)
        return trainer

    (first := fit("a", 2)).save_checkpoint(url := "s3://b/last.ckpt")
    whole = fit("c", 5).model
    for path in (first.checkpoint_callback.best_model_path, url):
        assert sd.compare(fit("b", 5, ckpt_path=path).model, whole, rtol=0, atol=0)
        loaded = load_from_checkpoint(Net, path)
        assert sd.compare(loaded, first.model) and loaded.hparams.settings == make()
    (kept,) = (tmp_path / "c").rglob("*.ckpt")
    assert torch.load(kept, weights_only=True)["epoch"] == 4
    CheckpointIO().remove_checkpoint(url)
    assert not s3.files


def test_the_mpi_tests_pass_between_hosts(build):
    if subprocess.run(["unshare", "--net", "--mount", "true"], check=False).returncode != 0:
        pytest.skip("namespaces are not allowed here")
    script = HERE.parents[1] / "mpi/between_hosts.sh"
    subprocess.run(
        [script, build / "tests/mpi/test_mpi", "--gtest_brief=1"], check=True, timeout=600
    )
