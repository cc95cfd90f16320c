"""Builds the manual and the reference as one site. `./dev docs` runs Doxygen first.

A broken link fails it, and so does a public Python name without a docstring.
"""

import importlib
import inspect
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from sphinx.cmd.build import build_main

ROOT = Path(__file__).parents[2]
BUILD, OUT = ROOT / "build/release", ROOT / "build/docs"
SOURCE = OUT / "source"
MODULES = ("statedict", "statedict.transform", "statedict.lightning")


def undocumented(name: str) -> Iterator[str]:
    module = importlib.import_module(name)
    for public in module.__all__:
        value = getattr(module, public)
        members = vars(value).items() if inspect.isclass(value) else ()
        if not value.__doc__:
            yield f"{name}.{public}"
        for key, member in members:
            is_code = inspect.isroutine(member) or isinstance(member, property)
            if is_code and not key.startswith("_") and not inspect.getdoc(getattr(value, key)):
                yield f"{name}.{public}.{key}"


def write(path: str, text: str) -> None:
    (SOURCE / path).parent.mkdir(parents=True, exist_ok=True)
    (SOURCE / path).write_text(text)


def contents(caption: str, pages: list[str]) -> str:
    return "\n".join(["\n```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```\n"])


def copy_page(page: Path, to: str) -> None:
    """A link to a header leads to its reference, and any other file that it names comes along."""
    text = re.sub(r"include/statedict/(\w+\.h(pp)?)\)", r"reference/\1.rst)", page.read_text())
    write(to, text)
    for link in re.findall(r"\]\(([^)#:]+)\)", text):
        file = (page.parent / link).resolve()
        if file.is_file() and file.suffix != ".md":
            (copy := SOURCE / file.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)


def write_reference() -> list[str]:
    def help_of(*words: str) -> str:
        return subprocess.check_output([str(BUILD / "statedict"), "help", *words], text=True)

    def title(text: str) -> str:
        return f"{text}\n{'=' * len(text)}\n\n"

    commands = re.findall(r"^  ([a-z]+)  ", help_of(), re.MULTILINE)
    sections = (f"## {name}\n\n```text\n{help_of(name)}```\n" for name in commands)
    write("reference/command.md", "\n".join(["# The command\n", *sections]))
    for name in MODULES:
        write(f"reference/{name}.rst", f"{title(name)}.. automodule:: {name}\n   :members:\n")
    keywords = ".. automodule:: statedict._keywords\n   :members:\n   :undoc-members:\n"
    write(
        "reference/keywords.rst", f"{title('Keywords in Python')}{keywords}   :show-inheritance:\n"
    )
    headers = sorted(path.name for path in (ROOT / "include/statedict").glob("*.h*"))
    for name in headers:
        write(f"reference/{name}.rst", f"{title(name)}.. doxygenfile:: {name}\n")
    return [f"reference/{name}" for name in ("command", *MODULES, "keywords", *headers)]


def main() -> int:
    sys.path.insert(0, str(BUILD / "python"))
    sys.modules["lightning.pytorch.plugins"] = mock.Mock(
        CheckpointIO=object
    )  # It is not installed.
    if missing := [name for module in MODULES for name in undocumented(module)]:
        sys.exit(f"These public names have no docstring: {', '.join(missing)}")
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        copy_page(page, "index.md" if page.name == "README.md" else str(page.relative_to(ROOT)))
    index = (SOURCE / "index.md").read_text()
    # The manual has the order of the README's table, so a page that it lacks is an error.
    table = index.partition("## Documentation")[2]
    manual = list(dict.fromkeys(re.findall(r"\]\(([\w/-]+)\.md\)", table)))
    write("index.md", index + contents("Manual", manual) + contents("Reference", write_reference()))
    return build_main(["-q", "-W", "-c", str(ROOT / "docs/site"), str(SOURCE), str(OUT / "site")])


if __name__ == "__main__":
    sys.exit(main())
