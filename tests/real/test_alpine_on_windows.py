"""`invoke build-env` and `invoke bench --rounds 3`, with as much of the real thing as can be had.

Real: Windows Python (under Wine), Alpine's minirootfs with its busybox, musl and apk, Go, and
Debian's gcc and perf. Not real: wsl.exe, which is the model, and the mirrors.
"""

import hashlib
import json
import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
import yaml

from tests import wine
from tests.backends import test_everyday
from tests.backends.test_windows import environment
from tests.kit import ROOT, cli, go, minirootfs, runs, write
from tests.model.test_suite import NAMES
from tests.wsl_model import Machine
from twinbench.results.run import load_profile

pytestmark = [
    pytest.mark.slow,
    pytest.mark.needs("wine", "namespaces", "two-cpus", "shared", "x86_64-w64-mingw32-gcc"),
    pytest.mark.needs("go", "make", "perf", "x86_64-linux-gnu-gcc", "x86_64-linux-musl-gcc"),
]

USERS_WSLCONFIG = "[wsl2]\r\n# 我的设置\r\nmemory=6GB\r\nprocessors=1\r\n".encode()
ADDED_PACKAGES = {"binutils", "gcc", "glibc-libraries", "make", "musl-dev", "perf"}
# How `apk audit` reports the modes of folders that a boot mounts other file systems on.
MOUNTED_OVER = ("m dev/", "m proc/", "m run/", "m sys/")


def test_the_two_commands_measure_every_row_in_a_real_alpine(server, tmp_path):
    make_working_folder(server.root)
    with Machine(tmp_path / "windows", wine=True) as wsl:
        write(wsl.wslconfig, USERS_WSLCONFIG)
        env = environment(**wsl.environment())

        def invoke(*arguments):
            done = cli.run(*arguments, command=wine.command("-m", "invoke"), env=env)
            assert list(wsl.wslconfig.parent.iterdir()) == [wsl.wslconfig]
            assert wsl.wslconfig.read_bytes() == USERS_WSLCONFIG
            return done

        mirrors = ["--mirror", f"alpine={server.url}/alpine", "--mirror", f"go={server.url}/go"]
        image = invoke("build-env", *mirrors).last
        assert re.fullmatch("sha256:[0-9a-f]{64}", image)
        [distro] = wsl.distros.values()

        report = invoke("bench", "--rounds", "3", "--quick", "--yes")
        setup = invoke("compare", "--format", "json").json()["setup"]
        assert (setup["image"], setup["libc"]) == (image, "musl 1.2.5")
        [run] = Path("results").glob("*/run.json")
        check_rows(run.parent, report.out)
        assert (run.parent / "profile-1.json.gz").is_file()
        invoke("bench", "--resume", f"results/{run.parent.name}", "--profile", "--yes")
        check_profile(runs.saved()[0])
        # A profile's boot leaves only the programs that it needed.
        invoke("bench", "--rounds=1", "--quick", "--no-profile", "--results=again", "--yes")
        check_boots(run.parent, distro.tree)

        wsl.drive, wsl.has_localhost = tmp_path, True
        # This manifest has hashes of its own, so its guest reaches the host only with consent.
        invoke("bench", "--suite=everyday", "--rounds=1", "--quick", "--results=everyday", "--yes")
        assert test_everyday.measured(runs.saved("everyday")[0]) == test_everyday.ROWS

        def in_guest(*command):
            arguments = ["--distribution", distro.name, "--exec", *command]
            return cli.run(*arguments, command=[*wine.WINE, wsl.exe], env=env).out

        check_database(in_guest, distro.tree, server.root / "alpine")
        invoke("clean")
        assert not wsl.distros


def make_working_folder(served):
    """The shipped tasks.py, and the shipped manifest with other versions and their hashes."""
    base_sha256 = minirootfs.publish(served / "alpine")
    go.real_toolchain(served / "go")
    [go_sha256] = (path.read_text() for path in served.glob("go/*.sha256"))

    manifest = yaml.safe_load((ROOT / "envs/alpine.yaml").read_bytes())
    manifest["base"] |= {"alpine": minirootfs.VERSION, "sha256": {"x86_64": base_sha256}}
    manifest["go"] |= {"version": go.REAL_VERSION, "sha256": {"x86_64": go_sha256}}
    write("envs/alpine.yaml", yaml.safe_dump(manifest))
    shutil.copy(ROOT / "tasks.py", ".")


