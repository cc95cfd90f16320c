"""Tries each file of `./dev dist`, and the conda packages, where it will be used."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
import torch
from minio_server import bucket  # noqa: F401

import statedict as sd

ROOT = Path(__file__).parents[3]
DIST, DEPS, NAME = ROOT / "dist", ROOT / ".deps", f"statedict-{sd.__version__}"
PROCESSORS = ["x86_64", "aarch64"]
BUILT_IN = {"zlib", "libdeflate", "zstd", "xxhash", "fmt", "highway", "simdjson", "rapidjson"}
BUILT_IN |= {"re2", "protozero", "cli11", "curl"}
USE_PACKAGE = """
import statedict
merge = statedict.transform.merge_lora("adapter/")
statedict.save(statedict.open("base/"), "merged/", transforms=[merge])
assert statedict.load("net.pt", "numpy")["fc2.weight"].shape == (4, 16)
try:
    statedict.open("absent.pt")
except FileNotFoundError:
    print(open("/proc/self/maps").read())
"""


def run(*words, **options):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


@pytest.fixture
def samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    run(sys.executable, ROOT / "examples/manual/samples.py")


def on_glibc_2_28(processor):
    """What starts a program with that system's libraries, and none of this one's."""
    root = DEPS / f"sysroots/{processor}-conda-linux-gnu/sysroot"
    loader = [root / "lib64/ld-2.28.so", "--inhibit-cache", "--library-path", root / "lib64"]
    return loader if processor == "x86_64" else ["qemu-aarch64", *loader]


def unpacked(archive, folder):
    shutil.unpack_archive(DIST / archive, folder)
    return next(folder.glob("statedict-*"))


def do_the_main_job(statedict, *command):
    """Merges and quantizes. The ordinary build then proves the result."""
    run(*command, "convert", "base/", "tuned.gguf", "--merge-lora", "adapter/", "--outtype=Q4_K_M")
    for prover in (command, [statedict.path]):
        run(*prover, "diff", "tuned.gguf", "base/", "--merge-lora-b", "adapter/")


def use_the_bucket(bucket, *command):
    model = {"weight": torch.randn(6_000_000)}  # More than one part.
    torch.save(model, "large.pt")
    bucket.upload_file("large.pt", "in.pt")
    run(*command, "convert", "s3://runs/in.pt", "s3://runs/out.pt")
    bucket.download_file("out.pt", "out.pt")
    torch.testing.assert_close(torch.load("out.pt"), model, rtol=0, atol=0)


def assert_merged(statedict):
    statedict("diff", "merged/", "base/", "--merge-lora-b", "adapter/")


def test_the_sums_cover_every_file():
    sums = dict(line.split()[::-1] for line in (DIST / "SHA256SUMS").read_text().splitlines())
    assert len(sums) == 6
    assert sums == {
        f.name: hashlib.sha256(f.read_bytes()).hexdigest() for f in DIST.glob(f"{NAME}*")
    }


@pytest.mark.parametrize("processor", PROCESSORS)
def test_the_linux_command(processor, samples, statedict, bucket, tmp_path):
    prefix = unpacked(f"{NAME}-linux-{processor}.tar.gz", tmp_path / "prefix")
    needed = re.findall(r"NEEDED.*\[(\w+)", run("readelf", "-d", prefix / "bin/statedict"))
    assert {"libc"} <= set(needed) <= {"libc", "libm", "libdl", "libpthread", "ld"}
    licences = {file.stem for file in (prefix / "share/doc/statedict/licenses").iterdir()}
    assert licences >= BUILT_IN | {"openssl", "libc++"}
    assert bytes(ROOT) not in (prefix / "bin/statedict").read_bytes()
    command = [*on_glibc_2_28(processor), prefix / "bin/statedict"]
    do_the_main_job(statedict, *command)
    use_the_bucket(bucket, *command)


@pytest.mark.parametrize("processor", PROCESSORS)
def test_the_linux_command_speaks_https(processor, tmp_path):
    prefix = unpacked(f"{NAME}-linux-{processor}.tar.gz", tmp_path)
    command = [*on_glibc_2_28(processor), prefix / "bin/statedict"]
    kept = {name: value for name, value in os.environ.items() if not re.search("CA_B|CERT", name)}
    environment = kept | {"HF_HUB_CACHE": str(tmp_path)}
    assert "wte.weight" in run(*command, "inspect", "hf://openai-community/gpt2", env=environment)


def test_the_completions_and_the_man_page(tmp_path):
    share = unpacked(f"{NAME}-linux-x86_64.tar.gz", tmp_path) / "share"
    bash = (
        "source $0; COMP_WORDS=(statedict convert --outt) COMP_CWORD=2; _statedict; echo $COMPREPLY"
    )
    assert run("bash", "-c", bash, share / "bash-completion/completions/statedict") == "--outtype\n"
    fish = f"source {share}/fish/*/statedict.fish; complete -C 'statedict diff --rt'"
    (tmp_path / "statedict").touch(0o755)
    assert run("fish", "-c", f"set PATH {tmp_path} $PATH; {fish}").startswith("--rtol\tRelative")
    # zsh completes only at a terminal.
    zsh = f"""zmodload zsh/zpty; zpty shell zsh -f
        zpty -w shell 'fpath+={share}/zsh/site-functions; autoload compinit; compinit -uD'
        zpty -w shell $'statedict convert --outt\\t'
        zpty -r -m shell seen '*outtype*'"""
    run("zsh", "-f", "-c", zsh, timeout=30)
    page = run("mandoc", "-Werror,stop", "-Tascii", share / "man/man1/statedict.1")
    assert "--max-shard-size SIZE" in re.sub(".\b", "", page)


@pytest.mark.parametrize(
    ("processor", "python"), [("x86_64", "3.12"), ("x86_64", "3.14"), ("aarch64", "arm")]
)
def test_the_wheel(processor, python, samples, statedict, tmp_path):
    wheel = DIST / f"{NAME}-cp312-abi3-manylinux_2_28_{processor}.whl"
    licences = {
        Path(name).stem for name in zipfile.ZipFile(wheel).namelist() if "licenses/" in name
    }
    assert licences >= BUILT_IN | {"openssl", "libc++", "nanobind", "robin_map", "LICENSE"}
    interpreter = [*on_glibc_2_28(processor), DEPS / f"python-{python}/bin/python"]
    # ARM's Python has no pip that could run here.
    pip = [sys.executable, "-m", "pip"] if python == "arm" else [interpreter[-1], "-m", "pip"]
    foreign = ["--platform", "manylinux_2_28_aarch64", "--no-deps"] if python == "arm" else []
    run(*pip, "install", "--no-index", "--target", "site", *foreign, wheel)
    maps = run(*interpreter, "-c", USE_PACKAGE, env={"PYTHONPATH": "site"})
    assert "libc-2.28.so" in maps and "site/statedict/_native.abi3.so" in maps
    assert processor != "x86_64" or " /usr/lib/x86_64-linux-gnu/lib" not in maps
    assert_merged(statedict)
    do_the_main_job(statedict, *interpreter[:-1], tmp_path / "site/statedict/bin/statedict")


def test_the_windows_command(samples, statedict, bucket, monkeypatch, tmp_path):
    prefix = unpacked(f"{NAME}-windows-x86_64.zip", tmp_path / "prefix")
    licences = {file.stem for file in (prefix / "share/doc/statedict/licenses").iterdir()}
    assert licences >= BUILT_IN | {"mingw-w64"}
    monkeypatch.setenv("WINEPREFIX", str(DEPS / "wine"))
    monkeypatch.setenv("WINEDEBUG", "-all")
    monkeypatch.setenv("WINEDLLOVERRIDES", "mscoree,mshtml=")
    do_the_main_job(statedict, "wine", prefix / "bin/statedict.exe")
    use_the_bucket(bucket, "wine", prefix / "bin/statedict.exe")


def test_the_sources_install_on_an_older_python(samples, statedict):
    run("/usr/bin/python3", "-m", "venv", "venv")
    run(
        "venv/bin/pip", "install", "numpy", DIST / f"{NAME}.tar.gz", env=os.environ | {"CXX": "c++"}
    )
    assert "site-packages/statedict/_native" in run("venv/bin/python", "-c", USE_PACKAGE)
    assert_merged(statedict)


def test_a_second_build_gives_the_same_archive(tmp_path):
    run("git", "clone", ROOT, clone := tmp_path / "elsewhere")
    (clone / ".deps").mkdir()
    for name in ("python", "zig", "sources"):
        run("cp", "-a" if name == "sources" else "-rs", DEPS / name, clone / ".deps")
    cache = {"ZIG_GLOBAL_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": ""}
    run(clone / "dev", "dist", "linux-x86_64", env=os.environ | cache)
    name = f"{NAME}-linux-x86_64.tar.gz"
    assert (clone / "dist" / name).read_bytes() == (DIST / name).read_bytes()
    with tarfile.open(DIST / name) as archive:
        assert {member.uname for member in archive} == {""}


def test_the_conda_packages(samples, statedict, tmp_path):
    recipe = ["-r", ROOT / "packaging/conda", "-c", "conda-forge", "--experimental"]
    run(DEPS / "rattler-build/bin/rattler-build", "build", *recipe, "--output-dir", "channel")
    channels = ["--override-channels", "-c", tmp_path / "channel", "-c", "conda-forge"]
    prefix = tmp_path / "prefix"
    run(
        "micromamba", "create", "-qy", "-p", prefix, *channels, "statedict", "libstatedict", "numpy"
    )
    do_the_main_job(statedict, prefix / "bin/statedict")
    run(prefix / "bin/python", "-c", USE_PACKAGE)
    assert_merged(statedict)
    linker = f"-DCMAKE_EXE_LINKER_FLAGS=-L{prefix}/lib -Wl,-rpath,{prefix}/lib"
    run(
        "cmake",
        "-S",
        ROOT / "tests/package/consumer",
        "-B",
        "user",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        linker,
    )
    run("cmake", "--build", "user")
    run("user/consumer", ROOT / "examples/convnet/data/convnet.pt")
