"""`wslconfig`, `keep`, `doctor`, `shell`, `clean` and `test`."""

import sys
from pathlib import Path

from twinbench import backends
from twinbench.core import assets, command_line, limits
from twinbench.core.english import counted
from twinbench.core.errors import TwinbenchError
from twinbench.tasks.wrapper import FAILED, Invocation, command


@command
def wslconfig(
    invocation: Invocation,
    env: str | None = None,
    sides: str | None = None,
    side: str | None = None,
) -> None:
    """Print the .wslconfig that a run would use. Changes nothing.

    Example: twinbench wslconfig --sides cpus --side one-cpu
    """
    from twinbench.building import environment
    from twinbench.model.sides import pick

    manifest = environment.find(env).in_force()
    request = pick(sides, side, backends.REGISTRY)
    invocation.console.document(backends.preview(manifest, request, invocation.workspace))


@command
def keep(
    invocation: Invocation, version: str | None = None, mirror: list[str] | None = None
) -> None:
    """Save a WSL version's kernel and installer, so that you can undo an upgrade.

    Example: twinbench keep --version 2.6.3
    """
    if not invocation.would(f"keep {f'WSL {version}' if version else 'the installed WSL'}"):
        invocation.console.result(backends.keep(version, invocation.workspace))


@command
def doctor(
    invocation: Invocation,
    env: str | None = None,
    offline: bool = False,
    mirror: list[str] | None = None,
    boot: bool = False,
    hosts: str | None = None,
    backend: str | None = None,
    yes: bool = False,
) -> int:
    """Check that this machine can build and measure.

    With --boot, also build the image, boot it once, and check that its settings took effect. That
    report leaves out personal data, so you can post it in a public bug tracker.

    Example: twinbench doctor --boot
    """
    from twinbench.building import environment
    from twinbench.maintenance import doctor
    from twinbench.model import flags
    from twinbench.report.layout import Page

    backend = flags.choice("backend", backend, backends.REGISTRY)
    flags.exclusive(boot=boot, hosts=hosts is not None)
    if hosts is not None:
        from twinbench.maintenance.doctor import examine_hosts

        if invocation.would("check each host"):
            return 0
        findings = examine_hosts(hosts, environment.find(env), backend)
    elif not boot:
        findings = doctor.examine(invocation.workspace, environment.find(env).manifest, backend)
    elif invocation.would("build the image and boot it once"):
        return 0
    else:
        from twinbench.maintenance import trial_boot

        findings = trial_boot.examine(invocation.workspace, env, backend, yes=yes)
    page = Page(invocation.console.encoding)
    for finding in findings:
        status = "PROBLEM" if finding.blocks else "note" if finding.remedy else "ok"
        page.say(f"{finding.subject}: {finding.message}", f"{status:9}")
        if finding.remedy:
            # A completed command may hold a personal path, which --boot promises to leave out.
            remedy = finding.remedy if boot else command_line.completed(finding.remedy, env)
            page.say(remedy, " " * 9)
    invocation.console.result(str(page))
    return FAILED if any(finding.blocks for finding in findings) else 0


@command
def shell(
    invocation: Invocation,
    env: str | None = None,
    backend: str | None = None,
    sides: str | None = None,
    side: str | None = None,
    suite: str | None = None,
    only: list[str] | None = None,
    quick: bool = False,
    work: list[str] | None = None,
    command: str | None = None,
    before: str | None = None,
    git: str | None = None,
    mirror: list[str] | None = None,
    yes: bool = False,
) -> None:
    """Open a shell in the guest, with the variables that benchmarks get.

    Example: twinbench shell --env debian
    """
    import msgspec

    from twinbench.api.options import Keywords
    from twinbench.building import build, environment
    from twinbench.measure import consent, from_flags
    from twinbench.measure.testbed import Testbed
    from twinbench.model import suite_file
    from twinbench.model.sides import pick
    from twinbench.model.suite import COMMAND

    options = Keywords("shell", invocation.keywords).options()
    own_suite = from_flags.suite_from_commands(options)
    if len(options.work) > 1:
        raise TwinbenchError("a shell opens in one folder", "Give --work once.")
    found = environment.find(env)
    picked = pick(sides, side, backends.REGISTRY)
    [request] = from_flags.with_copies(options, [picked], invocation.workspace)
    request = msgspec.structs.replace(request, backend=request.backend or options.backend)
    names = list(options.only) or ([COMMAND] if command else [])
    if (suite or quick) and not names:
        raise TwinbenchError("--suite and --quick need --only", "Name the benchmark to prepare.")
    chosen = (suite_file.load(suite) if suite else own_suite or found.suite()) if names else None
    if chosen:  # refuse a wrong name now, and not after the image has been built
        chosen.named(found.in_force().modules, quick=quick, names=names)
    if invocation.would(f"open a shell in {found.manifest.name}"):
        return
    invocation.workspace.home.claim()
    consent.to_use_suite_file(options, invocation.workspace)
    testbed = Testbed(invocation.workspace, found.in_force())
    resolved = testbed.resolve(request)
    locked = build.build(found, invocation.workspace)
    benchmarks = chosen.named(locked.builds, quick=quick, names=names) if chosen else ()
    testbed.shell(locked, resolved, benchmarks)


@command
def clean(
    invocation: Invocation, all: bool = False, unused: bool = False, yes: bool = False
) -> None:
    """Remove twinbench's images, WSL distros and temporary files, but no results.

    Example: twinbench clean --unused
    """
    from twinbench.backends.base import Resident
    from twinbench.maintenance import clean as cleaning
    from twinbench.model import flags

    flags.exclusive(all=all, unused=unused)
    workspace = invocation.workspace
    if unused:
        _clean_unused(invocation)
        return
    if invocation.dry:
        doomed = [
            *map(str, cleaning.rebuildable(workspace)),
            *cleaning.kept_builds(workspace),
            *(cleaning.irreplaceable(workspace) if all else ()),
        ]
        if issubclass(backends.named(backends.default_name()), Resident):
            doomed.insert(0, "twinbench's distros")
        invocation.would("remove " + (",\n    ".join(doomed) or "nothing"))
        return
    removed = cleaning.clean(workspace, everything=all)
    invocation.console.result(
        "\n".join(f"Removed {name}" for name in removed) or "Nothing to remove."
    )


@command
def test(invocation: Invocation, slow: bool = False) -> int:
    """Run the tests, in a checkout.

    Example: invoke test
    """
    import importlib.util
    import subprocess

    if not (assets.ROOT / "tests").is_dir() or not importlib.util.find_spec("xdist"):
        raise TwinbenchError(
            "the tests need a checkout and pytest", 'In a checkout, run: pip install -e ".[test]"'
        )
    if invocation.would("run pytest"):
        return 0
    arguments = [sys.executable, "-m", "pytest", "-q", "-n", "auto", *(["--slow"] if slow else [])]
    return FAILED if subprocess.call(arguments, cwd=assets.ROOT) else 0


def _clean_unused(invocation: Invocation) -> None:
    from twinbench.maintenance import clean as cleaning

    sizes, kept = cleaning.clean_unused(Path(), invocation.workspace, dry=invocation.dry)
    removed, freed = ("Would remove", "Would free") if invocation.dry else ("Removed", "Freed")
    lines = [f"{removed} {name} ({limits.show(size)})" for name, size in sizes.items()]
    total = f"{freed} {limits.show(sum(sizes.values()))}." if sizes else "Nothing to remove."
    lines.append(
        f"{total} Kept {counted(kept, 'image')} that a lock or run below this folder uses."
    )
    invocation.console.result("\n".join(lines))
