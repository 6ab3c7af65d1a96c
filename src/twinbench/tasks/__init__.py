"""The commands, as Invoke tasks. This is the only layer that prints and exits.

A command line goes in, and text and an exit status come out. A command's signature lists its flags,
`model/options.py` declares them, and its docstring is its `--help`. Read `wrapper.py` first, and
then `measuring.py`.

Listing the commands imports this package, so each command imports what it needs only when it runs.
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
