"""What a long or damaged run costs to open. The samples are made up; no benchmark is measured."""

import msgspec

from benchmarks.measuring import Bench, median_pair, report
from twinbench.core import limits
from twinbench.model import jsonfile
from twinbench.model.options import Budget
from twinbench.results import run as runs

_ROWS = 11  # about as many as in the standard suite
_SUITE = "benchmarks:\n" + "".join(
    f"  row{number}: {{run: echo 5, unit: s, samples: 6}}\n" for number in range(_ROWS)
)


def _first_round(bench: Bench) -> runs.Run:
    (bench.folder / "bare.yaml").write_text("base: {debian: bookworm}\n")
    (bench.folder / "rows.yaml").write_text(_SUITE)
    flags = "--env bare.yaml --suite rows.yaml --sides aa --rounds 1 --results long"
    bench.run("bench", *flags.split())
    return runs.load(runs.folders(bench.folder / "long")[-1])


def _lengthen(run: runs.Run, rounds: int) -> None:
    """Repeats the first round, with values that vary a little."""
    sides, lines = len(run.boots), []
    for earlier in range(1, rounds):
        shift, value = earlier * sides, 5 + earlier % 7 / 100
        for boot in run.boots.values():
            copy = msgspec.structs.replace(boot, number=boot.number + shift, round=earlier + 1)
            (run.folder / f"boots/{copy.number:04}.json").write_bytes(jsonfile.encode(copy))
        lines += [
            msgspec.structs.replace(
                sample, boot=sample.boot + shift, round=earlier + 1, value=value
            )
            for sample in run.samples
        ]
    run.add(lines)
    run.update_plan(budget=Budget(rounds=rounds, max_rounds=rounds))


def measure(bench: Bench, repeats: int) -> None:
    run = _first_round(bench)
    samples, comparing = run.folder / "samples.jsonl", ("compare", "--run", str(run.folder))
    clean, usual = samples.read_bytes(), bench.run(*comparing)[1]
    samples.write_bytes(clean + b"\n" * (100 * limits.MIB))
    seconds, peak = bench.run(*comparing)
    measured = f"{usual:.0f} MB without them; {seconds:.1f} s"
    report("Peak memory with 100 MiB of blank lines in a run, in MB", measured, peak, "<=", 200)

    samples.write_bytes(clean)
    _lengthen(run, limits.ROUNDS)
    resuming, compared = median_pair(
        lambda: bench.run("bench", "--resume", str(run.folder))[0],
        lambda: bench.run(*comparing)[0],
        repeats,
    )
    measure = f"Resuming {limits.ROUNDS:,} finished rounds, against `compare`"
    report(measure, f"{resuming:.1f} s, {compared:.1f} s", resuming / compared, "<=", 2)
