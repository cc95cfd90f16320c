"""Assertions that the Python package's tests share."""

import argparse
import collections

import pytest
import torch

import statedict as sd


def bits(tensor):
    plain = tensor.detach().resolve_conj().resolve_neg()
    return plain.clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)


def assert_same(ours, theirs, name="root"):
    """Allows only the differences that docs/python.md lists."""
    if isinstance(theirs, torch.storage.TypedStorage):
        theirs = torch.empty(0, dtype=theirs.dtype).set_(theirs)

    if isinstance(theirs, torch.Tensor):
        is_parameter = isinstance(theirs, torch.nn.Parameter)
        assert type(ours) is (torch.nn.Parameter if is_parameter else torch.Tensor), name
        assert ours.requires_grad == theirs.requires_grad, name
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        assert theirs.numel() == 0 or bits(ours).equal(bits(theirs)), name
    elif isinstance(theirs, argparse.Namespace):
        assert ours.class_name == "argparse.Namespace", name
        assert_same(ours.state, vars(theirs), name)
    elif isinstance(theirs, dict):
        assert type(ours) is type(theirs), name
        assert [(type(key), key) for key in ours] == [(type(key), key) for key in theirs], name
        assert getattr(ours, "_metadata", None) == getattr(theirs, "_metadata", None), name
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{name}.{key}")
    elif isinstance(theirs, list | tuple | collections.deque):
        assert type(ours) is type(theirs), name
        for i, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{name}.{i}")
    else:
        assert (type(ours), ours) == (type(theirs), theirs), name


def failure(kind, call, *arguments, **options):
    with pytest.raises(sd.Error) as caught:
        call(*arguments, **options)
    assert caught.value.kind == kind, caught.value
    return caught.value
