"""`build-env` and `lock`."""

import twinbench
from twinbench.tasks.wrapper import Invocation, command


@command
def build_env(
    invocation: Invocation,
    env: str | None = None,
    output: str | None = None,
    offline: bool = False,
    bundle: str | None = None,
    mirror: list[str] | None = None,
    backend: str | None = None,
    yes: bool = False,
) -> None:
    """Build an environment's image, and print its hash.

    Locks first if there is no lock. On Windows, also imports the image as a WSL distro.

    Example: twinbench build-env --env debian
    """
    invocation.console.result(f"sha256:{twinbench.build(**invocation.keywords).sha256}")


@command
def lock(
    invocation: Invocation,
    env: str | None = None,
    update: bool = False,
    offline: bool = False,
    mirror: list[str] | None = None,
) -> None:
    """Write an environment's lock: every input by hash.

    With --dry, reads only the base and the indexes, and lists the packages to add or replace.

    Example: twinbench lock --env debian --dry
    """
    from twinbench.building import environment
    from twinbench.building import lock as locking

    found = environment.find(env)
    if invocation.dry:
        versions = locking.preview(found, invocation.workspace, update=update)
        for name, version in sorted(versions.items()):
            invocation.console.result(f"{name} {version}")
        return
    locked = locking.write(found, invocation.workspace, update=update)
    invocation.console.note(f"{found.lock_path} pins {len(locked.inputs())} inputs.")
    invocation.console.result(f"sha256:{locked.image.sha256}")
