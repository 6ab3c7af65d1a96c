"""Fetching the dependencies of a copy of work. Tests that start pip, uv or cargo are slow."""

import os
import shutil
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.kit import packages, write
from tests.kit.archives import gz, read_tar, tar
from twinbench.core.errors import TwinbenchError
from twinbench.core.tar import Kind
from twinbench.image.cache import ImageCache
from twinbench.image.tree import Node, from_bytes
from twinbench.model.sides import SideRequest
from twinbench.sources.go import gomod, modules
from twinbench.work.copies import WorkPacker
from twinbench.work.dependencies.project import DependencyError, TarFiles
from twinbench.work.dependencies.requirements import RequirementsReader
from twinbench.work.dependencies.wheels import Interpreter

SITE = "python/lib/python3.12/site-packages"
TOOLCHAINS = {
    "usr/bin/go": "",
    "usr/bin/cargo": "",
    "usr/bin/python3.12": "",
    "usr/lib/x86_64-linux-gnu/libc.so.6": "stable release version 2.36.",
}


@pytest.fixture(autouse=True)
def own_indexes(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", Path("wheels").absolute().as_uri())
    monkeypatch.setenv("GOPROXY", str(Path("proxy").absolute()))
    monkeypatch.setenv("CARGO_HOME", str(tmp_path / "cargo"))
    monkeypatch.setattr("twinbench.work.dependencies.wheels._uv_has_settings", lambda: False)
    local = f"[source.mine]\nlocal-registry = '{Path('crates').absolute()}'\n"
    write(tmp_path / "cargo/config.toml", f"{local}[source.crates-io]\nreplace-with = 'mine'\n")


@pytest.fixture
def supply(workspace):
    """Returns the work of one side for each of the projects, which are given by their files."""

    def for_run(*projects, image=TOOLCHAINS, go_modules=()):
        images = ImageCache(workspace.home, workspace.reporter)
        nodes = {name: from_bytes(text.encode()) for name, text in image.items()}
        nodes["usr/bin/python3"] = Node(Kind.SYMLINK, 0o777, link="python3.12")
        digest, partial = images.write(nodes if image else {})
        images.keep(digest, partial)
        lock = SimpleNamespace(
            image=digest, arch="x86_64", go=None, go_modules=go_modules, packages=(), imported=None
        )
        packer = WorkPacker(workspace)
        packer.use_image(lock)
        for number, files in enumerate(projects):
            shutil.rmtree(f"p{number}", ignore_errors=True)
            for name, text in files.items():
                write(f"p{number}/{name}", text)
        sides = [SideRequest(name="", work=Path(f"p{n}")) for n in range(len(projects))]
        return [packer.work_of(side) for side in sides]

    return for_run


def versions(work):
    return " ".join(f"{one.name}={one.version}" for one in work.packages)


def guest_files(work, workspace):
    return read_tar(workspace.store.path(work.dependencies.sha256))


def read(name, files):
    path = write("project.tar", tar(files))
    python = Interpreter("/usr/bin/python3", "3.12.1", "x86_64", 36)
    return RequirementsReader(TarFiles(path), python.environment()).read(name, "")


def test_each_side_gets_its_own_go_modules_and_offline_gets_them_again(supply, workspace):
    projects = [packages.module("proxy", f"v1.{n}.0", str(n)) for n in (1, 3)]
    old, new = supply(*projects)
    assert (versions(old), versions(new)) == ("example.com/dep=v1.1.0", "example.com/dep=v1.3.0")
    assert new.packages[0].checksum in projects[1]["go.sum"]
    assert guest_files(new, workspace)["go/example.com/dep@v1.3.0/cost"][1] == b"3"
    shutil.rmtree("proxy")
    workspace.mirrors.offline = True
    assert supply(projects[1])[0].dependencies == new.dependencies


def test_no_request_is_made_for_what_is_vendored_or_has_no_toolchain(supply, workspace):
    project = packages.module("elsewhere", "v1.0.0")
    crates = {
        "Cargo.toml": "[dependencies]\ndep = '1'",
        ".cargo/config.toml": "source.vendored.directory = 'vendor'",
    }
    workspace.mirrors.offline = True
    works = supply(project | {"vendor/modules.txt": ""}, crates, {"requirements.txt": "# none"})
    works += supply(project | {"requirements.txt": "dep"}, image={})
    assert [work.dependencies for work in works] == [None] * 4


def test_the_images_modules_are_not_fetched_and_stay_within_reach(supply, workspace):
    old, new = (packages.module("proxy", version) for version in ("v1.0.0", "v1.1.0"))
    proxy = modules.Proxy(workspace, None)
    in_image = [proxy.fetch(item) for item in gomod.checksums(old["go.sum"], "")]
    same, other = supply(old, new, go_modules=in_image)
    assert same.dependencies is None
    link = guest_files(other, workspace)["go/example.com/dep@v1.0.0"][0].linkname
    assert link == "/opt/twinbench/gomod/example.com/dep@v1.0.0"


def test_a_missing_module_is_named(supply):
    Path("proxy").mkdir()
    with pytest.raises(DependencyError, match=r"dependencies of 'p0'.*example\.com[/\\]dep"):
        supply(packages.module("elsewhere", "v1.0.0"))


@pytest.mark.needs("linux")
def test_without_goproxy_the_hosts_go_is_asked(supply, monkeypatch, workspace):
    project = packages.module("proxy", "v1.0.0")
    monkeypatch.setattr(workspace.mirrors, "location", lambda archive: None)
    monkeypatch.delenv("GOPROXY")
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    with pytest.raises(TwinbenchError, match="GOPROXY is not set"):
        supply(project)
    write("bin/go", f"#!/bin/sh\necho {Path('proxy').absolute()}").chmod(0o755)
    assert versions(supply(project)[0]) == "example.com/dep=v1.0.0"


def test_a_requirements_file_is_read_for_the_image_and_not_for_the_host():
    lines = [
        "a==1 \\\n  --hash=sha256:ab  # via b",
        "colorama ; sys_platform == 'win32'",
        "B_c[x]>=2 ; python_version == '3.12' and os_name == 'posix'",
        "--no-binary :all:",
        "-i https://${TOKEN}@example.com/simple",
        "-r more/base.txt",
        "-e .[fast]",
    ]
    files = {
        "requirements.txt": "\r\n".join(lines).encode("utf-16"),
        "more/base.txt": "-c limits.txt\n-r ../requirements.txt\nd",
        "more/limits.txt": "e<3",
        "pyproject.toml": "[project]\noptional-dependencies = {fast = ['f'], slow = ['g']}",
    }
    found = read("requirements.txt", files)
    assert list(map(str, found.wanted)) == ["a==1", "b-c>=2", "d", "f"]
    assert (found.wanted[0].hashes, str(*found.constraints)) == (("sha256:ab",), "e<3")
    assert not found.options
    assert "--index-url in requirements.txt is not used" in found.notes[0]


@pytest.mark.parametrize(
    "line",
    [
        "dep @ git+https://me:secret@example.com/dep.git",
        "https://example.com/dep-1.0.tar.gz?token=secret",
        "dep @ https://example.com/dep.zip#x-1-py3-none-any.whl",
        "dep @ file:///home/dep",
        "dep===x/../../project",
        "-e ../outside",
        "dep-1.0.tar.gz",
    ],
)
def test_what_pip_would_build_is_refused_without_showing_a_login(line):
    with pytest.raises(DependencyError) as caught:
        read("requirements.txt", {"requirements.txt": line, "dep-1.0.tar.gz": ""})
    assert "secret" not in caught.value.message


def test_a_uv_lock_gives_what_uv_would_install():
    lock = """package = [
        {name="app", source={editable="."}, dependencies=[
            {name="a", version="2", marker="python_full_version >= '3.12'", extra=["x"]},
            {name="a", version="1", marker="python_full_version < '3.12'"},
        ], dev-dependencies={dev=[{name="t"}], docs=[{name="unused"}]}},
        {name="a", version="1", source={}},
        {name="a", version="2", source={}, optional-dependencies={x=[{name="b"}]}},
        {name="b", version="3", source={}, wheels=[{hash="sha256:cd"}]},
        {name="t", version="4", source={}},
        {name="unused", version="5", source={}},
    ]"""
    found = {str(one): one.hashes for one in read("uv.lock", {"uv.lock": lock}).wanted}
    assert found == {"a==2": (), "b==3": ("sha256:cd",), "t==4": ()}


def test_a_pylock_gives_the_packages_whose_markers_hold():
    lock = """default-groups = ["main"]
    packages = [
        {name="a", version="1", marker="'main' in dependency_groups"},
        {name="b", version="1", marker="'docs' in extras"},
        {name="c", version="1", marker="sys_platform == 'win32'"},
    ]"""
    assert list(map(str, read("pylock.toml", {"pylock.toml": lock}).wanted)) == ["a==1"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("uv.lock", "package = 3", "has an invalid entry"),
        ("uv.lock", "package = [{}]", "lacks an entry 'name'"),
        ("uv.lock", "= =", "is not TOML"),
        ("pylock.toml", "", "is empty"),
        ("Cargo.lock", "package = [{source = 's'}]", "lacks an entry 'name'"),
        ("Cargo.lock", "package = [{source = 's', name = '', version = '1'}]", "not a dependency"),
    ],
)
def test_a_damaged_lock_is_named(supply, name, text, cause):
    with pytest.raises(DependencyError, match=f"of 'p0': {name}.* {cause}"):
        supply({name: text, "Cargo.toml": ""})


