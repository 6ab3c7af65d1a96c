"""`build-env` and `lock`."""

import twinbench
from twinbench.core.english import counted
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

    The first time, this also writes the lock. On Windows, it imports the image as a WSL distro.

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
    """Write an environment's lock, which pins every input by its hash.

    With --dry, this only lists the packages that would be added to the base or replaced in it.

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
    invocation.console.note(f"{found.lock_path} pins {counted(len(locked.inputs()), 'input')}.")
    invocation.console.result(f"sha256:{locked.image.sha256}")
