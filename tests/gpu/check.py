"""check.py DEVICE tests the Python package on that device. It needs only PyTorch."""

import sys
import tempfile
from pathlib import Path

import torch

import statedict


def network(device):
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.Linear(2048, 2048)
    return torch.nn.Sequential(*layers).to(device, memory_format=torch.channels_last)


def main(device, path):
    model = network(device)
    expected = model.state_dict()
    statedict.save(model, path)
    torch.testing.assert_close(torch.load(path, device), dict(expected), rtol=0, atol=0)

    loaded = statedict.load(path, map_location=device)
    torch.testing.assert_close(loaded, expected, rtol=0, atol=0, check_stride=True)

    other = network(device)
    addresses = [parameter.data_ptr() for parameter in other.parameters()]
    for all_or_nothing in (True, False):
        other[2].reset_parameters()
        statedict.load_into(other, path, all_or_nothing=all_or_nothing)
        torch.testing.assert_close(other.state_dict(), expected, rtol=0, atol=0)
    assert [parameter.data_ptr() for parameter in other.parameters()] == addresses

    saving = statedict.save_async(other, path)
    other[2].reset_parameters()
    saving.result()
    torch.testing.assert_close(statedict.load(path, map_location=device), expected, rtol=0, atol=0)

    channel = statedict.Channel.stored(path.with_name("channel"))
    subscriber = channel.subscribe()
    for version in (1, 2):  # The second is a delta.
        expected["2.weight"][version] += 1
        channel.publish(model, version)
        assert subscriber.update(into=other) == version
        torch.testing.assert_close(other.state_dict(), expected, rtol=0, atol=0)
    print(f"save, load, load_into, save_async and deltas work on {device}")


with tempfile.TemporaryDirectory() as folder:
    main(sys.argv[1], Path(folder) / "model.pt")
