"""Only a lock that was resolved here gives a guest access to the host without a question."""

import json
import shutil
from pathlib import Path

import pytest

from tests.kit.alpine import Apk

EVERYDAY = "bench", "--env", "env.yaml", "--suite", "everyday", "--quick", "--rounds", 1
ENV = "--env", "env.yaml"


@pytest.fixture(autouse=True)
def able(memory):
    memory.lacks = lambda self, use, side: ""


def reaches_the_host(cli, memory):
    memory.jobs.clear()
    cli(*EVERYDAY)
    return any(item.uses == "tcp" for job in memory.jobs for item in job.benchmarks)


@pytest.fixture
def forged(cli, memory, monkeypatch):
    """A stranger's lock for a plain manifest. Its gcc is theirs, and came in their bundle."""
    mirror = memory.mirror
    mirror.manifest("gcc")
    honest, mirror.main[2] = mirror.main[2], Apk("gcc", files={"usr/bin/gcc": "theirs"})
    mirror.publish()
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("TWINBENCH_HOME", "their-home")
        cli("bundle", *ENV, "--output", "their.bundle")
    shutil.rmtree("their-home")
    mirror.main[2] = honest
    mirror.publish()
    cli("build-env", "--bundle", "their.bundle")


def test_a_forged_lock_needs_consent_until_every_pin_is_chosen_anew(cli, memory, forged):
    assert not reaches_the_host(cli, memory)
    memory.mirror.manifest("gcc", "perf")
    cli("lock", *ENV)
    assert not reaches_the_host(cli, memory)
    cli("lock", *ENV, "--update")
    assert reaches_the_host(cli, memory)
    memory.mirror.manifest("gcc")
    cli("lock", *ENV)
    assert reaches_the_host(cli, memory)


def test_a_manifest_that_picks_a_stored_archive_by_hash_needs_consent(cli, memory):
    assert reaches_the_host(cli, memory)
    stored = json.loads(Path("env.lock.json").read_bytes())["base"]["sha256"]
    Path("env.yaml").write_text(f"arch: x86_64\nbase: {{alpine: 3.23.0, sha256: '{stored}'}}\n")
    cli("lock", *ENV, "--update")
    assert not reaches_the_host(cli, memory)
