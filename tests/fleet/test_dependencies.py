"""A host has no network, so the controller fetches the dependencies and sends them."""

from pathlib import Path

import pytest

from tests.kit import experiment, packages, runs, write

pytestmark = [pytest.mark.slow, pytest.mark.needs("sshd", "namespaces")]


def test_a_host_gets_the_dependencies_of_the_work(cli, tiny, fleet, monkeypatch):
    fleet.add("a")
    monkeypatch.setenv("GOPROXY", str(Path("proxy").absolute()))
    write("go", "#!/bin/sh\n")
    tiny.manifest(more="vm: {processors: 1}\nfiles: [{from: go, to: /usr/local/bin/go}]\n")
    for name, text in packages.module("proxy", "v1.0.0", "10").items():
        write(f"app/{name}", text)
    experiment.suite(a={"run": "busybox cat $GOMODCACHE/example.com/dep@v1.0.0/cost"})
    cli(*experiment.BENCH, "--work", "app", "--hosts", "a", "--rounds", 1)
    assert runs.values(runs.saved()[0], "a") == [10]
