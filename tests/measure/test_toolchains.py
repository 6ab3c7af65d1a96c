"""A toolchain that the image lacks is named before measuring, with a manifest that has it."""

from pathlib import Path

import pytest

from tests.kit import experiment, runs, write
from twinbench.measure import toolchain_check
from twinbench.model import manifest
from twinbench.work import toolchains
from twinbench.work.copies import WorkPacker

BENCH = ("bench", "--env", "env.yaml", "--work", "project", "--rounds", 1)
WORKSPACE = '[workspace.package]\nrust-version = "1.90"\n'
PYTHON = "[project]\nrequires-python = "
TRIXIE = "base: {debian: trixie}\npackages: "


@pytest.mark.parametrize(
    ("name", "text", "least", "advice"),
    [
        ("go.mod", "go 1.18", "1.18", "base: {debian: bookworm}\npackages: [git, golang-go]"),
        ("go.mod", "go 1.22.1 // x", "1.22.1", TRIXIE + "[git, golang-go]"),
        ("go.mod", "go 1.26", "1.26", "base: {debian: bookworm}\npackages: [git]\ngo: 1.26.0"),
        (
            "Cargo.toml",
            '[package]\nedition = "2024"',
            "1.85",
            TRIXIE + "[cargo, gcc, git, libc6-dev]",
        ),
        (
            "Cargo.toml",
            "[package]\nrust-version.workspace = true",
            "1.90",
            'base: {oci: "rust:1.90"}',
        ),
        ("pyproject.toml", PYTHON + '">=3.12,<4"', "3.12", TRIXIE + "[git, python3]"),
        ("pyproject.toml", PYTHON + '"==3.12.*"', "3.12", 'base: {oci: "python:3.12"}'),
        ("pyproject.toml", PYTHON + '"~=3.12.1"', "3.12.1", 'base: {oci: "python:3.12"}'),
    ],
)
def test_the_advice_is_a_valid_manifest_with_the_version(workspace, name, text, least, advice):
    write("project/Cargo.toml", WORKSPACE)
    write(f"project/member/{name}", text)
    archive = workspace.store.path(WorkPacker(workspace).pack(Path("project")).sha256)
    [needed] = [one for one in toolchains.requirements(archive, "member") if name in one.file]
    now = manifest.load(write("now.yaml", "base: {debian: bookworm}\npackages: [git]"))
    assert toolchains.show(needed.least) == least
    assert toolchains.manifest_for(needed, now) == advice
    assert manifest.load(write("new.yaml", advice)) != now


@pytest.mark.parametrize("text", ["[tool.ruff]", "[project", "\0"])
def test_a_file_of_settings_or_a_broken_one_asks_for_nothing(workspace, text):
    write("project/pyproject.toml", text)
    archive = workspace.store.path(WorkPacker(workspace).pack(Path("project")).sha256)
    assert toolchains.requirements(archive, "") == []


@pytest.fixture
def has_go(memory, monkeypatch):
    """Sets the image's version of Go, for a project that asks for 1.23."""
    write("project/go.mod", "module m\ngo 1.23\n")
    return lambda go: monkeypatch.setattr(
        toolchain_check, "_versions_in_image", lambda *_: {"Go": go}
    )


@pytest.mark.parametrize(
    ("go", "command", "outcome"),
    [
        ("go1.23.0", "go build", "silent"),
        ("go1.22.9", "CGO_ENABLED=0 go build && ./app", "refused"),
        ("go1.19.8", "go build", "noted"),  # such a Go tries, and often succeeds
        ("go1.22.9", "go version", "noted"),
        ("go1.22.9", "go build -C other", "noted"),
        ("missing", "go version", "refused"),
        ("missing", "wc -l go.mod", "noted"),
        ("missing", "go build || true", "noted"),
        ("missing", "if go version; then :; fi", "noted"),
        ("missing", "PATH=$PWD/bin go build", "noted"),
    ],
)
def test_only_a_command_that_is_certain_to_fail_is_refused(
    cli, memory, has_go, go, command, outcome
):
    has_go(go)
    words = *BENCH, "--command", command
    output = cli.refuses(*words) if outcome == "refused" else cli(*words).err
    assert bool(memory.jobs) == (outcome != "refused")
    assert output.count("go.mod asks for Go 1.23 or newer") == (outcome != "silent")
    assert ("go: 1.24.4" in output) == (outcome != "silent")


def test_a_build_that_fails_with_an_old_toolchain_gets_the_manifest(cli, memory, has_go):
    has_go("go1.19.8")
    experiment.answer(memory, lambda side, row: "it exited with status 1")
    output = cli.refuses(*BENCH, "--command", "./app", "--build", "go build")
    assert "the image has Go 1.19.8. This manifest" in output[output.index("failed") :]


@pytest.mark.needs("namespaces")
def test_a_real_guest_says_which_toolchain_it_lacks(cli, tiny):
    write("project/Cargo.toml", '[package]\nedition = "2021"')
    assert "the image has no `cargo`" in cli.refuses(*BENCH, "--command", "cargo run")
    assert not any(run.samples for run in runs.saved())
