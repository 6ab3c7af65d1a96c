import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kit import ROOT, experiment, go, runs, write
from tests.kit import cli as commands
from tests.kit.alpine import Apk
from tests.kit.archives import read_tar
from twinbench.building import bundles
from twinbench.core.reporter import Reporter
from twinbench.model import lock, manifest, sides, suite_file
from twinbench.store import bundle

ENV = ("--env", "env.yaml")
FIXTURES = ROOT / "tests/fixtures/format1"


@pytest.fixture
def bundled(cli, alpine):
    write("blob", bytes(range(256)))
    alpine.manifest("gcc", more="files: [blob]\n")
    built = cli("build-env", *ENV).last
    cli("bundle", *ENV, "--output", "a.bundle")
    cli("clean", "--all", "--yes")
    return built


def repack(change):
    members = {
        name: content for name, (_, content) in read_tar("a.bundle").items() if name != "SHA256"
    }
    change(members)
    with open("a.bundle", "wb") as out:
        bundle.write(out, members, Reporter())


def test_a_bundle_is_deterministic_and_needs_nothing_else(cli, bundled, server):
    printed = cli("bundle", *ENV, "--output", "b.bundle").out
    assert Path("a.bundle").read_bytes() == Path("b.bundle").read_bytes()
    assert printed.startswith(hashlib.sha256(Path("b.bundle").read_bytes()).hexdigest())
    cli("clean", "--all", "--yes")
    Path("blob").unlink()
    server.requests.clear()
    assert cli("build-env", "--bundle", "a.bundle").last == bundled
    assert not server.requests


