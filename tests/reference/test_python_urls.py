"""Whatever takes a path in Python takes a URL."""

import threading

import pytest
import torch
from test_s3 import version, version_at

import statedict as sd

pytestmark = pytest.mark.usefixtures("s3")


def test_a_run_lives_in_a_bucket():
    folder = sd.CheckpointFolder("s3://b/run", keep=1)
    assert folder.latest() is None
    for step in (1, 2):
        assert folder.save(step, version(step)) == [f"s3://b/run/step-00000000{step}.pt"]
    step, file = sd.CheckpointFolder("s3://b/run").latest()
    assert step == version_at(file) == 2
    with pytest.raises(FileNotFoundError):
        sd.load("s3://b/run/step-000000001.pt")


def test_the_last_save_called_wins_in_a_bucket():
    gate, url = threading.Event(), "s3://b/last.pt"
    slow = sd.save_async(version(1), url, where=lambda _: gate.wait(60))
    threading.Timer(0.2, gate.set).start()
    sd.save(version(2), url)
    slow.result()
    assert version_at(url) == 2


def test_a_recording_goes_to_a_bucket(net):
    with sd.record(net.eval(), "s3://b/trace.pt"):
        y = net(torch.randn(2, 3))
    assert sd.load("s3://b/trace.pt")[":output"].equal(y)
