"""Saving a way back to a WSL version."""

from twinbench.backends.wsl import client, installer, kept
from twinbench.core.errors import TwinbenchError
from twinbench.model.bisect_plan import Release
from twinbench.store.workspace import Workspace


def keep(version: str | None, workspace: Workspace) -> str:
    """Returns the steps to go back."""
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
        package = installer.fetch(saved, workspace)
    except TwinbenchError as error:
        if saved.has("kernel"):
            error.message += f"\nThe kernel is kept in {saved.folder}, but not the installer."
        raise
    if not installed and not has_tools:
        installer.keep_tools(saved, package, workspace)
    return installer.steps_back(saved, package)


def keep_for_search(release: Release, workspace: Workspace) -> kept.Kept:
    """Downloads nothing if the release's kernel is kept already."""
    saved = kept.Kept(workspace.home, kept.full_version(release.version))
    if not saved.has_sound_tools():
        if not saved.sha256:
            saved.mark(only_visited=True)
        installer.keep_tools(saved, installer.fetch(saved, workspace, release.sha256), workspace)
    return saved
