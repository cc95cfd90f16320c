"""How the Python package behaves in a program: threads, channels, signals and imports."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from package_checks import assert_same, failure

import statedict as sd


def test_other_threads_run_during_a_load_and_a_save(tmp_path):
    path, copy = tmp_path / "x.pt", tmp_path / "y.pt"
    sd.save(torch.ones(1 << 22), path, durable=False)
    file = sd.open(path)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The GIL now changes hands only where it is released.
    try:
        for work in (lambda: sd.load(file, "numpy"), lambda: sd.save(file, copy, durable=False)):
            work()  # Imports release it too.
            gate, ran = threading.Lock(), []
            gate.acquire()
            other = threading.Thread(target=lambda gate=gate, ran=ran: ran.append(gate.acquire()))
            other.start()
            gate.release()
            assert any(work() is not None and ran for _ in range(200))
            other.join()
    finally:
        sys.setswitchinterval(interval)


def test_a_channel_delivers_copies_of_the_latest(net):
    channel = sd.Channel()
    subscriber = channel.subscribe()
    assert (channel.version, subscriber.update(timeout=0.01)) == (None, None)
    channel.publish(net, 1)
    channel.publish(net, 5)
    version, weights = subscriber.update()
    assert version == channel.version == 5
    assert_same(weights, net.state_dict())
    weights["0.bias"].zero_()
    assert_same(channel.subscribe().update()[1], net.state_dict())
    assert subscriber.update() is None
    failure("invalid_argument", channel.publish, net, 5)

    threading.Timer(0.05, channel.publish, ([np.ones(2)], 6)).start()
    assert subscriber.update("numpy", timeout=float("inf"))[1][0].tolist() == [1, 1]


def test_a_signal_ends_a_wait():
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            sd.Channel().subscribe().update("numpy", timeout=600)
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_frameworks_are_imported_only_when_needed(build, good, tmp_path):
    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(build / "python")}
        return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)

    script = """if True:
        import sys, statedict as sd
        sd.save({"file": sd.open(sys.argv[1]), "epoch": 1}, sys.argv[2])
        print("torch" in sys.modules, "numpy" in sys.modules)
        sd.load(sys.argv[2], "numpy")
        print("torch" in sys.modules)"""
    assert python("-c", script, good / "small.pt", tmp_path / "x.pt") == "False False\nFalse\n"
    assert python("-m", "statedict", "--version") == f"statedict {sd.__version__}\n"


def test_a_missing_framework_says_how_to_get_it(saved, monkeypatch):
    path = saved(torch.ones(1))
    monkeypatch.setitem(sys.modules, "numpy", None)
    with pytest.raises(ModuleNotFoundError, match=r"statedict\[numpy\]"):
        sd.load(path, "numpy")


def test_record_is_exported(net, tmp_path):
    with sd.record(net.eval(), tmp_path / "trace.pt"):
        y = net(torch.randn(2, 3))
    assert sd.load(tmp_path / "trace.pt")[":output"].equal(y)
