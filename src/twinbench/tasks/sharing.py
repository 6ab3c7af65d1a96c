"""`bundle`, `verify`, `diff` and `sbom`."""

from pathlib import Path

from twinbench.core.errors import TwinbenchError
from twinbench.tasks.wrapper import DIFFERENT, Invocation, command


@command
def bundle(
    invocation: Invocation,
    env: str | None = None,
    run: list[str] | None = None,
    output: str | None = None,
    results: str = "results",
    offline: bool = False,
    mirror: list[str] | None = None,
    results_only: bool = False,
    with_work: bool = False,
    with_secrets: bool = False,
) -> None:
    """Write one file from which others can build the same image and repeat a run.

    Example: twinbench bundle --env debian --output debian.bundle
    """
    from twinbench.api.session import check_output
    from twinbench.building import build, bundles, disclosure, environment
    from twinbench.model import flags
    from twinbench.results import run as runs_on_disk

    target = Path(flags.required("output", output))
    if results_only:
        flags.exclusive(env=env, results_only=True)
        flags.exclusive(with_work=with_work, results_only=True)
        flags.required("run", run)
    runs = runs_on_disk.load_named(run or (), Path(results))
    found = environment.find(env) if env or not runs else None
    check_output(target, found.inputs() if found else (), invocation.workspace)
    if invocation.dry and runs:
        disclosure.show(bundles.shared_runs(runs).items(), runs, invocation.console)
    if invocation.would(f"write {target}"):
        return
    if results_only:
        invocation.console.result(
            f"{bundles.publish_results(runs, target, invocation.workspace)}  {target}"
        )
        return
    shared = bundles.shared_runs(runs) if runs else None
    if found:
        locked = build.build(found, invocation.workspace)
        found.store_inputs(locked, invocation.workspace)
        if shared and shared.lock.image != locked.image:
            raise TwinbenchError(
                "the run was measured in another image than that of --env", "Leave out --env."
            )
        shared = shared or bundles.shared_environment(locked, found.suite(), invocation.workspace)
    assert shared
    sha256 = bundles.publish(
        shared, target, invocation.workspace, with_work=with_work, with_secrets=with_secrets
    )
    invocation.console.result(f"{sha256}  {target}")


@command
def verify(
    invocation: Invocation,
    env: str | None = None,
    offline: bool = False,
    mirror: list[str] | None = None,
) -> int:
    """Rebuild the image, and check that it is the same.

    Exits with status 3 if it differs from the lock or from the stored image.

    Example: twinbench verify --env debian
    """
    from twinbench.building import audit, environment

    found = environment.find(env)
    locked = found.required_lock()
    if invocation.would(f"rebuild sha256:{locked.image.sha256}"):
        return 0
    found.store_inputs(locked, invocation.workspace)
    differences = audit.verify(locked, invocation.workspace)
    invocation.console.result("\n".join(differences) or f"Verified: sha256:{locked.image.sha256}")
    return DIFFERENT if differences else 0


@command
def diff(invocation: Invocation, old: str | None = None, new: str | None = None) -> int:
    """Show what changed between two locks.

    Exits with status 3 if anything did.

    Example: twinbench diff --old theirs.lock.json --new envs/debian.lock.json
    """
    from twinbench.building import audit
    from twinbench.model import flags, lock

    paths = Path(flags.required("old", old)), Path(flags.required("new", new))
    changes = audit.diff(*map(lock.load, paths))
    invocation.console.result("\n".join(changes) or "No differences.")
    return DIFFERENT if changes else 0


@command
def sbom(
    invocation: Invocation,
    env: str | None = None,
    output: str | None = None,
    offline: bool = False,
    mirror: list[str] | None = None,
) -> None:
    """Write the image's bill of materials as SPDX 2.3 JSON.

    Example: twinbench sbom --env debian --output debian.spdx.json
    """
    import json

    from twinbench.api.session import check_output, write
    from twinbench.building import build, environment
    from twinbench.building.sbom import spdx
    from twinbench.image.cache import ImageCache, image_entries

    found = environment.find(env)
    check_output(output, found.inputs(), invocation.workspace)
    if invocation.would(f"describe {found.manifest.name}"):
        return
    invocation.workspace.home.claim()
    locked = build.build(found, invocation.workspace)
    path = ImageCache(invocation.workspace.home, invocation.console).checked(locked.image)
    with image_entries(path) as image:
        text = json.dumps(spdx(locked, image), indent=2) + "\n"
    if output:
        write(text, output, invocation.workspace)
    else:
        invocation.console.document(text)
