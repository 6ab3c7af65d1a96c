"""JSON from another tool: which tool wrote it, and its samples."""

import json
import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.results import hyperfine, tool_formats
from twinbench.results.samples_file import FileSample

T = TypeVar("T")

_Format = tool_formats.Google | tool_formats.Pytest | tool_formats.DotNet | tool_formats.Pyperf
# By the first of these keys that a file has: the format, the tool, and what makes it write one.
_TOOLS: dict[str, tuple[type[_Format], str, str]] = {
    "context": (tool_formats.Google, "Google Benchmark", "--benchmark_out=FILE"),
    "machine_info": (tool_formats.Pytest, "pytest-benchmark", "--benchmark-json FILE"),
    "HostEnvironmentInfo": (tool_formats.DotNet, "BenchmarkDotNet", "--exporters fulljson"),
    "benchmarks": (tool_formats.Pyperf, "pyperf", "--output FILE.json"),
}
_KNOWN = (
    "Give the JSON of hyperfine, pyperf, pytest-benchmark, Google Benchmark, JMH, BenchmarkDotNet "
    "or `go test -bench`, or put the samples in a CSV."
)


class _GoEvent(msgspec.Struct, rename="pascal"):
    action: str
    package: str = ""
    output: str = ""


def _documents(text: str, origin: str) -> Iterator[Any]:
    """There are several where runs were appended. Google Benchmark writes NaN, which is no JSON."""
    decoder, start, end = json.JSONDecoder(), re.compile(r"[^\s\ufeff]"), 0
    while found := start.search(text, end):
        try:
            document, end = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            cause = f"the file is damaged or cut off ({error})"
            raise TwinbenchError(f"{origin}: {cause}", "Export it again.") from None
        yield document


def _convert(document: Any, shape: type[T]) -> T:
    try:
        return msgspec.convert(document, shape, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadValueError(str(error)) from None


def parse(text: str, origin: str) -> Iterator[list[FileSample] | hyperfine.Export]:
    """What each run of the tool wrote. hyperfine's samples depend on the other files."""
    for document in _documents(text, origin):
        keys = document if isinstance(document, dict) else {}
        found: list[FileSample] | hyperfine.Export
        try:
            if isinstance(document, list):
                tool, hint = "JMH", _KNOWN
                found = [s for b in _convert(document, list[tool_formats.Jmh]) for s in b.samples()]
            elif "results" in keys:
                tool, hint = "hyperfine", hyperfine.HINT
                export = _convert(document, hyperfine.Export)
                found = export if export.results else []
            elif key := next((key for key in _TOOLS if key in keys), None):
                shape, tool, flag = _TOOLS[key]
                hint = f"Run {tool} to its end with {flag}, or put the samples in a CSV."
                found = list(_convert(document, shape).samples())
            else:
                raise TwinbenchError(f"{origin}: this JSON is of no tool that is known", _KNOWN)
        except BadValueError as error:
            cause = f"this cannot be read as the JSON of {tool}: {error.message}"
            raise TwinbenchError(f"{origin}: {cause}", hint) from None
        if not found:
            raise TwinbenchError(f"{origin}: this JSON holds no samples", hint)
        yield found


def go_text(text: str, origin: str) -> str:
    """The text within the events of `go test -json`, package by package."""
    outputs: dict[str, list[str]] = {}
    for document in _documents(text, origin):
        try:
            event = _convert(document, _GoEvent)
        except BadValueError as error:
            cause = f"this is no event of `go test -json`: {error.message}"
            raise TwinbenchError(f"{origin}: {cause}", "Export it again.") from None
        outputs.setdefault(event.package, []).append(event.output)
    return "".join(part for parts in outputs.values() for part in parts)
