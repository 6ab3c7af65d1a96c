"""Rewriting a run in which a release stored the values of secrets.

Such a run gets masks as it is loaded. Its files need them too before they are sent anywhere, and
before a resumed run replaces the plan, since only the plan says which values to look for.
"""

import gzip

import msgspec

from twinbench.compat import migration
from twinbench.core import files, limits
from twinbench.model import jsonfile
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run, load_profile, profile_path


def masked_files(run: Run) -> dict[str, bytes]:
    """Returns new content without secrets for the run's files, by name. Empty for most runs.

    The plans come last. If writing is interrupted, they still say which values to look for.
    """
    if not run.holds_secrets:
        return {}
    plans = runs_on_disk.search_plans(run) | {"suite.json": run.suite, runs_on_disk.PLAN: run.plan}
    # A damaged line could end inside a secret, where masking would miss it. So it is replaced.
    lines = [*map(msgspec.json.encode, run.samples), *[b"damaged"] * run.damaged_lines]
    found = {runs_on_disk.SAMPLES: b"".join(line + b"\n" for line in lines)}
    for path in run.folder.glob("boots/*.log"):
        text = files.read_capped(path, limits.RUN_SAMPLES_BYTES).decode(errors="replace")
        found[f"boots/{path.name}"] = migration.without_secrets(text).encode()
    found |= {f"boots/{n:04}.json": jsonfile.encode(boot) for n, boot in run.boots.items()}
    for side in run.plan.sides:
        if (path := profile_path(run, side.name)).exists():
            profile = msgspec.json.encode(load_profile(run, side.name))
            found[path.name] = gzip.compress(profile, mtime=0)
    return found | {name: jsonfile.encode(plan) for name, plan in plans.items()}


def remove_from(run: Run) -> None:
    """Rewrites the run's files with masks in place of secrets."""
    for name, content in masked_files(run).items():
        files.write_atomically(run.folder / name, content)
    run.holds_secrets = False
