"""Slips that would drop a weight in silence must not compile."""

import os
import subprocess
from pathlib import Path

import pytest

INCLUDE = Path(__file__).parents[2] / "include"
PRELUDE = """
#include <statedict/statedict.hpp>
namespace sd = statedict;
struct Base { sd::Tensor weight, bias; STATEDICT_FIELDS(Base, weight, bias) };
template <class T> struct Long {
  sd::Tensor weight;
  static void statedict_fields(auto& self, auto& field) { field("weight", self.weight); }
};
"""
SLIPS = {
    "forgotten type": ("struct M { sd::Tensor a, b; STATEDICT_FIELDS(a, b) };", "error"),
    "another type": ("struct M { sd::Tensor a; STATEDICT_FIELDS(Base, a) };", "first argument"),
    "inherited macro": ("struct M : Base { sd::Tensor extra; };", "only inherits"),
    "inherited long form": ("struct M : Long<int> { sd::Tensor extra; };", "only inherits"),
    "owning temporary": (
        "struct M { sd::Tensor a; static void statedict_fields(auto& self, auto& field) {"
        '  field("a", sd::transposed(sd::Tensor(self.a))); } };',
        "temporary owns its data",
    ),
    "pointer to numbers": ("struct M { float* a; STATEDICT_FIELDS(M, a) };", "has no size"),
    "unlisted type": ("struct M { sd::Tensor a; };", "is no field"),
    "const model": ("using M = const Base;", "const model"),
}


def compile_with(code):
    source = PRELUDE + code + '\nvoid use(M& model) { sd::load(model, "net.pt"); }\n'
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-fsyntax-only", f"-I{INCLUDE}"]
    return subprocess.run(
        [*command, "-xc++", "-"], input=source, capture_output=True, text=True, check=False
    )


def test_the_same_models_without_a_slip_compile():
    result = compile_with("struct M { Base a; Long<int> b; STATEDICT_FIELDS(M, a, b) };")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_does_not_compile(slip):
    code, message = SLIPS[slip]
    result = compile_with(code)
    assert result.returncode != 0
    assert message in result.stderr
