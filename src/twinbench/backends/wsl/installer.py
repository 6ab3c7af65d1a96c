"""Downloads the installer of a WSL version, and saves it with the kernel that it holds.

An installer is only checked and unpacked. twinbench never installs or downgrades WSL itself.
"""

import os
import subprocess
import sys
from pathlib import Path

from twinbench.backends import kernels
from twinbench.backends.wsl import client, kept
from twinbench.backends.wsl.kept import Kept
from twinbench.core import files, process
from twinbench.core.errors import TwinbenchError, UnusableReleaseError
from twinbench.model.manifest import host_arch
from twinbench.model.search_plans import BackendRelease
from twinbench.store.mirrors import other_sources_hint
from twinbench.store.workspace import Workspace

# The SHA-256 of each installer that we know. Those up to 2.7.11 come from microsoft/winget-pkgs.
# Those of 3.x are the hashes that other projects have pinned.
KNOWN_HASHES = {
    "wsl.2.6.3.0.x64.msi": "562c79aba6ce9b6e9170f069d31e3717f10d76dd8bfbee39b07eae0ca4a02ca0",
    "wsl.2.6.3.0.arm64.msi": "0f0d05de80e6fff17c160bb5f1aee19776ff1350f518067b0b06c0bb105e27cd",
    "wsl.2.7.11.0.x64.msi": "a611ddacee689d2fb1fb5319e58af7f3998864d86cdce632eadd8e61614a0f9d",
    "wsl.3.0.1.0.x64.msi": "28b1a0d013640a2ac95898ea705fa186e5b4ff767a1c1b49257161bc106599c6",
    "wsl.3.0.3.0.x64.msi": "ae977286974255bd26bf925f00f40f5692c6b2084155cbc0563c09aea091f211",
}
_MSI_MAGIC = bytes.fromhex("d0cf11e0a1b11ae1")


def keep(version: str | None, workspace: Workspace) -> str:
    """Saves a version's kernel and installer, and returns the steps to go back to that version.

    With no `version`, it saves the installed one.
    """
    workspace.home.claim()
    installed = None if version else client.Client().version()
    saved = kept.Kept(
        workspace.home, installed.wsl if installed else kept.full_version(version or "")
    )
    has_tools = saved.has_sound_tools()
    saved.mark(only_visited=False)
    if installed and not has_tools:
        saved.add_tools(client.install_folder() / "tools", installed.kernel_release)
    try:
        package = _fetch(saved, workspace)
    except TwinbenchError as error:
        if saved.has("kernel"):
            error.message += f"\nThe kernel is kept in {saved.folder}, but not the installer."
        raise
    if not installed and not has_tools:
        _keep_tools(saved, package, workspace)
    return _downgrade_steps(saved, package)


def keep_for_search(release: BackendRelease, workspace: Workspace) -> kept.Kept:
    """Saves a release's kernel for `bisect` or `bench --wsl`.

    It downloads nothing if it is saved already.
    """
    saved = kept.Kept(workspace.home, kept.full_version(release.version))
    if not saved.has_sound_tools():
        if not saved.sha256:
            saved.mark(only_visited=True)
        _keep_tools(saved, _fetch(saved, workspace, release.sha256), workspace)
    return saved


def file_name(version: str) -> str:
    """Returns the name of a version's installer for this host's architecture."""
    return f"wsl.{version}.{'x64' if host_arch() == 'x86_64' else 'arm64'}.msi"


def _fetch(saved: Kept, workspace: Workspace, listed_hash: str | None = None) -> Path:
    """Returns the saved installer, and downloads and checks it first if necessary.

    `listed_hash` is the hash from the publisher's list of releases. It is used if `KNOWN_HASHES`
    has none.
    """
    name = file_name(saved.version)
    if not saved.is_sound(name):
        with workspace.reporter.progress(f"Downloading {name}", None) as advance:
            path = f"{saved.version.rpartition('.')[0]}/{name}"
            partial = workspace.mirrors.get("wsl", path, advance=advance)
        with partial.open("rb") as file:
            is_installer = file.read(8) == _MSI_MAGIC
        found = files.sha256_of(partial)
        expected = KNOWN_HASHES.get(name) or listed_hash or found
        if not is_installer or found != expected:
            problem = f"has sha256:{found}, not {expected}" if is_installer else "is no MSI"
            raise TwinbenchError(
                f"{name} from the mirror {problem}; it was not kept", other_sources_hint("wsl")
            )
        saved.add(name, partial)
    return saved.folder / name


def _keep_tools(saved: Kept, installer: Path, workspace: Workspace) -> None:
    """Saves an installer's kernel and modules disk. Its other files are large, and are removed."""
    folder = workspace.home.scratch("msi")
    folder.mkdir()
    _extract(installer, folder, workspace)
    kernel = next(folder.glob("**/tools/kernel"), None)
    if kernel:
        saved.add_tools(kernel.parent, kernels.release_of(kernel))
    files.remove_tree(folder)
    if not kernel:
        message = f"{installer.name} holds no tools/kernel"
        raise UnusableReleaseError(message, "Choose a later WSL version.")


def _extract(installer: Path, folder: Path, workspace: Workspace) -> None:
    hint = "Try from an administrator's terminal."
    with workspace.reporter.progress(f"Extracting {installer.name}", None, ""):
        if sys.platform == "win32":
            # msiexec wants the quotes after the `=`, which an argument list cannot express.
            msiexec = Path(os.environ["SYSTEMROOT"], "System32", "msiexec.exe")
            source, target = files.real_path(installer), files.real_path(folder)
            line = f'"{msiexec}" /a "{source}" /qn TARGETDIR="{target}"'
            if status := subprocess.call(line, stdin=subprocess.DEVNULL):
                raise TwinbenchError(
                    f"msiexec could not extract {installer} (status {status})", hint
                )
        else:
            command = [process.require("msiextract", "msitools"), "-C", str(folder), str(installer)]
            process.run(command, hint=other_sources_hint("wsl"))


def _downgrade_steps(saved: Kept, installer: Path) -> str:
    checked = (
        "It matches the known hash for this version."
        if installer.name in KNOWN_HASHES
        else "No hash is known for this version: check its signature under Properties in Explorer."
    )
    package = files.real_path(installer)
    return f"""\
WSL {saved.version} is kept in {files.real_path(saved.folder)}
The installer has sha256:{saved.sha256[installer.name]}
{checked}

To compare kernels without going back, give a side `kernel: kept:{saved.version}`.

To go back to it (twinbench installs nothing itself):
  1. Back up each distro that matters: wsl --export NAME NAME.tar
  2. Run `keep` on the newer version too, so that both installers are on disk.
  3. Quit Docker Desktop and your editors, then: wsl --shutdown
  4. As an administrator: msiexec /i "{package}" /qn /norestart /l*v wsl-install.log
  5. If that fails: wsl --uninstall (with nothing after it; distros stay), then step 4 again.
  6. Check `wsl --version`, and start a distro. After exit status 3010, restart Windows; if
     WSL then cannot find a file, repair it in PowerShell. Some repairs need this very name:
       copy "{package}" $env:TEMP\\wsl.msi
       msiexec /fvamus $env:TEMP\\wsl.msi

A downgrade from WSL 3.x is untested, and has failed for others."""
