"""Shared fixtures. They use what was built in $STATEDICT_BUILD, by default build/release."""

import importlib.util
import inspect
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import servers
import torch

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("STATEDICT_BUILD", ROOT / "build" / "release")).resolve()
sys.path.insert(0, str(BUILD / "python"))  # The package that was built there.
pytest.register_assert_rewrite("package_checks")
# A shell's background job starts with Ctrl-C ignored, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
SANITIZED = os.environ.get("STATEDICT_SANITIZED")  # A command to test in place of the build's.
SKIPS = (ROOT / "tests/allowed_skips.txt").read_text().splitlines()


def failed_if_skipped(report):
    listed = any(line.split()[0] in report.nodeid for line in SKIPS if not line.startswith("#"))
    if report.skipped and not listed:
        report.outcome = "failed"
        report.longrepr = f"tests/allowed_skips.txt does not list this skip: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return failed_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return failed_if_skipped((yield))


def pytest_collection_modifyitems(items):
    """A sanitized run has the command's tests, less those that compile or that bound memory."""

    def suits_sanitizers(item):
        source = inspect.getsource(item.function)
        bounds_memory = any(word in source for word in (".peak(", "RLIMIT_AS", "RLIMIT_DATA"))
        uses = item.fixturenames
        return "statedict" in uses and "run_cpp" not in uses and not bounds_memory

    if SANITIZED:
        items[:] = filter(suits_sanitizers, items)


class Command:
    """Arguments may be paths or numbers. Keywords go to `subprocess.run`."""

    def __init__(self, path):
        self.path = path

    def run(self, *arguments, **options):
        """The finished process, whatever its exit status."""
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 120}
        words = [self.path, *map(str, arguments)]
        return subprocess.run(words, encoding="utf-8", check=False, **(defaults | options))

    def __call__(self, *arguments, **options):
        """The output of a run that must succeed."""
        result = self.run(*arguments, **options)
        assert result.returncode == 0, result.stderr + (result.stdout or "")
        return result.stdout

    def json(self, *arguments, **options):
        """The same with --json, parsed strictly."""
        output = self(*arguments, "--json", **options)
        return json.loads(output, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))

    def peak(self, *arguments, **options):
        """The most resident bytes of a run that must succeed."""
        # A child's peak starts at its parent's, so a small process runs the command.
        code = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"""
        words = [sys.executable, "-c", code, self.path, *map(str, arguments)]
        return int(subprocess.check_output(words, **options).split()[-1])

    def error(self, *arguments, **options):
        """The message of a run that must fail with status 2 and print nothing else."""
        result = self.run(*arguments, **options)
        assert result.returncode == 2, result.stderr
        assert not result.stdout
        assert result.stderr.startswith("statedict: ")
        return result.stderr


@pytest.fixture(scope="session")
def build():
    """The build folder."""
    return BUILD


@pytest.fixture(scope="session")
def statedict(build):
    path = Path(SANITIZED) if SANITIZED else build / "statedict"
    if not path.exists():
        pytest.fail(f"{path} is missing; build it, or set STATEDICT_BUILD", pytrace=False)
    return Command(path)


@pytest.fixture(scope="session")
def run_cpp(build):
    """Compiles a program against the library, runs it in a folder and returns what it printed."""

    def output_of(*words, **options):
        result = subprocess.run(words, capture_output=True, text=True, check=False, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def run(source, folder, *arguments, flags=()):
        (folder / "main.cpp").write_text(source)
        includes = output_of("pkg-config", "--cflags", "eigen3").replace("-I", "-isystem").split()
        libraries = output_of(
            "pkg-config", "--libs", "re2", "libdeflate", "libzstd", "zlib", "fmt", "libhwy"
        )
        output_of(
            *(os.environ.get("CXX", "c++"), "-std=gnu++20", "-Wall", "-Wextra", "-Werror"),
            *(f"-I{ROOT / 'include'}", *includes, "main.cpp", "-o", "main", *flags),
            *(build / "src" / "libstatedict_internal.a", *libraries.split(), "-lsimdjson"),
            cwd=folder,
        )
        return output_of(folder / "main", *arguments, cwd=folder)

    return run


@pytest.fixture(scope="session")
def recorder(tmp_path_factory):
    """The module that holds `record`, imported from a copy of its one file."""
    source = ROOT / "python" / "statedict" / "_record.py"
    copy = shutil.copy(source, tmp_path_factory.mktemp("alone") / "recorder.py")
    spec = importlib.util.spec_from_file_location("recorder", copy)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def saved(tmp_path):
    def save(value, **options):
        torch.save(value, tmp_path / "torch.pt", **options)
        return tmp_path / "torch.pt"

    return save


@pytest.fixture(scope="module")
def good(build):
    return build / "fixtures" / "formats" / "good"


@pytest.fixture
def net():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.BatchNorm1d(4))


@pytest.fixture
def no_accounts(monkeypatch, tmp_path):
    """Hides the user's keys, tokens, cache and proxies. Each test then names its own endpoint."""
    for name in list(os.environ):
        if (
            name.upper().startswith(("AWS_", "HF_", "HUGGING", "XDG_CACHE"))
            or "PROXY" in name.upper()
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("STATEDICT_ATTEMPTS", "3")
    return monkeypatch


@pytest.fixture
def plain_peft(monkeypatch):
    """Hides the quantizers, whose own dependencies PEFT would ask for."""
    for producer in ("gptqmodel", "awq", "torchao"):
        monkeypatch.setitem(sys.modules, producer, None)


@pytest.fixture
def s3(no_accounts):
    """The S3 of servers.py, which the environment then names."""
    with servers.S3() as server:
        no_accounts.setenv("AWS_ENDPOINT_URL", server.url)
        no_accounts.setenv("AWS_ACCESS_KEY_ID", servers.KEY)
        no_accounts.setenv("AWS_SECRET_ACCESS_KEY", servers.SECRET)
        yield server
