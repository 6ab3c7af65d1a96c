"""What `bench`, `compare` and `explain` return."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from twinbench import report
from twinbench.core.errors import TwinbenchError
from twinbench.measure import bench, explain
from twinbench.model import flags
from twinbench.report import across_hosts, comparison, explanation, exports, from_results, text
from twinbench.results.pooling import Results

EXPLAIN_FORMATS = ("text", "json")


def _format(name: str | None, known: tuple[str, ...]) -> str:
    return flags.choice("format", name, known) or "text"


class Comparison(comparison.Comparison, frozen=True, kw_only=True):
    """Has the fields of the JSON output of `compare`."""

    @classmethod
    def of(cls, results: Results, threshold: float) -> "Comparison":
        make = across_hosts.comparison if results.hosts else from_results.comparison
        return cls(**msgspec.structs.asdict(make(results, threshold)))

    def render(self, format: str = "text", encoding: str = "utf-8") -> str:
        """In the text format, letters that `encoding` lacks are escaped."""
        return report.render(self, _format(format, report.FORMATS), encoding)


class Explanation(explanation.Explanation, frozen=True, kw_only=True):
    """Has the fields of the JSON output of `explain`."""

    @classmethod
    def of(cls, outcome: explain.Outcome) -> "Explanation":
        return cls(**msgspec.structs.asdict(explanation.of(*outcome)))

    def render(self, format: str = "text", encoding: str = "utf-8") -> str:
        if _format(format, EXPLAIN_FORMATS) == "json":
            return exports.as_json(self)
        return text.explanation(self, encoding)


@dataclass(frozen=True)
class BenchRun:
    folder: Path
    comparison: Comparison
    _outcome: bench.Outcome = field(repr=False)
    folders: tuple[Path, ...]  # with `hosts`, one for each host that finished; else `folder` alone

    def render(self, format: str = "text", encoding: str = "utf-8") -> str:
        """The comparison. As text, it is all that the `bench` command prints."""
        format = _format(format, report.FORMATS)
        parts, outcome = [self.comparison.render(format, encoding)], self._outcome
        if format == "text" and outcome.authors_results:
            author = Comparison.of(outcome.authors_results, self.comparison.threshold)
            parts.append(text.beside(author, self.comparison, encoding))
        if format == "text" and outcome.way_back:
            parts.append(
                text.before_upgrade(self.comparison, outcome.run, outcome.way_back, encoding)
            )
        return "\n".join(parts)


class ResultError(TwinbenchError):
    """The work was done, but a sample failed or a gate did not pass. `result` holds all of it."""

    def __init__(self, message: str, hint: str, result: BenchRun | Comparison) -> None:
        super().__init__(message, hint)
        self.result = result


class SlowerError(ResultError):
    """`fail_on` found what it looks for."""
