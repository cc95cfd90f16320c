"""DeepSpeed's folders, Lightning's plugin, and MPI between hosts."""

import re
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


def test_the_documented_plugin_resumes_lightning(tmp_path):
    import lightning

    page = (HERE.parents[2] / "docs/python-training.md").read_text()
    names = {}
    exec(re.search(r"## Lightning.*?```python\n(.*?)\ntrainer =", page, re.DOTALL)[1], names)

    class Net(lightning.LightningModule):
        def __init__(self, width=3):
            super().__init__()
            self.save_hyperparameters()
            torch.manual_seed(0)
            self.fc = torch.nn.Linear(width, 1)

        def training_step(self, batch):
            return self.fc(batch).square().mean()

        def configure_optimizers(self):
            adam = torch.optim.Adam(self.parameters())
            return [adam], [torch.optim.lr_scheduler.MultiStepLR(adam, [3])]

    def fit(name, epochs, **options):
        plugins = [names["StatedictIO"]()]
        trainer = lightning.Trainer(
            max_epochs=epochs, plugins=plugins, logger=False, default_root_dir=tmp_path / name
        )
        trainer.fit(net := Net(), torch.utils.data.DataLoader(torch.ones(2, 3)), **options)
        return net.state_dict(), trainer.checkpoint_callback.best_model_path

    resumed, _ = fit("b", 5, ckpt_path=fit("a", 2)[1])
    torch.testing.assert_close(resumed, fit("c", 5)[0], rtol=0, atol=0)
    assert len(list((tmp_path / "c").rglob("*.ckpt"))) == 1


def test_the_mpi_tests_pass_between_hosts(build):
    if subprocess.run(["unshare", "--net", "--mount", "true"], check=False).returncode != 0:
        pytest.skip("namespaces are not allowed here")
    script = HERE.parents[1] / "mpi/between_hosts.sh"
    subprocess.run(
        [script, build / "tests/mpi/test_mpi", "--gtest_brief=1"], check=True, timeout=600
    )
