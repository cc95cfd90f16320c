"""Uses an installed package, with NumPy alone: main.py CHECKPOINT COPY"""

import sys
from pathlib import Path

import statedict

source, copy = sys.argv[1:]
package = Path(statedict.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists()
assert (package / "_native.pyi").exists()

weights = statedict.load(source, "numpy")
assert weights["fc1.weight"].shape == (12, 120)
weights["fc1.weight"] *= 2
statedict.save(weights, copy)
again = statedict.load(copy, "numpy")
assert (again["fc1.weight"] == 2 * statedict.load(source, "numpy")["fc1.weight"]).all()
try:
    statedict.load(__file__, "numpy")
except statedict.Error as error:
    assert error.kind == "unsupported", error
else:
    sys.exit("a script was taken for a checkpoint")
