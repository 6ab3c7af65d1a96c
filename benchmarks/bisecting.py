"""How often `bisect` and `explain` are wrong: `python -m benchmarks.bisecting [TRIES]`.

`bisect`'s own loops run on the in-memory backend, with 16 sides that each need a boot of their
own. The noise is that of benchmarks/verdicts.py. Every try is seeded.
"""

import statistics
import sys
from collections import Counter

from tests.kit.searching import SIDES, bisected, explained
from tests.kit.simulation import Recorded, Simulated

NOISES = {
    "Idle recording": lambda: Recorded("idle"),
    "Busy recording": lambda: Recorded("busy"),
}


def with_a_step(noise, count, size=1.3, sides=SIDES, reboot=True):
    """How many tries had each result, and the median number of boots.

    The step comes at one side after another. A range is "missed" if the step is not in it.
    """
    results, boots = Counter(), []
    for seed in range(count):
        at = 1 + seed * max((sides - 1) // count, 1) % (sides - 1)
        factors = [size if n >= at else 1 for n in range(sides)]
        [finding], taken = bisected(noise, seed, factors, reboot=reboot)
        boots.append(taken)
        holds_it = finding.span and finding.span.start < at <= finding.span.end
        if finding.outcome == "found":
            results["right" if holds_it else "wrong"] += 1
        else:
            results["range" if holds_it else "missed" if finding.span else "no change"] += 1
    return results, statistics.median(boots)


def without_a_step(noise, count, whole=1.0, rows=1):
    """How many tries named a side, and how many gave a range. All sides share the `whole` alike."""
    factors = [whole ** (n / (SIDES - 1)) for n in range(SIDES)]
    results = Counter()
    for seed in range(count):
        findings, _ = bisected(noise, seed, factors, rows)
        if any(finding.span for finding in findings):
            results["named" if any(one.outcome == "found" for one in findings) else "range"] += 1
    return results


def false_causes(noise, count, size, settings=4, rows=1):
    """The shares of `explain`'s reports that name a false cause, and the true one.

    With a `size` of one the sides are equal, as when `bench` has made a false claim.
    """
    wrong = right = 0
    for seed in range(count):
        cause = seed % settings if size != 1 else None
        named = explained(noise, seed, settings, cause, size, rows)
        wrong, right = wrong + bool(named - {cause}), right + (cause in named)
    return wrong / count, right / count


def _line(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _heading(*cells):
    print()
    _line(*cells)
    print("|---" * len(cells) + "|")


def main():
    count = int(sys.argv[1]) if sys.argv[1:] else 150
    kinds = ("right", "wrong", "range", "missed", "no change")
    _heading("A 30% step", "Tries", *kinds, "Median boots")
    for name, noise in NOISES.items():
        results, boots = with_a_step(noise(), count)
        _line(name, count, *(results[kind] for kind in kinds), f"{boots:.0f}")
    _heading("A 15% step in 200 that share boots", "Tries", *kinds, "Median boots")
    for name, noise in NOISES.items():
        results, boots = with_a_step(noise(), count // 3, 1.15, 201, reboot=False)
        _line(name, count // 3, *(results[kind] for kind in kinds), f"{boots:.0f}")
    _heading("No step", "Noise", "Tries", "named", "range")
    for case, whole, tries in (("Equal sides", 1.0, count), ("30% in even parts", 1.3, count // 5)):
        for name, noise in NOISES.items():
            results = without_a_step(noise(), tries, whole)
            _line(case, name, tries, results["named"], results["range"])
    _heading("`explain`, scatter", "Change", "Settings", "Rows", "False cause", "True cause")
    for scatter in (0.03, 0.1, 0.4):
        for size in (1.0, 1.6):
            for settings, rows in ((4, 1), (8, 4)):
                shares = false_causes(Simulated(scatter), 4 * count, size, settings, rows)
                case = f"{scatter:.0%}", f"{size - 1:+.0%}", settings, rows
                _line(*case, *(f"{share:.1%}" for share in shares))


if __name__ == "__main__":
    main()
