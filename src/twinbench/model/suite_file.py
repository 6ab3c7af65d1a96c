"""Reads a suite's YAML file into a `Suite`. docs/suite.md describes the keys."""

import os
import re
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec

from twinbench.core import assets
from twinbench.core.errors import BadValueError
from twinbench.model import masking, shell, sides, units, values, yamlfile
from twinbench.model.suite import (
    DEFAULT_WARMUP,
    READERS,
    USES,
    VM_START,
    Benchmark,
    Reported,
    Suite,
    checked_name,
    checked_tool,
    results_file,
)
from twinbench.model.yamlfile import Field

_KEYS = [
    "run",
    "build",
    "prepare",
    "ready",
    "before",
    "cleanup",
    "read",
    "unit",
    "better",
    "pattern",
    "metrics",
    "ignore_failure",
    "warmup",
    "samples",
    "serial",
    "idle",
    "timeout",
    "sizes",
    "secrets",
    "needs",
    "project",
    "processors",
    "uses",
]


def load(name: str, folder: Path = Path(), extending: tuple[Path, ...] = ()) -> Suite:
    """Reads a suite. `name` is a built-in suite's name, or a path relative to `folder`.

    `extending` holds the files whose `extends` keys led here, so that a cycle is noticed.
    """
    path = folder / name if assets.is_path(name) else assets.find(name, "suite", "suites")
    top = yamlfile.load(path)
    keys = top.document(["name", "extends", "modules", "work", "secrets", "benchmarks"])
    parent = Suite(name="", standard=(), quick=())
    if "extends" in keys:
        chain = (*extending, path.resolve())
        if path.resolve() in extending or len(chain) > 16:
            keys["extends"].fail("the suite extends itself", "Give one of the files another name.")
        parent = load(keys["extends"].parse(values.path_below), path.parent, chain)
    standard = {item.name: item for item in parent.standard}
    quick = {item.name: item for item in parent.quick}
    work = _work_folder(keys["work"], path.parent) if "work" in keys else None
    own_work: dict[str, Path] = {}
    warmup = 0 if _is_built_in(path) else DEFAULT_WARMUP
    for key, field in (keys["benchmarks"].entries() if "benchmarks" in keys else {}).items():
        given = {"run": field} if field.is_text else field.entries([*_KEYS, "quick", "work"])
        if "work" in given:
            own_work[key] = _work_folder(given["work"], path.parent)
        smaller = given.pop("quick").entries(_KEYS) if "quick" in given else {}
        if key not in standard and "run" not in given:
            field.fail("`run` is missing", "Give the command to measure.")
        field.check(checked_name, key)
        blank = Benchmark(name=key, run="", may_take_more=True, warmup=warmup)
        standard[key] = _amended(standard.get(key, blank), given, field)
        quick[key] = _amended(_amended(quick.get(key, blank), given, field), smaller, field)
    rows = [metric.name for item in standard.values() for metric in item.metrics()]
    if not rows:
        top.fail("the suite has no benchmarks", "List them under `benchmarks:`.")
    if twice := [row for row in rows if rows.count(row) > 1]:
        top.fail(f"two benchmarks give a row named {twice[0]}", "Rename one of them.")
    modules = keys["modules"].parse(values.boolean) if "modules" in keys else parent.builds_modules
    secrets = sides.secret_names(keys["secrets"]) if "secrets" in keys else ()
    for items in (standard, quick):
        items.update({name: _with_secrets(item, secrets) for name, item in items.items()})
    return Suite(
        name=keys["name"].parse(values.label) if "name" in keys else path.stem,
        standard=tuple(_in_folder(b, own_work.get(b.name, work)) for b in standard.values()),
        quick=tuple(_in_folder(b, own_work.get(b.name, work)) for b in quick.values()),
        builds_modules=modules,
    )


def _is_built_in(path: Path) -> bool:
    """Returns whether the file is a built-in suite, or an unchanged copy of one.

    Those have no warm-up by default, so that their stored baselines still compare.
    """
    shipped = assets.ROOT / "envs" / "suites" / path.name
    return shipped.is_file() and shipped.read_text("utf-8") == path.read_text("utf-8", "replace")


def built_in_benchmarks(name: str = "*") -> list[Benchmark]:
    """Returns the benchmarks of one built-in suite or of all, at both sizes."""
    paths = (assets.ROOT / "envs" / "suites").glob(f"{name}.yaml")
    suites = (load(str(path)) for path in paths)
    return [item for suite in suites for item in (*suite.standard, *suite.quick)]


def _work_folder(field: Field, start: Path) -> Path:
    """Reads a `work` key. A suite may come from a stranger, so it must stay in its own folder."""
    folder = start / field.text().replace("\\", "/")
    is_absolute = bool(PureWindowsPath(field.text()).anchor)
    if is_absolute or not Path(os.path.realpath(folder)).is_relative_to(start.resolve()):
        field.fail(
            f"'{field.text()}' is not a relative path in this file's folder or below it",
            "Move the suite above that folder, or name the folder with --work or in a sides file.",
        )
    return folder


def _in_folder(item: Benchmark, folder: Path | None) -> Benchmark:
    return msgspec.structs.replace(item, work_folder=folder) if folder else item


def _with_secrets(item: Benchmark, names: tuple[str, ...]) -> Benchmark:
    return msgspec.structs.replace(item, secrets=tuple(sorted({*item.secrets, *names})))


