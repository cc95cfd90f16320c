"""`statedict embed`: what a C compiler makes of it is what PyTorch has."""

import re
import subprocess
from pathlib import Path

import pytest
import torch

import statedict as sd

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "examples" / "convnet" / "data"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]

DUMP = r"""
#include <stdio.h>
#include "weights.h"
int main(void) {
  for (size_t i = 0; i < WEIGHTS_COUNT; ++i) {
    const weights_tensor* t = &weights_tensors[i];
    if ((uintptr_t)t->data % 64 != 0) return 1;
    printf("%s%c%s%c", t->name, 0, t->dtype, 0);
    for (size_t axis = 0; axis < t->rank; ++axis) printf("%d ", (int)t->shape[axis]);
    putchar(0);
    for (size_t at = 0; at < t->bytes; ++at) printf("%02x", ((const unsigned char*)t->data)[at]);
    putchar(0);
  }
  return 0;
}
"""


def run_c(folder, program, compiler=("cc", "-std=c99")):
    (folder / "main.c").write_text(program)
    subprocess.run(["cc", "-std=c99", *STRICT, "-c", "weights.c"], cwd=folder, check=True)
    subprocess.run(
        [*compiler, *STRICT, "main.c", "-x", "none", "weights.o"], cwd=folder, check=True
    )
    return subprocess.check_output([folder / "a.out"]).decode()


def described(tensors):
    return [
        word
        for name, t in tensors.items()
        for word in (
            name,
            str(t.dtype).removeprefix("torch."),
            "".join(f"{extent} " for extent in t.shape),
            t.reshape(-1).contiguous().view(torch.uint8).numpy().tobytes().hex(),
        )
    ]


@pytest.fixture
def embedded(statedict, tmp_path):
    def run(tensors, *options, program=DUMP, **keywords):
        torch.save(tensors, tmp_path / "in.pt")
        statedict("embed", tmp_path / "in.pt", "--name", "weights", "-o", tmp_path / "c", *options)
        return run_c(tmp_path / "c", program, **keywords).split("\0")[:-1]

    return run


def test_every_dtype_is_exact(embedded):
    torch.manual_seed(0)
    names = "uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64"
    tensors = {}
    for name in [*names.split(), "complex64", "complex128", "float8_e4m3fn"]:
        dtype = getattr(torch, name)
        tensors[name] = torch.randint(256, (3, 32), dtype=torch.uint8).view(dtype)
        if not dtype.is_complex:
            info = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
            tensors[name + " limits"] = torch.tensor([info.min, info.max], dtype=dtype)
    tensors["tiny"] = torch.tensor([-0.0, 1e-45, 0.1])
    tensors["bool"] = torch.tensor([True, False])
    tensors["scalar"] = torch.tensor(3.0)
    tensors["empty"] = torch.zeros(2, 0)
    tensors["transposed"] = torch.randn(3, 4).t()
    # NaN has no constant, so these are strings, with a last row that is short, whole or alone.
    for count in (1, 999, 1000, 1001, 2000, 2300):
        bits = torch.randint(2**31, (count,), dtype=torch.int32)
        bits[0] = 0x7FC12345
        tensors[f"nan {count}"] = bits.view(torch.float32)
    assert embedded(tensors) == described(tensors)


def test_any_name_is_safe(embedded):
    names = ["a.b", "a_b", "a_b_2", "a-b", "a.b.shape", "a_b_layout", "tensors", "tensor", "", "."]
    names += ['"*/\\\n??/', "重", "轻", "0", "int", "COUNT", "x" * 300, "x" * 301, "%s{}"]
    tensors = {name: torch.tensor([i, float("inf")][: 1 + i % 2]) for i, name in enumerate(names)}
    assert embedded(tensors) == described(tensors)


