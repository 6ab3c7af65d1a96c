"""Says what differed between the sides of a comparison: a sentence, and a table with all of it."""

from collections import Counter

from twinbench.report import wording
from twinbench.report.comparison import ComparisonReport, Difference
from twinbench.report.parts import Rows

# The sentence names this many differences, and gives no value that is longer than this. Both were
# chosen by judgement, to keep it to a few lines.
_MOST_NAMED, _LONGEST_VALUE = 5, 40
# Settings that name a file to boot. The kernel's release says more, and is given in their place.
_BOOT_FILES = ("kernel", "modules", "initrd")
# The prefixes of the facts that describe the machine, and not what is compared.
_OF_THE_MACHINE = ("host.", "cpu.model", "cpu.microcode", "cpu.count", "cgroup.")
_DEPENDENCY = "dependency "  # the start of such a difference's field


def sentence(found: ComparisonReport) -> str:
    """Returns the main differences, or nothing if the sides' names already say them.

    It leaves out what follows from another difference, such as the kernel's arguments after an
    upgrade. The table has those.
    """
    items = found.differences
    if not (found.comparisons and found.runs_used) or found.hosts:
        return ""
    if not items:
        return "The sides have the same settings."
    settings = [item for item in items if item.kind == "setting"]
    releases = [item for item in items if item.field == "kernel.release"]
    if releases and any(item.field == "kernel" for item in settings):
        settings = releases + [item for item in settings if item.field not in _BOOT_FILES]
    chosen = [item for item in items if item.field == "host.id" or item.kind == "version"]
    if not (chosen or settings):
        settings = releases + [item for item in items if item.kind == "argument"] or items
    chosen += [item for item in settings if not _is_in_names(item)]
    if len({tuple(side.runs) for side in found.sides}) > 1:
        chosen += [d for d in items if d.field.startswith(_OF_THE_MACHINE) and d not in chosen]
    leads = {False: "The sides differ in", True: "The sides' dependencies differ in"}
    return " ".join(
        f"{leads[is_dependency]} {wording.listed(list(map(_describe, own)), _MOST_NAMED)}."
        for is_dependency, own in wording.grouped(chosen, _is_dependency).items()
    )


def table(found: ComparisonReport) -> Rows:
    """Returns the table of all that differed in the sides' setup.

    For several hosts, each difference is listed once, with the number of hosts that had it.
    """
    if found.hosts:
        items = (item for host in found.hosts for item in host.differences)
        counts = Counter((item.field, " to ".join(item.values.values())) for item in items)
        return [["what", "change", "hosts"], *([*c, str(n)] for c, n in sorted(counts.items()))]
    heading = ["what", *(side.name for side in found.sides)]
    return [heading, *([item.field, *item.values.values()] for item in found.differences)]


def _is_dependency(item: Difference) -> bool:
    return item.field.startswith(_DEPENDENCY)


def _is_in_names(item: Difference) -> bool:
    """Returns whether the sides are named after this setting, as by --command, --vary or --git."""
    key = item.field.partition(".")[2]
    return all(
        side == " ".join(value.split())
        or f" {key}={value} " in f" {side} "
        or (item.field == "work" and value.startswith("commit "))
        for side, value in item.values.items()
    )


def _describe(item: Difference) -> str:
    if item.field == "host.id":
        return "the machine that measured them"
    if item.field.startswith("benchmark "):
        return f"the definition of the {item.field}"
    if item.field == "work":
        folders = dict.fromkeys(text.rpartition(" (")[0] or text for text in item.values.values())
        return f"the files of {wording.listed(list(folders), 3)}"
    name = "their commands" if item.field == "command" else item.field.removeprefix(_DEPENDENCY)
    if len(item.values) > 2 or max(map(len, item.values.values())) > _LONGEST_VALUE:
        return name
    having = {side: text for side, text in item.values.items() if text != wording.NOT_SET}
    if len(having) == 1:
        side, text = having.popitem()
        return f"{name} ({text}, only on '{side}')"
    return "{} (from {} to {})".format(name, *item.values.values())
