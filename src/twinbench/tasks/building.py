"""`build-env` and `lock`."""

import twinbench
from twinbench.tasks.wrapper import Session, command


@command
def build_env(
    session: Session,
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
    session.console.result(f"sha256:{twinbench.build(**session.keywords).sha256}")


@command
def lock(
    session: Session,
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
    if session.dry:
        versions = locking.preview(found, session.workspace, update=update)
        for name, version in sorted(versions.items()):
            session.console.result(f"{name} {version}")
        return
    locked = locking.write(found, session.workspace, update=update)
    session.console.note(f"{found.lock_path} pins {len(locked.inputs())} inputs.")
    session.console.result(f"sha256:{locked.image.sha256}")