@pytest.mark.parametrize("compiler", [("cc", "-std=c99"), ("c++", "-std=c++11", "-x", "c++")])
def test_a_tensor_is_an_array_whatever_its_size(embedded, compiler):
    small, large = torch.arange(6.0).view(2, 3), torch.arange(1_100_000, dtype=torch.int32)
    program = r"""
    #include <stdio.h>
    #include "weights.h"
    static const int32_t* const large = weights_large;
    int main(void) {
      printf("%g %d %d %d %d%c", weights_fc1_weight[5], (int)weights_fc1_weight_shape[1],
             (int)sizeof weights_large, (int)large[1099999], &weights_tied[0] == large, 0);
      return 0;
    }
    """
    tensors = {"fc1": {"weight": small}, "large": large, "tied": large, "epoch": 3}
    assert embedded(tensors, program=program, compiler=compiler) == ["5 3 4400000 1099999 1"]


def test_filters_and_transforms_apply(embedded):
    weight = torch.randn(4, 3, 2, 5)
    run = {"model": {"conv.weight": weight, "aux": torch.ones(1)}, "step": torch.tensor(1)}
    options = ["--key", "model", "--exclude", "aux", "--remap", "conv", "c"]
    options += ["--permute", "weight", "0,2,3,1", "--dtype", "float16"]
    assert embedded(run, *options) == described({"c.weight": weight.permute(0, 2, 3, 1).half()})


def test_a_whole_checkpoint_opens(embedded):
    program = r"""
    #include <stdio.h>
    #include "weights.h"
    int main(void) {
      for (size_t at = 0; at < WEIGHTS_SIZE; ++at) printf("%02x", weights_data[at]);
      putchar(0);
      return (uintptr_t)weights_data % 64 != 0;
    }
    """
    [text] = embedded({"w": torch.arange(3.0), "epoch": 3}, "--whole", program=program)
    found = sd.load(bytes.fromhex(text))
    assert (found["w"].tolist(), found["epoch"]) == ([0, 1, 2], 3)


def test_errors_leave_the_old_files(statedict, embedded, tmp_path):
    embedded({"w": torch.ones(1)})
    before = {path: path.read_bytes() for path in (tmp_path / "c").iterdir()}
    command = ["embed", tmp_path / "in.pt", "-o", tmp_path / "c", "--name"]
    assert "leave nothing" in statedict.error(*command, "weights", "--exclude", "w")
    for name in ("2fast", "../x", ""):
        assert "expected a letter" in statedict.error(*command, name)
    assert {path: path.read_bytes() for path in (tmp_path / "c").iterdir()} == before


def test_the_int8_convnet_is_off_only_by_its_quantization(build, monkeypatch):
    monkeypatch.syspath_prepend(DATA.parent)
    from torch.nn.utils import fuse_conv_bn_eval

    from convnet import ConvNet

    net = ConvNet().eval()
    net.load_state_dict(torch.load(DATA / "convnet.pt"))
    first, second = (fuse_conv_bn_eval(block.conv, block.norm) for block in net.conv_blocks)
    second = fuse_conv_bn_eval(second, net.norm1)
    net.conv_blocks, net.norm1 = torch.nn.Sequential(first, second), torch.nn.Identity()
    reference = torch.load(DATA / "reference.pt")
    with torch.no_grad():
        for layer in (first, second, net.fc1, net.fc2):
            rows = layer.weight.flatten(1)
            scale = rows.abs().amax(1, keepdim=True) / 127
            layer.weight.copy_(((rows / scale).round() * scale).view_as(layer.weight))
        quantized = net(reference["input"])[0]

    program = build / "examples" / "bare_metal" / "bare_metal"
    lines = subprocess.check_output([program], text=True).splitlines()[1:]
    found = torch.tensor([float(line.split()[0]) for line in lines])
    torch.testing.assert_close(found, quantized, rtol=0, atol=1e-5)
    needed = subprocess.check_output(["readelf", "-d", program], text=True)
    assert set(re.findall(r"NEEDED.*\[(\w+)", needed)) <= {"libm", "libc"}
