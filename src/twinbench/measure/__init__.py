"""Measuring benchmarks on several sides, round by round.

The user's options go in. A `Run` comes out: a folder that holds every boot and every sample.
Read `bench.py` first. From there, the calls go only downwards:

    bench.py      begins or resumes the run, and says which rows need more rounds
    sampler.py    loops over batches, which `schedule.py` plans, and boots the sides in a fair order
    recording.py  does one measured boot, and saves its samples
    boots.py      starts a guest on a backend, and checks that it is the right system

`builds.py`, `trials.py` and `profiling.py` need boots that give no samples, and call `boots.py`
directly. After an upgrade, `old_kernel.py` lets the earlier kernel take turns with the new one.
`explain` and `bisect`, in `twinbench.search`, use the same sampler as `bench`.
"""
