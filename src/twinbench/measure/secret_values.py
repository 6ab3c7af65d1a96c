"""Finding the value of every secret that some sides and benchmarks need, before they run.

A stored run holds a *mask* in place of each secret (see model/masking.py). To run it again, the
values must be found anew: in the flags, in the files that the run began with, or in the user's
environment.
"""

import contextlib
from collections.abc import Sequence

from twinbench import backends
from twinbench.building import environment
from twinbench.core import assets
from twinbench.core.errors import TwinbenchError
from twinbench.measure import consent
from twinbench.measure.consent import Item, Payload
from twinbench.model import masking, sides, suite_file
from twinbench.model.options import BenchOptions
from twinbench.model.suite import Benchmark
from twinbench.store.workspace import Workspace

_OTHER_MACHINE = "If the run is from another machine or TWINBENCH_HOME, no value will be accepted."


def read_files_of(every_options: Sequence[BenchOptions], items: Sequence[Item]) -> None:
    """Reads the sides files and suites that the options name, while the items lack a secret.

    Loading such a file makes its secrets known to `masking`, so the result is not needed.
    """
    for options in every_options:
        if not all(map(masking.is_known, masking.masks_in(items))):
            _read_files(options)


def _read_files(options: BenchOptions) -> None:
    with contextlib.suppress(TwinbenchError):  # `require` will say what is missing
        if name := assets.name_if_exists(options.sides, "sides", "sides"):
            sides.load(name, backends.REGISTRY)
    with contextlib.suppress(TwinbenchError):
        if name := assets.name_if_exists(options.suite, "suite", "suites"):
            suite_file.load(name)
        elif name := assets.name_if_exists(options.env or environment.DEFAULT, "env"):
            environment.find(name).suite()


def require(payload: Payload, workspace: Workspace) -> list[str]:
    """Returns the payload's masks. Raises if a value is missing, or the user withholds it."""
    masks = masking.masks_in(payload.items)
    for item in payload.items:
        masks += map(masking.declared, item.secrets)
        _require_values(item)
    consent.to_pass_variables(masking.variables_read_for(masks), payload, workspace)
    return masks


def _require_values(item: Item) -> None:
    """Finds the value of each mask in the item, or raises with advice on how to supply it."""
    if isinstance(item, Benchmark):
        owner, variables, scripts = f"the benchmark {item.name}", item.sizes, item.scripts()
        flag = "--suite"
    else:
        owner, variables, scripts = f"side '{item.name}'", item.env, (item.command,)
        flag = "--sides"
    for name, value in variables.items():
        if all(masking.recover(mask, name) for mask in masking.masks_in(value)):
            continue
        if name in item.secrets:
            raise TwinbenchError(
                f"{name} has another value than when {owner} was measured",
                f"Set it to that value, or start a new run. {_OTHER_MACHINE}",
            )
        raise TwinbenchError(
            f"{owner} needs {name}, which looked like a secret, so its value was not stored",
            f"Put the value that it had into your environment as {name}, and any further one as "
            f"{name}_2 and so on. `bench` and `bisect` also take the file that holds it, as "
            f"{flag}. {_OTHER_MACHINE} In that case, start a new run with a {flag} file of your "
            "own.",
        )
    for mask in masking.masks_in(scripts):
        if not masking.recover(mask):
            raise TwinbenchError(
                f"a command of {owner} needs the secret that {mask} stands for",
                "Put the secret into any variable of your environment. `bench` and `bisect` also "
                f"take the same --command, --build, --before or --suite again. {_OTHER_MACHINE} In "
                "that case, start a new run with a command of your own.",
            )