def test_an_empty_cargo_lock_counts_as_none_and_an_empty_go_mod_needs_nothing(supply, workspace):
    workspace.mirrors.offline = True
    assert supply({"go.mod": ""})[0].dependencies is None
    with pytest.raises(TwinbenchError, match="crates that it needs is not in the store"):
        supply({"Cargo.toml": "[dependencies]\ndep = '1'", "Cargo.lock": ""})


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_requirement_goes_on_after_a_backslash_with_any_line_end(end):
    [one] = read("requirements.txt", {"requirements.txt": f"a==1 \\{end} --hash=sha256:ab"}).wanted
    assert one.hashes == ("sha256:ab",)


def test_a_package_that_the_image_has_is_not_fetched(supply, workspace):
    image = TOOLCHAINS | {"usr/lib/python3/dist-packages/Dep-1.5.egg-info": ""}
    workspace.mirrors.offline = True
    assert supply({"requirements.txt": "dep>=1"}, image=image)[0].dependencies is None
    with pytest.raises(TwinbenchError, match="dep>=2 is not in the store"):
        supply({"requirements.txt": "dep>=2"}, image=image)


@pytest.mark.slow
def test_wheels_fit_the_image_and_bring_their_own_dependencies(supply, workspace):
    points = {"a-1.dist-info/entry_points.txt": "[console_scripts]\nRun = a:cli.main"}
    needs = "b; sys_platform == 'linux'", "absent; os_name == 'nt'", "absent; extra == 'x'"
    packages.wheel("wheels", "a", "1", *needs, files=points)
    for tag in ("cp312-cp312-manylinux_2_28", "cp312-cp312-manylinux_2_39", "cp311-cp311-linux"):
        packages.wheel("wheels", "b", "1", tag=f"{tag}_x86_64")
    project = {"pyproject.toml": "project = {name = 'p', dependencies = ['a']}", "src/p.py": ""}
    [work] = supply(project)
    files = guest_files(work, workspace)
    assert versions(work) == "a=1 b=1"
    assert b"cp312-manylinux_2_28" in files[f"{SITE}/b.py"][1]
    assert files[f"{SITE}/twinbench.pth"][1] == b"/var/twinbench/work/src\n"
    assert files["python/bin/Run"][1].startswith(b"#!/usr/bin/python3\n")
    workspace.mirrors.offline = True
    assert supply(project)[0].dependencies == work.dependencies


