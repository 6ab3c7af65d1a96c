"""What `bench --rounds 3` finds in real noise: `python -m benchmarks.power [REPORTS [NAME...]]`.

tests/kit/streams.py has the method. Each report is judged with equal sides, and then with one row
changed; the rows take that place in turn. Every report is seeded.
"""

import functools
import multiprocessing
import statistics
import sys

from tests.kit import streams

# The method was tuned on the other recordings, and not on these.
RECORDINGS = ("check-idle", "check-in-use", "check-overloaded")
PLANS = {
    "Before and after": streams.before_and_after,
    "Interleaved, with reboots": streams.with_reboots,
    "Interleaved, sharing boots": streams.sharing_boots,
}
_stream = functools.cache(streams.Stream)


def outcomes(name, plan, seed):
    """Whether equal sides got any direction, +8% was `same`, and +12% and +60% were found.

    The 8% is tried twice: in every sample, and as 20% in two fifths of the samples.
    """
    stream = _stream(name)
    runs, row = PLANS[plan](stream, seed), stream.rows[seed % len(stream.rows)]
    is_false = any(one.direction for one in streams.judged(runs).values())
    changes = (("same", 1.08, 1), ("same", 1.2, 0.4), ("slower", 1.12, 1), ("slower", 1.6, 1))
    return is_false, *(
        streams.judged(runs, [row], *change)[row].verdict == said for said, *change in changes
    )


def rates(name, plan, count, each=map):
    found = each(functools.partial(outcomes, name, plan), range(count))
    return [statistics.fmean(column) for column in zip(*found, strict=True)]


def main():
    count = int(sys.argv[1]) if sys.argv[1:] else 400
    print("| Sides | Recording | Any false claim | +8% called `same` |", end=" ")
    print("The same, by a slow state | +12% found | +60% found |")
    print("|---" * 7 + "|")
    with multiprocessing.Pool() as pool:
        for plan in PLANS:
            for name in sys.argv[2:] or RECORDINGS:
                shares = (f"{rate:.1%}" for rate in rates(name, plan, count, pool.map))
                print("|", " | ".join([plan, f"`{name}`", *shares]), "|", flush=True)


if __name__ == "__main__":
    main()
