"""The rows of a `bench` run that more rounds could still settle."""

from collections.abc import Sequence

from twinbench.core import limits
from twinbench.measure.tally import Tally
from twinbench.results import choosing, judging, pooling
from twinbench.results.judging import Judgement
from twinbench.results.pooling import SideResults
from twinbench.results.run import Run
from twinbench.stats import verdict

_HOPELESS = 0.05  # a chance that is not worth more rounds


class OpenRows:
    """Call it after each round. A row is judged only at the looks that share the error rate."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._tally = Tally(run, [side.name for side in run.plan.sides])
        self._compared: Sequence[Run] = ()
        self._looks = {count for count, _ in judging.looks(run.plan)}
        self._judged: dict[str, int] = {}  # each row's rounds when it was last judged
        self._open: set[str] = set()

    def __call__(self) -> set[str]:
        run, plan = self._run, self._run.plan
        counts = {row: len(self._tally.rounds(row)) for row in run.suite.by_row()}
        young = {row for row, count in counts.items() if count < plan.budget.rounds}
        wanted = set(filter(plan.choice.includes, counts))
        if not plan.stops_when_settled:
            cells = run.cells().items()
            working = {row for (_, row), own in cells if any(c.values for c in own.values())}
            return young | (wanted & working)
        changed = {row for row in counts.keys() - young if counts[row] != self._judged.get(row)}
        due = {row for row in changed if counts[row] in self._looks}
        if due:
            self._open = self._unsettled()
            self._judged |= {row: counts[row] for row in due}
        return young | (wanted & (self._open | (changed - due)))

    def _unsettled(self) -> set[str]:
        run, plan = self._run, self._run.plan
        self._compared = self._compared or choosing.from_folder(run.folder.parent, latest=run).runs
        results = pooling.from_runs([run if r.plan.id == plan.id else r for r in self._compared])

        def is_measured(side: SideResults) -> bool:
            return plan.id in side.runs

        def can_be_settled(row: Judgement) -> bool:
            if row.withheld or (row.evidence and row.ratio and row.ratio.is_at_clock_step):
                return False
            if any(row.metric.name not in side.rounds for side in (row.baseline, row.side)):
                return False  # only one side has this benchmark
            if is_measured(row.baseline) and is_measured(row.side):
                return True
            return row.chance_to_settle(limits.ROUNDS, plan.threshold, is_measured) > _HOPELESS

        judged = judging.judge(results, plan.threshold)
        return {r.metric.name for r in judged if r.verdict in verdict.OPEN and can_be_settled(r)}
