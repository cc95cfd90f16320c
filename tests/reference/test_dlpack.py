"""statedict/dlpack.hpp against PyTorch and NumPy, through tests/dlpack/probe.cpp."""

import ctypes

import numpy as np
import pytest
import torch

DTYPES = ["bool", "bfloat16", "float4_e2m1fn_x2"]
DTYPES += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
DTYPES += [f"float{bits}" for bits in (16, 32, 64)] + [f"complex{bits}" for bits in (32, 64, 128)]
DTYPES += [f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]

# A capsule keeps a pointer to its name.
NAMES = {False: (b"dltensor", b"used_dltensor")}
NAMES[True] = (b"dltensor_versioned", b"used_dltensor_versioned")


def capsule_function(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((f"PyCapsule_{name}", ctypes.pythonapi))


new_capsule = capsule_function(
    "New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)
pointer_of = capsule_function("GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
rename = capsule_function("SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)


class Echo:
    """What statedict exports after it has imported `array`."""

    def __init__(self, probe, array, versioned):
        fresh, used = NAMES[versioned]
        given = array.__dlpack__(max_version=(1, 1) if versioned else None)
        pointer = ctypes.c_void_p(pointer_of(given, fresh))
        rename(given, used)
        function = probe.echo_versioned if versioned else probe.echo
        function.restype = ctypes.c_void_p
        dtype = ctypes.c_char_p()
        self.capsule = new_capsule(function(pointer, ctypes.byref(dtype)), fresh, None)
        self.dtype = dtype.value.decode()

    def __dlpack__(self, **_):
        return self.capsule

    def __dlpack_device__(self):
        return 1, 0


@pytest.fixture(scope="module")
def probe(build):
    path = build / "tests/dlpack/libdlpack_probe.so"
    if not path.exists():
        pytest.skip("the probe needs LibTorch's headers")
    return ctypes.PyDLL(path)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("versioned", [False, True])
@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_comes_back_in_the_same_memory(probe, name, versioned):
    tensor = torch.empty(4, 6, dtype=getattr(torch, name))[1:, ::2].t()
    echo = Echo(probe, tensor, versioned)
    back = torch.from_dlpack(echo.capsule)
    assert echo.dtype == name
    assert (back.dtype, back.shape, back.stride()) == (tensor.dtype, tensor.shape, tensor.stride())
    assert back.data_ptr() == tensor.data_ptr()


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_numpy_sees_a_view_as_read_only_and_keeps_it_alive(probe, shape):
    back = np.from_dlpack(Echo(probe, np.full(shape, 7.5), versioned=True))
    np.testing.assert_array_equal(back, np.full(shape, 7.5), strict=True)
    assert not back.flags.writeable