def _pattern(text: str) -> str:
    if text.count("{}") == 1:
        return text
    raise BadValueError(
        "needs exactly one {} where the number stands", "Write it like '{} requests per second'."
    )


def _script(text: str) -> str:
    """Checks a script and masks its secrets. It drops the last line break: the runner adds one."""
    script = shell.checked(text).removesuffix("\n") if text.strip() else ""
    return masking.masked_command(script)


def _reported(listed: Field) -> tuple[Reported, ...]:
    found = []
    for name, field in listed.entries().items():
        keys = field.entries(["pattern", "unit", "better"])
        for key in (key for key in ("pattern", "unit") if key not in keys):
            field.fail(f"`{key}` is missing", "Write it like {pattern: 'p99 {}', unit: ms}.")
        better = keys["better"].choice(["higher", "lower"]) if "better" in keys else None
        pattern, unit = keys["pattern"].parse(_pattern), keys["unit"].parse(values.label)
        stated = None if better is None else better == "higher"
        found.append(Reported(field.check(checked_name, name), pattern, unit, stated))
    if not found:
        listed.fail("it lists no metric", "Give each as `NAME: {pattern: ..., unit: ...}`.")
    return tuple(found)


def _amended(old: Benchmark, given: dict[str, Field], whole: Field) -> Benchmark:
    """Returns `old` with the `given` keys applied. Errors about several keys point at `whole`."""
    texts = ("run", "build", "prepare", "ready", "before", "cleanup")
    changes: dict[str, Any] = {key: given[key].parse(_script) for key in texts if key in given}
    readers: dict[str, Callable[[Field], object]] = {
        "project": lambda field: field.parse(values.label),
        "pattern": lambda field: field.parse(_pattern),
        "samples": lambda field: field.integer(1, 1000),
        "serial": lambda field: field.parse(values.boolean),
        "ignore_failure": lambda field: field.parse(values.boolean),
        "idle": lambda field: field.number(0, 3600),
        "timeout": lambda field: field.integer(1, 86400),
        "processors": lambda field: field.integer(1, 1024),
        "uses": lambda field: field.choice(USES),
        "secrets": sides.secret_names,
        "needs": lambda field: tuple(field.words(checked_tool)),
    }
    changes |= {key: read(given[key]) for key, read in readers.items() if key in given}
    if "samples" in given:
        changes |= {"may_take_more": False, "cold_starts": False}
    if changes.get("uses") == VM_START:
        changes["warmup"] = 0
    if "sizes" in given:
        changes["sizes"] = old.sizes | sides.read_variables(given["sizes"].entries())
    if "metrics" in given:
        if single := [key for key in ("read", "unit", "pattern", "better") if key in given]:
            given[single[0]].fail(
                "it does not go with `metrics`", "Give it for each entry of `metrics` instead."
            )
        changes |= {"read": "number", "reported": _reported(given["metrics"]), "results_file": ""}
    elif "read" in given and not given["read"].is_text:
        if others := [key for key in ("unit", "pattern", "better") if key in given]:
            given[others[0]].fail(
                "with `read: {file: ...}`, this comes from the file", "Remove this key."
            )
        if not (file := given["read"].entries(["file"]).get("file")):
            given["read"].fail("`file` is missing", "Write it like {file: results.json}.")
        changes |= {"read": "time", "unit": "s", "pattern": "", "reported": ()}
        changes["results_file"] = file.parse(results_file)
    elif {"read", "unit", "pattern"} & given.keys():
        read = given["read"].choice(READERS) if "read" in given else "number"
        unit = given["unit"].parse(values.label) if "unit" in given else READERS[read]
        if not unit and old.read == "number":
            unit = old.unit
        if not unit:
            whole.fail("`unit` is missing", "Say what the printed number counts, such as ops/s.")
        if READERS[read] not in ("", unit):
            given["unit"].fail(f"`read: {read}` always gives {READERS[read]}", "Remove this key.")
        changes |= {"read": read, "unit": re.sub(r"\s+", " ", unit), "reported": ()}
        changes["results_file"] = ""
    try:
        new = Benchmark(**msgspec.structs.asdict(old) | changes)
    except BadValueError as error:  # keys that do not go together
        whole.fail(error.message, error.hint)
    if "warmup" in given:
        new = new.with_warmup(given["warmup"].integer(0, 1000))
    if new.ready and not new.prepare:
        whole.fail("`ready` has nothing to wait for", "Start the server in `prepare`, with `&`.")
    stated = old.stated_direction
    if "better" in given:
        stated = given["better"].choice(["higher", "lower"]) == "higher"
    elif stated is not None and _measures_another_thing(old.unit, new.unit, stated):
        stated = None
    higher = units.direction(new.unit).higher_is_better if stated is None else stated
    return msgspec.structs.replace(
        new, higher_is_better=higher, direction_stated=stated is not None
    )


def _measures_another_thing(old: str, new: str, higher_is_better: bool) -> bool:
    """Returns whether a new unit makes an inherited `better` wrong, as from a rate to a time."""
    before, after = units.direction(old), units.direction(new)
    if after.assumed or after.higher_is_better == higher_is_better:
        return False
    becomes_time = units.parse(old).kind != units.parse(new).kind == "time"
    return becomes_time or before == units.Direction(higher_is_better)
