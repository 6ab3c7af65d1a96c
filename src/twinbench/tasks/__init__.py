"""The commands: the only layer that prints and exits.

Listing them imports this package, so each command imports what it needs only when it runs.
"""

from invoke.collection import Collection

from twinbench.tasks import building, machine, measuring, sharing, starting

ns = Collection(
    starting.init,
    building.build_env,
    building.lock,
    measuring.bench,
    starting.list,
    measuring.compare,
    measuring.explain,
    measuring.bisect,
    machine.wslconfig,
    machine.keep,
    sharing.bundle,
    sharing.verify,
    sharing.diff,
    sharing.sbom,
    machine.doctor,
    machine.shell,
    machine.clean,
    machine.test,
)
