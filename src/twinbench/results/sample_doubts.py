"""What stands between files of samples and a verdict, unless the user forces one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from twinbench.model.budget import MIN_ROUNDS
from twinbench.results.samples_file import SHARED_FACTS, FileSample, label

ONE_PROCESS = (
    f"those of one process share its luck. For a verdict, run the tool {MIN_ROUNDS} times for each "
    "side and name the folder of its files, or give rounds of your own in a CSV. --force counts "
    "each repetition as a round."
)


def unlike(samples: Sequence[FileSample]) -> list[str]:
    """A side's rounds must agree in every fact, such as `commit:`, and the sides in some."""
    seen: dict[tuple[str, str, str], tuple[str, str]] = {}  # by row, side and fact
    problems: dict[str, str] = {}
    for sample in {(s.benchmark, s.side, id(s.facts)): s for s in samples}.values():
        for name, value in sample.facts.items():
            if not value:
                continue
            key = sample.benchmark, "" if name in SHARED_FACTS else sample.side, name
            side, first = seen.setdefault(key, (sample.side, value))
            if first != value:
                one, other = (f"'{label(f'{name}: {text}')}'" for text in (first, value))
                also = "" if side == sample.side else f" on '{sample.side}'"
                problems.setdefault(
                    name, f"{sample.benchmark} has {one} on '{side}', and {other}{also}"
                )
    return list(problems.values())


def rows_of_few_processes(samples: Sequence[FileSample]) -> set[str]:
    """The rows in which a side has enough values for a verdict, but from too few rounds."""
    rounds: dict[tuple[str, str], list[int]] = defaultdict(list)
    for sample in samples:
        if sample.value is not None:
            rounds[sample.benchmark, sample.side].append(sample.round)
    return {row for (row, _), one in rounds.items() if len(set(one)) < MIN_ROUNDS <= len(one)}


def as_rounds(samples: Sequence[FileSample], rows: set[str]) -> Iterator[FileSample]:
    for number, sample in enumerate(samples):
        yield sample._replace(round=number) if sample.benchmark in rows else sample