@pytest.mark.slow
def test_what_is_not_pinned_is_resolved_once_for_all_sides_that_allow_it(supply):
    packages.wheel("wheels", "a", "1")
    packages.wheel("wheels", "a", "2")
    supply({"requirements.txt": "a"})
    packages.wheel("wheels", "a", "3")
    works = supply(*({"requirements.txt": text} for text in ("a", "a>=1", "a<2")))
    assert list(map(versions, works)) == ["a=2", "a=2", "a=1"]


@pytest.mark.slow
def test_a_conflict_takes_an_older_version_of_what_is_not_pinned(supply):
    for n in "12":
        packages.wheel("wheels", "a", n, f"b=={n}")
        packages.wheel("wheels", "b", n)
    assert versions(supply({"requirements.txt": "a\nb==1"})[0]) == "a=1 b=1"


@pytest.mark.slow
def test_a_source_package_is_never_built_and_a_wrong_hash_is_refused(supply, monkeypatch):
    setup = f"open({str(Path('ran').absolute())!r}, 'w')"
    write("wheels/a-1.tar.gz", gz(tar({"a-1/setup.py": setup})))
    monkeypatch.setenv("PIP_NO_BINARY", ":all:")
    with pytest.raises(DependencyError, match=r"no wheel of a==1 for the image's Python 3\.12"):
        supply({"requirements.txt": "--no-binary :all:\na==1", "pip.py": setup})
    assert not Path("ran").exists()
    packages.wheel("wheels", "b", "1")
    with pytest.raises(DependencyError, match=r"(?i)hash"):
        supply({"requirements.txt": f"b==1 --hash=sha256:{'0' * 64}"})


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["pip", pytest.param("uv", marks=pytest.mark.needs("uv"))])
def test_the_users_login_applies_and_is_not_stored(supply, server, home, monkeypatch, tool):
    script = {"a-1.data/scripts/tool": "#!python\nprint()"}
    checksum = packages.wheel(server.root, "a", "1", files=script)
    page = b'<a href="/a-1-py3-none-any.whl">a-1-py3-none-any.whl</a>'
    server.broken["a"] = lambda handler, _: handler.reply(
        200 if handler.headers["Authorization"] else 401, page, {"Content-Type": "text/html"}
    )
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv(f"{tool.upper()}_NO_CACHE{'_DIR' * (tool == 'pip')}", "1")
    monkeypatch.setenv(f"{tool.upper()}_INDEX_URL", server.url.replace("//", "//me:hunter2@"))
    monkeypatch.setattr("twinbench.work.dependencies.wheels._uv_has_settings", lambda: tool == "uv")
    [work] = supply({"requirements.txt": f"a==1 --hash={checksum}"})
    files = read_tar(home / "store" / work.dependencies.sha256)
    assert files["python/bin/tool"][1] == b"#!/usr/bin/python3\nprint()"
    assert any(tool in headers["User-Agent"] for _, headers in server.requests)
    with pytest.raises(DependencyError, match="absent") as caught:
        supply({"requirements.txt": "absent"})
    stored = b"".join(path.read_bytes() for path in home.glob("[srw][teo]*/*") if path.is_file())
    assert "hunter2" not in caught.value.message + stored.decode("latin-1") + repr(work)