def check_rows(run, table):
    rounds = defaultdict(set)
    for line in (run / "samples.jsonl").read_bytes().splitlines():
        sample = json.loads(line)
        assert sample["value"] is not None and sample["value"] > 0, sample
        rounds[sample["benchmark"]].add(sample["round"])
    assert rounds == {name: {1, 2, 3} for name in NAMES}
    for name in NAMES:
        assert re.search(rf"(?m)^ *{name} +\d[\d.,]* ?[^\d.,\s]", table), table


def check_profile(run):
    profile = load_profile(run, run.plan.sides[0].name)
    assert (set(profile.stacks), profile.missing) == ({b.name for b in run.suite.benchmarks}, {})
    assert any(";runtime.main;" in stack for stack in profile.stacks["go/build"])


def check_boots(run, tree):
    """Each round had a boot of its own, with the manifest's settings and the real programs."""
    boots = [json.loads(path.read_bytes())["fingerprint"] for path in run.glob("boots/*.json")]
    assert len({boot["boot.id"] for boot in boots}) == len(boots) == 3
    expected = {
        "cpu.count": "2",  # The user's own .wslconfig says 1.
        "libc": "musl 1.2.5",
        "go.version": f"go{go.REAL_VERSION} linux/amd64",
        "tool.libc": sha256(minirootfs.official_file(minirootfs.MUSL)),
        "tool.perf": sha256(Path("/usr/bin/perf").read_bytes()),
    }
    # The latest run's programs are still in the guest. Their hashes show that every round ran them.
    for name in ("tb-getppid", "tb-memcpy", "tb-pipe", "tb-timer"):
        program = tree / "var/twinbench/bin" / name
        expected[f"tool.{name}"] = sha256(program.read_bytes())
        headers = subprocess.check_output(["readelf", "-Wld", program], text=True)
        assert re.findall(r"interpreter: (.+)\]", headers) == [minirootfs.MUSL]
        assert re.findall(r"\(NEEDED\).*\[(.+)\]", headers) == ["libc.musl-x86_64.so.1"]
    for boot in boots:
        assert boot["host.os"].startswith("Windows")
        assert {field: boot[field] for field in expected} == expected


def check_database(in_guest, tree, mirror):
    """The image's own apk reads the database that twinbench wrote, and would write the same."""

    def apk(*arguments):
        return in_guest("/sbin/apk", "--no-network", *arguments)

    def database():
        return {
            name: (tree / name).read_text() for name in ("lib/apk/db/installed", "etc/apk/world")
        }

    ours = database()
    installed_in_base = minirootfs.official_file("/lib/apk/db/installed")
    base_packages = set(re.findall(r"(?m)^P:(.+)", installed_in_base.decode()))
    assert set(apk("info").split()) == base_packages | ADDED_PACKAGES
    assert "owned by binutils-" in apk("info", "--who-owns", "/usr/bin/strings")
    # apk would list a package here if it had to install, remove or repair it.
    assert re.fullmatch(r"OK: .* packages\n", apk("fix", "--simulate"))

    findings = apk("audit", "--system", "--check-permissions").splitlines()
    assert [line for line in findings if not line.startswith(MOUNTED_OVER)] == []
    write(tree / "usr/bin/as", "damaged")
    assert apk("audit", "--system") == "U usr/bin/as\n"

    requested = ["perf", "gcc", "musl-dev", "make"]
    removal = apk("del", *requested)
    assert re.search(r"Executing gcc-\S+\.pre-deinstall", removal)
    assert re.search(r"Executing busybox-\S+\.trigger", removal)
    assert set(apk("info").split()) == base_packages
    assert not (tree / "usr/bin/perf").exists()

    shutil.copytree(mirror / minirootfs.BRANCH, tree / "mnt/mirror")
    repositories = ["--repository=/mnt/mirror/main", "--repository=/mnt/mirror/community"]
    apk("add", *repositories, *requested)
    assert "Reinstalling musl (1.2.5-r1)" in apk("fix", "--reinstall", *repositories, "musl")
    assert database() == ours


def sha256(content):
    return hashlib.sha256(content).hexdigest()
