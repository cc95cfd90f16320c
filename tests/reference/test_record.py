"""`record`, imported from a copy of its one file."""

import collections
import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def record(recorder):
    return recorder.record


@pytest.fixture
def recorded(record, tmp_path):
    def run(model, *args, **kwargs):
        with record(model, tmp_path / "trace.pt"):
            model(*args, **kwargs)
        return torch.load(tmp_path / "trace.pt", weights_only=True)

    torch.manual_seed(0)
    return run


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, x, mask=None, *rest, scale=1.0):
        return self.function(x)


def test_calls_come_in_execution_order_and_reuse_is_numbered(recorded):
    relu = nn.ReLU()
    values = recorded(
        nn.Sequential(relu, nn.Sequential(nn.Linear(3, 2)), relu).eval(), torch.randn(3)
    )
    assert list(values) == [
        *(":input", "0:input", "0:output", "1:input", "1.0:input", "1.0:output", "1:output"),
        *("0#2:input", "0#2:output", ":output"),
    ]


def test_an_in_place_layer_does_not_change_what_was_recorded(recorded):
    model = nn.Sequential(nn.Linear(3, 50), nn.ReLU(inplace=True)).eval()
    x = torch.randn(2, 3)
    with torch.inference_mode():
        values = recorded(model, x)
    assert torch.equal(values["0:output"], model[0](x))
    assert values["0:output"].min() < 0
    assert torch.equal(values["1:output"], model(x))
    assert values["1:input"]["input"] is values["0:output"]


def test_arguments_are_named_however_they_were_passed(recorded):
    x, mask = torch.randn(3), torch.ones(3)
    named = recorded(Apply(torch.sin), scale=2.0, mask=mask, x=x)[":input"]
    assert list(named) == ["x", "mask", "scale"]
    assert torch.equal(named["x"], x)
    assert list(recorded(Apply(torch.sin), x, mask, 7)[":input"]) == ["x", "mask", "2"]


def test_nested_outputs_become_plain_containers(recorded):
    pair = collections.namedtuple("pair", "first second")
    box = dataclasses.make_dataclass("box", ["held"])

    def nested(x):
        loop = [x.to_sparse(), x.sum(), np.arange(2), object()]
        loop.append(loop)
        return {"a": pair(x + 1, None), "b": box(x[::2]), "c": loop}

    x = torch.randn(4, requires_grad=True)
    with pytest.warns(UserWarning, match="only the names of these objects are recorded: object"):
        output = recorded(Apply(nested), x)[":output"]
    assert output["c"][3:] == ["<object>", None]
    del output["c"][3:]
    expected = {"a": {"first": x + 1, "second": None}, "b": {"held": x[::2]}}
    torch.testing.assert_close(output, expected | {"c": [x, x.sum(), torch.arange(2)]})
    assert not output["a"]["first"].requires_grad


def test_taps_take_their_place_in_the_order(record, tmp_path):
    model = Apply(lambda x: recording.tap("half", recording.tap("half", x / 2) / 2))
    x = torch.randn(3)
    with record(model, tmp_path / "trace.pt") as recording:
        assert torch.equal(model(x), x / 4)
    values = torch.load(tmp_path / "trace.pt")
    assert list(values) == [":input", "half:output", "half#2:output", ":output"]
    assert torch.equal(values["half:output"], x / 2)
    with pytest.raises(RuntimeError, match="has ended"):
        model(x)


def test_it_warns_about_training_mode(recorded):
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout()).eval()
    model[1].train()
    with pytest.warns(UserWarning, match="1 ran in training mode") as caught:
        recorded(model, torch.randn(3))
    assert caught[0].filename == __file__


def test_it_warns_about_a_constant_input_but_not_about_a_mask(recorded):
    with pytest.warns(UserWarning, match="input is constant"):
        recorded(Apply(torch.sin), torch.full((2, 3), 0.5), torch.arange(3))
    recorded(Apply(torch.sin), torch.randn(3), torch.ones(3))
    recorded(Apply(torch.sin), torch.arange(3), torch.ones(3, dtype=torch.long))
    recorded(Apply(torch.sin), torch.arange(3), torch.ones(3))


def test_it_warns_about_half_precision(recorded):
    with pytest.warns(UserWarning, match="ran in torch.bfloat16"):
        recorded(Apply(torch.sin), torch.randn(3).bfloat16())


def test_it_warns_when_forward_is_called_directly(record, tmp_path):
    model = nn.Sequential(nn.ReLU()).eval()
    with pytest.warns(UserWarning, match="not model.forward"), record(model, tmp_path / "t.pt"):
        model.forward(torch.randn(3))


def test_a_failure_leaves_no_file_and_no_hooks(record, tmp_path):
    model = nn.Linear(3, 3).eval()
    with pytest.raises(RuntimeError, match="shapes"), record(model, tmp_path / "t.pt"):
        model(torch.randn(2, 4))
    with (
        pytest.raises(RuntimeError, match="nothing was recorded"),
        record(model, tmp_path / "t.pt"),
    ):
        pass
    assert not list(tmp_path.iterdir())
    assert not model._forward_hooks
    assert not model._forward_pre_hooks


def test_what_an_object_holds_is_recorded_or_warned_of(recorded):
    class Cache:
        def __init__(self, x):
            self.window, self.function = collections.deque([x]), print

    x = torch.randn(3)
    assert recorded(Apply(Cache), x)[":output"]["window"][0].equal(x)
    (cache := Cache(x)).seen = {x}
    with pytest.warns(UserWarning, match="objects are recorded: set$"):
        recorded(Apply(lambda _: cache), x)


def test_functions_of_one_name_are_each_recorded_once(record, tmp_path):
    model = Apply(lambda x: nn.functional.softmax(torch.softmax(x, 0), 0))
    names = ["torch.softmax", "torch.nn.functional.softmax", "torch.softmax"]
    with record(model, tmp_path / "trace.pt", functions=[*names, "scaled_dot_product_attention"]):
        model(torch.randn(3))
    outputs = [key for key in torch.load(tmp_path / "trace.pt") if key.endswith(":output")]
    assert outputs == ["softmax:output", "softmax#2:output", ":output"]
