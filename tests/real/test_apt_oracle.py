"""The real apt judges our choices on the real bookworm index, which apt-get itself fetches."""

import os
import random
import re
import shutil
import subprocess

import pytest

from tests.kit import write
from twinbench.core.errors import TwinbenchError
from twinbench.core.parallel import cores, for_each
from twinbench.sources.debian import apt_config, system
from twinbench.sources.debian.resolver import Resolver

pytestmark = [pytest.mark.needs("apt-get"), pytest.mark.slow]

# Chosen for their alternatives, virtual packages, conflicts and sheer size.
CHOSEN = """\
base-files dash coreutils busybox linux-perf gcc libc6-dev golang-go
build-essential
postgresql
mariadb-server
nginx
apache2 libapache2-mod-php
python3-numpy python3-scipy
python3-numpy libopenblas0
default-jdk maven
nodejs npm
rustc cargo
clang lld
texlive-latex-base
ffmpeg
gnome-core
kde-plasma-desktop
libreoffice-writer
mailutils postfix
bsd-mailx
systemd-sysv
sysvinit-core
docker.io
linux-image-cloud-amd64
r-base
libcurl4-gnutls-dev libgit2-dev
libcurl4-openssl-dev libcurl4-gnutls-dev
emacs-nox
init-system-helpers usr-is-merged
libz-dev
qemu-system-x86
"""


class Apt:
    """An apt of its own, for a system with nothing installed."""

    def __init__(self, folder):
        self.folder = folder
        mirrors = apt_config.read_host_config("debian", "x86_64").mirrors
        self.suites = {"bookworm": "debian", "bookworm-updates": "debian"}
        self.suites["bookworm-security"] = "debian-security"
        lines = (f"deb {mirrors[of][0]} {suite} main\n" for suite, of in self.suites.items())
        write(folder / "sources.list", "".join(lines))
        write(folder / "status", "")
        for name in ("lists/partial", "archives/partial"):
            (folder / name).mkdir(parents=True)
        self._options = {
            "Dir::State": folder,
            "Dir::State::status": folder / "status",
            "Dir::Cache": folder,
            "Dir::Cache::pkgcache": "pkgcache.bin",
            "Dir::Etc::sourcelist": folder / "sources.list",
            "Dir::Etc::sourceparts": "/dev/null",
            "Dir::Etc::preferencesparts": "/dev/null",
            "APT::Architecture": "amd64",
            "APT::Architectures": "amd64",
            "APT::Install-Recommends": "false",
            "APT::Sandbox::User": "root",
            "Acquire::GzipIndexes": "false",
            "Debug::NoLocking": "true",
        }
        self._config = write(folder / "apt.conf", f'Dir::Etc::parts "{folder}/parts";\n')
        shutil.copytree("/etc/apt/apt.conf.d", folder / "parts")
        write(
            folder / "parts/zz", "#clear APT::Update;\n#clear Acquire::IndexTargets::deb::DEP-11;\n"
        )

    def run(self, *arguments):
        options = [f"-o{key}={value}" for key, value in self._options.items()]
        env = os.environ | {"LC_ALL": "C", "APT_CONFIG": str(self._config)}
        command = ["apt-get", *options, *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    def fill(self, mirror):
        """Lays out as a mirror what `apt-get update` fetches."""
        done = self.run("update")
        assert done.returncode == 0, done.stderr
        for suite, archive in self.suites.items():
            for name in ("InRelease", "main/binary-amd64/Packages"):
                [path] = self.folder.glob(f"lists/*_dists_{suite}_{name.replace('/', '_')}")
                write(mirror / archive / "dists" / suite / name, path.read_bytes())

    def would_install(self, requests):
        done = self.run("install", "--print-uris", "-V", "-y", *requests)
        if done.returncode:
            return None
        listing = done.stdout.partition("NEW packages will be installed:")[2]
        return {f"{name}={version}" for name, version in re.findall(r"(\S+) \((\S+)\)\n", listing)}


def test_apt_finds_each_of_100_sets_complete(tmp_path, workspace, monkeypatch, capsys):
    apt = Apt(tmp_path / "apt")
    apt.fill(tmp_path / "mirror")
    workspace.mirrors.prefer("debian", str(tmp_path / "mirror/debian"))
    # Only the shipped keys vouch for the index. A package cache may hold an old one.
    monkeypatch.setattr(apt_config, "read_host_config", lambda distro, arch: apt_config.AptConfig())
    monkeypatch.setenv("TWINBENCH_ACCEPT_EXPIRED", "1")
    resolver = Resolver(system.empty_system("debian", "bookworm"), "x86_64", workspace)

    rng, names = random.Random(15), sorted(resolver.index.names())
    requests = [line.split() for line in CHOSEN.splitlines()]
    requests += [rng.sample(names, rng.randint(1, 4)) for _ in range(100 - len(requests))]
    equal, impossible, different = 0, 0, []
    answers = for_each(apt.would_install, requests, cores())
    for request, theirs in zip(requests, answers, strict=True):
        try:
            ours = {f"{item.name}={item.version}" for item in resolver.choose(request).packages}
        except TwinbenchError:
            assert theirs is None, request
            impossible += 1
            continue
        if ours == theirs:
            equal += 1  # apt's own set is complete
        else:
            assert apt.would_install(sorted(ours)) == ours, request
            different.append(
                (request, sorted(ours - (theirs or set())), sorted((theirs or set()) - ours))
            )
    with capsys.disabled():
        print(f"\n{equal} sets equal apt's, both refuse {impossible}, and these differ:")
        print(*different, sep="\n")
    assert equal >= 90
