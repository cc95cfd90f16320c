"""exports.py LIBRARY BUILD checks that a shared library exports the public API and no more.

BUILD is a static build, whose examples, benchmarks and components show what users need.
"""

import re
import subprocess
import sys
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"


def symbols(option, files):
    command = ["nm", "--demangle", "--extern-only", "--just-symbols", *option.split(), *files]
    return set(subprocess.check_output(command, text=True).splitlines())


def is_public(symbol, words):
    name = re.sub(r"^(typeinfo( name)?|vtable) for ", "", symbol)
    path = re.split(r"[(\[<]|operator\W", name)[0]
    if name.startswith("statedict_"):
        return f" {name}(" in (INCLUDE / "statedict" / "statedict.h").read_text()
    return name.startswith("statedict::") and set(re.findall(r"\w+", path)) <= words


library, build = sys.argv[1], Path(sys.argv[2])
headers = "".join(header.read_text() for header in INCLUDE.rglob("*.hpp"))
words = set(re.findall(r"\w+", re.sub(r"//.*", "", headers)))
exported = symbols("--dynamic --defined-only", [library])
problems = [f"exported, but not public: {s}" for s in exported if not is_public(s, words)]

users = [o for part in ("examples", "benchmarks", "bridges") for o in (build / part).rglob("*.o")]
assert users, f"nothing is built in {build}"
inside = symbols("--defined-only", [build / "src" / "libstatedict.a"])
needed = (symbols("--undefined-only", users) - symbols("--defined-only", users)) & inside
problems += [f"needed, but not exported: {s}" for s in needed - exported if "statedict" in s]
if problems:
    sys.exit("\n".join(sorted(problems)))
