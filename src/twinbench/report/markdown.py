"""A report for a blog post or a bug tracker."""

import re

from twinbench.core.privacy import printable
from twinbench.report import host_wording, wording
from twinbench.report.comparison import Comparison
from twinbench.report.wording import Table


def escaped(text: str) -> str:
    flat = re.sub(r"\s", " ", printable(text))
    marked = re.sub(
        r"[\\`*\[\]|~#!$@]|:(?=//)|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", flat
    )
    return marked.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def table(rows: Table) -> str:
    lines = ["| " + " | ".join(map(escaped, row)) + " |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])


def bullets(items: list[str]) -> str:
    return "\n".join(f"- {escaped(item)}" for item in items)


def code(lines: list[str]) -> str:
    return "\n".join("    " + re.sub(r"\s", " ", printable(line)) for line in lines)


def render(comparison: Comparison) -> str:
    parts = [f"**{escaped(alert)}**" for alert in wording.alerts(comparison)]
    parts.append(escaped(comparison.summary))
    for lead, rows in host_wording.disagreements(comparison):
        parts += [escaped(lead), table(rows)]
    for title, rows in wording.verdicts(comparison).items():
        parts += [f"## {escaped(title)}", table(rows)]
    for title, rows in host_wording.tables(comparison):
        parts += [f"### {escaped(title)}", table(rows)]
    parts += map(escaped, comparison.next_steps)
    if comparison.comparisons:
        parts.append(escaped(wording.method(comparison)))
    parts += map(escaped, comparison.notes)
    if not comparison.hosts:
        names = [side.name for side in comparison.sides]
        parts.append("### Typical value, and the range of all samples")
        parts.append(table(wording.measurements(comparison, names)))
    if len(differed := wording.differences(comparison)) > 1:
        parts += ["### What differed", table(differed)]
    parts.append(bullets(wording.same_values(comparison)))
    if warnings := wording.warnings(comparison):
        parts += ["### Warnings", bullets(warnings)]
    setup = [f"{name}: {value}" for name, value in wording.setup(comparison)]
    parts += ["### Setup", bullets(setup + wording.runs(comparison))]
    if comparison.reproduce:
        parts += ["To reproduce it:", code(comparison.reproduce)]
    if comparison.commands:
        scripts = (code([f"# {c.benchmark}", *wording.script(c)]) for c in comparison.commands)
        parts += ["### Commands", *scripts]
    return "\n\n".join(part for part in parts if part) + "\n"
