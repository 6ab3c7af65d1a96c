"""How often verdicts are wrong: `python -m benchmarks.verdicts [REPORTS]`.

The product's own loops run on the in-memory backend, on the two recordings of equal sides in
recordings/ and on simulated noise. Every report is seeded.
"""

import multiprocessing
import statistics
import sys

from tests.kit.simulation import Experiment, Recorded, Simulated
from twinbench.results import judging
from twinbench.results.hosts import judge
from twinbench.results.pooling import HostResults
from twinbench.stats import verdict

NOISES = {
    "Idle recording": lambda: Recorded("idle"),
    "Busy recording": lambda: Recorded("busy"),
    **{f"Simulated, {size:.0%}": lambda s=size: Simulated(s) for size in (0.03, 0.4)},
}
PLANS = {
    "`--rounds 3`": {"rounds": 3},
    "`--rounds 3`, rebooting": {"rounds": 3, "reboot": True},
    "`--max-rounds 12`, rebooting": {"max_rounds": 12, "reboot": True},
    "`--time`": {"time": 4},  # seconds for each row
    "`--time`, rebooting": {"time": 4, "reboot": True},
}
SHAPES = ({"rows": 1}, {"rows": 8}, {"rows": 40}, {"rows": 8, "sides": 4})


def reports(noise, count, *, rows=8, sides=2, change=1.0, reboot=False, time=0, **plan):
    """The rows of each report."""
    for seed in range(count):
        experiment = Experiment(noise, seed, rows=rows, sides=sides, change=change, reboot=reboot)
        budget = time and time * rows * sides / 2 + 10
        yield experiment.measure(time=budget, **plan)


def false_claims(noise, count, **case):
    """The share of reports on equal sides that claim any difference, or only a direction."""
    return statistics.fmean(any(row.direction for row in r) for r in reports(noise, count, **case))


def share_called(said, noise, count, **case):
    return statistics.fmean(
        row.verdict == said for rows in reports(noise, count, **case) for row in rows
    )


def advice_right(noise, count, change, rounds=3):
    """How often a row was settled after the rounds advised, and how often any were advised."""
    outcomes = []
    for seed in range(count):
        experiment = Experiment(noise, seed, rows=1, change=change, reboot=True)
        experiment.measure(rounds)
        if more := experiment.report().comparisons[0].more_rounds:
            outcomes.append(experiment.measure(rounds + more)[0].verdict != "unsure")
    return statistics.fmean(outcomes or [0]), len(outcomes)


def combined_reports(noise, count, changes, rounds=3):
    """The combined rows of each report, for one host with each of these true changes."""
    for seed in range(count):
        judged = {}
        for number, change in enumerate(changes):
            experiment = Experiment(noise, seed * len(changes) + number, change=change, reboot=True)
            experiment.measure(rounds)
            host = HostResults(*[str(number)] * 4, experiment.results, ["s0", "s1"])
            judged[host] = judging.judge(experiment.results, 4)
        yield judge(judged, 4)


def false_claims_over_hosts(noise, count, hosts):
    """The share of reports on equal sides that claim a difference, or that the hosts disagree."""
    return statistics.fmean(
        any(row.verdict in verdict.REAL or row.groups for row in rows)
        for rows in combined_reports(noise, count, [1.0] * hosts)
    )


def print_hosts(count):
    print("\n| Noise | False claim, 3 hosts | 10 hosts | The two posts' disagreement found |")
    print("|---" * 4 + "|")
    for name in NOISES:
        noise = NOISES[name]()
        rates = [false_claims_over_hosts(noise, count // n, n) for n in (3, 10)]
        unlike = combined_reports(noise, count // 18, [1 / 1.04, 1 / 0.63], rounds=6)
        rates.append(statistics.fmean(bool(row.groups) for rows in unlike for row in rows))
        print("|", " | ".join([name, *(f"{rate:.1%}" for rate in rates)]), "|", flush=True)


def _rates(job):
    name, plan, count = job
    noise, case = NOISES[name](), PLANS[plan]
    counts = [count, count // 3, count // 9, count // 9]
    rates = [false_claims(noise, n, **case, **s) for n, s in zip(counts, SHAPES, strict=True)]
    return rates + [
        share_called(said, noise, count // 18, change=change, **case)
        for said, change in (("same", 1.08), ("slower", 1.12), ("slower", 1.6))
    ]


def main():
    count = int(sys.argv[1]) if sys.argv[1:] else 270
    print(
        "| Noise | Plan | False claim, 1 row | 8 rows | 40 rows | 4 sides "
        "| +8% called `same` | +12% found | +60% found |\n" + "|---" * 9 + "|"
    )
    jobs = [(name, plan, count) for name in NOISES for plan in PLANS]
    with multiprocessing.Pool() as pool:
        for (name, plan, _), rates in zip(jobs, pool.imap(_rates, jobs), strict=True):
            print(
                "|", " | ".join([name, plan, *(f"{rate:.1%}" for rate in rates)]), "|", flush=True
            )
    print_advice(count)
    print_hosts(count)


def print_advice(count):
    print("\n| Noise | True change | Advice given | Right |\n|---|---|---|---|")
    for name in ("Idle recording", "Simulated, 3%"):
        for change in (1.0, 1.08, 1.2):
            right, given = advice_right(NOISES[name](), count // 3, change)
            print(f"| {name} | {change - 1:+.0%} | {given} times | {right:.0%} |", flush=True)


if __name__ == "__main__":
    main()