@pytest.mark.slow
@pytest.mark.needs("cargo")
def test_crates_come_through_cargo_without_the_projects_own_settings(supply, workspace):
    def project(wanted):
        manifest = f"[package]\nname = 'app'\nversion = '1.0.0'\n[dependencies]\ndep = '{wanted}'"
        config = f"build.rustc-wrapper = '{spy}'\nbuild.rustc = '{spy}'"
        toolchain = "toolchain.channel = 'absent'"
        settings = {".cargo/config.toml": config, "rust-toolchain.toml": toolchain}
        return {"Cargo.toml": manifest, "src/main.rs": "", "build.rs": "", **settings}

    spy = write("spy", f"#!/bin/sh\ntouch {Path('ran').absolute()}").absolute()
    spy.chmod(0o755)
    checksum = packages.crate("crates", "1.0.0")
    supply(project("1"))
    packages.crate("crates", "1.1.0")
    works = supply(project("1"), project("1.0"), project("1.1"))
    assert list(map(versions, works)) == ["dep=1.0.0", "dep=1.0.0", "dep=1.1.0"]
    assert works[0].packages[0].checksum == f"sha256:{checksum}"
    files = guest_files(works[2], workspace)
    assert b"1.1.0" in files["cargo/crates/dep-1.1.0/src/lib.rs"][1]
    sources = tomllib.loads(files["cargo/config.toml"][1].decode())["source"]
    assert sources["crates-io"] == {"replace-with": "twinbench"}
    assert not Path("ran").exists()
    for target, is_whole in (("windows", False), ("not(windows)", True)):
        other = project("1")
        table = f"[target.'cfg({target})'.dependencies]"
        other["Cargo.toml"] = other["Cargo.toml"].replace("[dependencies]", table)
        code = guest_files(supply(other)[0], workspace)["cargo/crates/dep-1.1.0/src/lib.rs"][1]
        assert (b"VERSION" in code) == is_whole
    with pytest.raises(DependencyError, match='dep = "\\^2"'):
        supply(project("2"))
