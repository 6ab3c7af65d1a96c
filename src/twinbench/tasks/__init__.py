"""The commands: the only layer that prints and exits.

Listing them imports this package, so each command imports what it needs only when it runs.
"""

from invoke.collection import Collection

from twinbench.tasks import building, machine, measuring, sharing

ns = Collection(
    building.build_env,
    building.lock,
    measuring.bench,
    measuring.compare,
    measuring.explain,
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