def test_any_cut_or_changed_byte_is_refused_before_anything_is_stored(cli, bundled, home):
    data = Path("a.bundle").read_bytes()
    places = [*range(140, len(data), len(data) // 12), len(data) - 1, len(data) - 1500]
    damaged = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in places]
    for content in [*damaged, *(data[:at] for at in places), data + b"\0"]:
        write("a.bundle", content)
        assert "cut short or was altered" in cli.refuses("build-env", "--bundle", "a.bundle")
    assert not list(home.glob("store/*"))


def test_a_resealed_bundle_cannot_swap_an_input(cli, bundled, home):
    repack(
        lambda members: members.update(
            {max(n for n in members if n.startswith("inputs/")): b"evil"}
        )
    )
    assert "does not have the hash" in cli.refuses("build-env", "--bundle", "a.bundle")
    assert not list(home.glob("store/*"))


def test_a_bundle_cannot_write_outside(cli, bundled, tmp_path):
    names = ["../../../../evil", "runs/1/../../../../../evil", f"{tmp_path.as_posix()}/evil"]
    repack(lambda members: members.update(dict.fromkeys(names, b"x")))
    assert cli("build-env", "--bundle", "a.bundle").last == bundled
    assert not list(tmp_path.rglob("evil"))


@pytest.mark.needs("namespaces")
def test_a_published_run_is_repeated_beside_the_authors(cli, tiny, tmp_path, monkeypatch):
    write("s.yaml", "benchmarks:\n  b: {run: echo $V.0000, unit: s, samples: 1}\n")
    write("sides.yaml", "sides: {a: {env: {V: 1}}, b: {env: {V: 2}}}")
    cli("bench", *ENV, "--suite", "s.yaml", "--sides", "sides.yaml")
    cli("bundle", "--run", runs.saved()[0].folder, "--output", tmp_path / "theirs/a.bundle")
    shutil.rmtree(tiny.root)
    monkeypatch.chdir(tmp_path / "theirs")
    monkeypatch.setenv("TWINBENCH_HOME", "home")
    both = "b 2.00x slower (1.99 to 2.01) 2.00x slower (1.99 to 2.01)"
    assert both in cli("bench", "--bundle", "a.bundle").words


@pytest.mark.parametrize("flags", [(), ("--results-only",)])
def test_a_bundles_copy_of_a_bisect_run_gives_its_report(cli, memory, workspace, flags):
    experiment.suite(a={})
    experiment.sides(**{f"v{n}": {"env": {"V": 1 + n // 2, "KEY": "k"}} for n in range(3)})
    bisect = "bisect", "--format", "json"
    found = cli(*bisect, *experiment.TWO_SIDED[1:]).json()["changes"]
    assert [change["first_changed"] for change in found] == ["v2"]
    search = "--run", runs.saved()[0].folder
    cli("bundle", *search, *flags, "--output", "b.bundle")
    [copy] = bundles.runs_in(Path("b.bundle"), workspace)
    assert cli(*bisect, "--resume", copy.folder).json()["changes"] == found
    cli(*experiment.BENCH)
    both = *search, "--run", runs.saved()[1].folder
    assert "or one `bisect` run" in cli.refuses("bundle", *both, *flags, "--output", "c.bundle")


def test_verify_names_the_files_that_differ(cli, alpine, home):
    assert "no env.lock.json" in cli.refuses("verify", *ENV)
    built = cli("build-env", *ENV).last
    assert cli("verify", *ENV).last == f"Verified: {built}"
    [stored] = (home / "images").glob("*.tar")
    stored.write_bytes(stored.read_bytes().replace(b"old libc", b"bad libc"))
    assert [
        line.split()[1] for line in cli("verify", *ENV, status=3).out.splitlines() if line[0] == "~"
    ] == ["/lib/libc.so"]
    cli("build-env", *ENV)
    cli("verify", *ENV)


def test_diff_shows_packages_toolchain_files_and_vm(cli, alpine, tmp_path):
    alpine.manifest("zlib", "musl-dev")
    cli("lock", *ENV)
    shutil.copy("env.lock.json", "old.json")
    assert cli("diff", "--old", "old.json", "--new", "env.lock.json").out == "No differences.\n"
    alpine.main[3] = Apk("zlib", "2.0-r0")
    alpine.publish()
    write("note", "x")
    alpine.manifest(
        "zlib", more=go.fake_toolchain(tmp_path / "go") + "files: [note]\nvm: {memory: 8GB}\n"
    )
    cli("lock", *ENV, "--update", "--mirror", f"go={tmp_path / 'go'}")
    text = cli("diff", "--old", "old.json", "--new", "env.lock.json", status=3).out
    changes = [
        "- package musl-dev",
        "~ package zlib 1.0-r0",
        "+ toolchain go 1.27.1",
        "+ file /work/note",
        "~ vm memory 4GB -> 8GB",
    ]
    assert all(change in text for change in changes)


@pytest.mark.needs("pyspdxtools")
def test_the_spdx_validator_accepts_the_sbom(cli, alpine, tmp_path, monkeypatch):
    licences = [
        "GPL-2.0-or-later AND MIT OR Zlib",
        "custom:odd",
        "(A OR B) AND C",
        "Apache-2.0 WITH LLVM-exception",
    ]
    alpine.main += [Apk(f"lib{number}++", L=licence) for number, licence in enumerate(licences)]
    alpine.publish()
    monkeypatch.setenv("GOPROXY", go.proxy(tmp_path / "proxy").as_uri())
    monkeypatch.setenv("TWINBENCH_GO_MIRROR", str(tmp_path / "go"))
    alpine.manifest(
        *(f"lib{n}++" for n in range(4)), more=go.fake_toolchain(tmp_path / "go") + go.app()
    )
    cli("sbom", *ENV, "--output", "a.spdx.json")
    subprocess.run(["pyspdxtools", "-i", "a.spdx.json"], check=True)
    packages = {
        item["name"]: item for item in json.loads(Path("a.spdx.json").read_text())["packages"]
    }
    assert {"musl", "go", go.MODULE, "alpine-minirootfs"} <= packages.keys()
    first = packages["lib0++"]
    assert first["licenseDeclared"] == "(MIT OR Zlib) AND GPL-2.0-or-later"
    assert (
        first["externalRefs"][0]["referenceLocator"]
        == "pkg:apk/alpine/lib0%2B%2B@1.0-r0?arch=x86_64"
    )
    assert (
        first["checksums"][0]["checksumValue"] == hashlib.sha256(alpine.main[4].bytes()).hexdigest()
    )


def recorded_hash(name):
    return "sha256:" + json.loads(read_tar(FIXTURES / name)["lock.json"][1])["image"]["sha256"]


@pytest.mark.parametrize("name", ["alpine.bundle", "debian.bundle"])
def test_a_format_1_bundle_rebuilds_to_its_hash(cli, name):
    assert cli("build-env", "--bundle", FIXTURES / name).last == recorded_hash(name)


@pytest.mark.needs("newest-python")
@pytest.mark.parametrize("name", ["alpine.bundle", "debian.bundle"])
def test_a_format_1_bundle_rebuilds_on_the_newest_python(name):
    python = os.environ["TWINBENCH_TEST_NEWEST_PYTHON"]
    subprocess.run(
        [python, "-c", f"import sys; assert sys.version_info > {sys.version_info[:2]}"], check=True
    )
    built = commands.run(
        "build-env", "--bundle", FIXTURES / name, command=[python, "-m", "twinbench"]
    )
    assert built.last == recorded_hash(name)


def test_format_1_files_open_whole(cli):
    read = manifest.load(FIXTURES / "env/env.yaml")
    assert read == lock.load(FIXTURES / "env/env.lock.json").manifest
    assert (read.go.version, read.modules[0].name, read.vm["memory"]) == ("1.27.1", "app", "2GB")
    assert [side.env for side in sides.load(str(FIXTURES / "sides.yaml"), ())] == [
        {"V": "1"},
        {"V": "2"},
    ]
    [run] = runs.saved(FIXTURES / "results")
    typed = suite_file.load(str(FIXTURES / "suite.yaml")).standard
    as_released = [item.with_warmup(0).definition() for item in typed]
    assert [item.definition() for item in run.suite.benchmarks] == as_released
    assert (len(run.boots), len(run.samples), run.damaged_lines) == (6, 18, 0)
    report = cli("compare", "--run", run.folder, "--format", "json").json()
    assert [(row["verdict"], row["ratio"]) for row in report["comparisons"]] == [
        ("faster", 2.0),
        ("failed", None),
    ]
    cli("build-env", "--bundle", FIXTURES / "alpine.bundle")
    assert cli("verify", "--env", FIXTURES / "env/env.yaml", "--offline").last.endswith(
        recorded_hash("alpine.bundle")
    )
