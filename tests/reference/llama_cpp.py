"""Runs llama.cpp's programs and its converter, which `./dev test all` installs."""

import contextlib
import functools
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

DEPENDENCIES = Path(__file__).parents[2] / ".deps"
LLAMA_CPP = DEPENDENCIES / "llama.cpp"
CONVERTER = DEPENDENCIES / "converter"
EXACT = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "--no-escape", "-t", "1"]


def run(words, **options):
    result = subprocess.run(list(map(str, words)), capture_output=True, check=False, **options)
    assert result.returncode == 0, result.stderr[-3000:].decode(errors="replace")
    return result


def llama(program, *words):
    return run([LLAMA_CPP / "bin" / program, *words])


def convert(folder, out, outtype="f32"):
    words = [sys.executable, CONVERTER / "convert_hf_to_gguf.py", folder, "--outtype", outtype]
    run([*words, "--outfile", out], env=os.environ | {"PYTHONPATH": str(CONVERTER / "packages")})
    return out


def logits(model, prompt):
    (file := model.with_suffix(".txt")).write_text(prompt)
    folder = model.with_suffix(".logits")
    words = ["--save-logits", "--logits-output-dir", folder, "-bf", file, "-c", 256]
    llama("llama-debug", "-m", model, *words, *EXACT)
    return np.fromfile(folder / f"llamacpp-{model.stem}.bin", "f4")


def ask(path, request, body=None):
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        if connection.sock.connect_ex(str(path)) != 0:
            return {}
        connection.request("POST" if body else "GET", request, body and json.dumps(body))
        return json.load(connection.getresponse())


@contextlib.contextmanager
def serving(model, *more):
    """`llama-tokenize` takes one text in a run, and `llama-embedding` may cut its output short."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "server.sock"
        words = [
            "-m",
            model,
            "--host",
            path,
            "-c",
            "256",
            "--no-warmup",
            "--chat-template",
            "chatml",
        ]
        with subprocess.Popen([LLAMA_CPP / "bin/llama-server", *words, *more], **quiet) as server:
            try:
                while ask(path, "/health").get("status") != "ok":
                    assert server.poll() is None
                    time.sleep(0.1)
                yield functools.partial(ask, path)
            finally:
                server.kill()


def embeddings(model, prompt, *more):
    with serving(model, "--embeddings", *EXACT, *more) as post:
        return np.array(
            post("/embedding", {"content": prompt, "embd_normalize": -1})[0]["embedding"]
        )


def tokenize(model, texts):
    with serving(model) as post:
        return [post("/tokenize", {"content": one, "add_special": True})["tokens"] for one in texts]
