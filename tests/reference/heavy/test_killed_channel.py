"""A Python learner feeds two C++ actors through MinIO, and all three keep being killed."""

import multiprocessing
import random
import subprocess
import time

import numpy as np
from minio_server import bucket  # noqa: F401

import statedict as sd

URL = "s3://runs/policy"


def weights(version):
    """Each version changes another 1% of the large tensors, and all of the small one."""
    places = np.arange(500_000)
    large = (places * 7919 + (version + places) // 100).astype(np.int16)
    return {"a": large, "b": large[::-1].copy(), "version": np.full(4, version)}


def learn():
    channel = sd.Channel.stored(URL, whole_every=5)
    while True:
        version = (channel.version or 0) + 1
        try:
            channel.publish(weights(version), version)
        except ValueError:
            continue  # The last write of the learner that was killed has landed late.


def test_no_actor_ever_holds_a_torn_version(bucket, build, tmp_path):
    def start(who):
        if who == 0:
            (learner := multiprocessing.get_context("fork").Process(target=learn)).start()
            return learner
        with open(tmp_path / f"actor-{who}", "a") as log:
            return subprocess.Popen([build / "tests/channel/channel_actor", URL], stdout=log)

    def kill(process):
        is_learner = isinstance(process, multiprocessing.process.BaseProcess)
        process.kill()
        process.join() if is_learner else process.wait()
        return process.exitcode if is_learner else process.returncode

    chance, running = random.Random(0), [start(who) for who in range(3)]
    try:
        for who in chance.sample([0, 1, 2] * 100, 300):
            time.sleep(chance.uniform(0, 0.25))
            assert kill(running[who]) == -9
            running[who] = start(who)
    finally:
        for process in running:
            kill(process)

    digests = {}
    for who in (1, 2):
        lines = [line.split() for line in (tmp_path / f"actor-{who}").read_text().splitlines()]
        versions = [int(line[0]) for line in lines]
        assert len(set(versions)) > 100 and versions == sorted(versions)
        for version, (_, digest) in zip(versions, lines, strict=True):
            if version not in digests:
                digests[version] = sd.open(sd.to_bytes(weights(version))).digest()
            assert digest == digests[version], version
    channel = sd.Channel.stored(URL, whole_every=5)
    channel.publish(weights(channel.version + 1), channel.version + 1)
    assert len(list(bucket.objects.all())) <= 13
