"""What the tests on the model of wsl.exe share."""

import subprocess

from tests.kit import write

ENV = ("--env", "env.yaml")
BUILD = ("build-env", *ENV, "--backend", "wsl")
BENCH = ("bench", *ENV, "--suite", "s.yaml", "--backend", "wsl")
ONCE = (*BENCH, "--rounds", 1)
OLD, NEW = "2.6.3.0", "3.0.2.0"
MINE = "[wsl2]\r\n# 我的\r\nmemory=6GB\r\n".encode("utf-16")
ORDER = "/sys/module/page_reporting/parameters/page_reporting_order"


def suite(command):
    """With no warm-up there is no trial run, so the first boot is the first round."""
    keys = "unit: ops/s", "samples: 1", "warmup: 0", "run: |", f"  {command}"
    write("s.yaml", "benchmarks:\n  a:\n" + "".join(f"    {line}\n" for line in keys))


def profile(wsl):
    return {path.name: path.read_bytes() for path in wsl.wslconfig.parent.iterdir()}


def imports(wsl):
    return [call for call in wsl.calls if "--import" in call]


def before_the_runner(wsl, action):
    wsl.before_call = lambda line: action() if line.endswith("/bin/sh -s") else None


_WXS = """<Wix xmlns="http://schemas.microsoft.com/wix/2006/wi">
<Product Name="Tests" Id="*" UpgradeCode="11111111-1111-1111-1111-111111111111" Language="1033"
  Version="1.0.0" Manufacturer="Tests"><Package InstallerVersion="200" Compressed="yes"/>
<Media Id="1" Cabinet="a.cab" EmbedCab="yes"/>
<Directory Id="TARGETDIR" Name="SourceDir">
<Directory Id="W" Name="WSL"><Directory Id="T" Name="tools">
<Component Id="C" Guid="11111111-1111-1111-1111-111111111112">
<File Id="K" Name="kernel" Source="kernel"/><File Id="M" Name="modules.vhd" Source="modules.vhd"/>
</Component></Directory></Directory></Directory>
<Feature Id="F" Level="1"><ComponentRef Id="C"/></Feature></Product></Wix>"""


def publish_installer(wsl, mirror):
    """A real MSI of the model's present kernel, in the layout of WSL's releases."""
    target = write(mirror / wsl.version[:-2] / f"wsl.{wsl.version}.x64.msi", "")
    [disk] = wsl.install_dir.glob("tools/*.vhd")
    source = write(mirror / "a.wxs", _WXS.replace("modules.vhd", disk.name))
    subprocess.run(["wixl", "-o", target, source], cwd=wsl.install_dir / "tools", check=True)
    return target
