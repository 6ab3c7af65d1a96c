"""Bringing what a release stored into today's form, as it is read. No other code knows of it.

Each function changes decoded JSON in place, and leaves today's form alone.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from twinbench.model import masking
from twinbench.stats import estimates

if TYPE_CHECKING:  # that module needs this one, to read its files
    from twinbench.model.run_data import Boot, Sample

Json = dict[str, Any]
T = TypeVar("T")

_EXPLAIN_ROUNDS = 8
_LONE_MODULE = re.compile(r"\A(cd /opt/twinbench/gobench/[^\s/]+\n)(?=sources=\$\(go list -deps)")
_UNKEYED_MASK = re.compile(r"<secret ([0-9a-f]{6})>")
_SCRIPT_KEYS = ("run", "build", "prepare", "ready", "before", "cleanup", "command")
_LONGEST_NAME = 200


def _choice(flags: Json) -> Json:
    """Flags were stored as text."""
    choice = {key: value for key, value in flags.items() if key not in ("host", "vm", "wsl")}
    choice["vm_current"] = "vm" in flags
    choice["commands"] = [flags["command"]] if flags.get("command") else []
    for key, separator in (("only", ","), ("work", "\n")):
        if isinstance(flags.get(key), str):
            choice[key] = flags[key].split(separator)
    return choice | ({"releases": flags["wsl"], "backend": "wsl"} if "wsl" in flags else {})


def _method(holder: Json) -> None:
    """Releases stored a method's name. Each of the three added to the one before it."""
    name = holder["method"]
    added_last = ("divides_rounds", "mixes_benchmarks", "times_controls", "isolates_lone_side")
    holder["method"] = {"pairs_samples": name != "whole"} | dict.fromkeys(
        added_last, name == "spread"
    )


def _plan(plan: Json) -> None:
    if "budget" not in plan:
        _plan_with_flags(plan)
    if isinstance(plan.get("method"), str):
        plan["bisects_cautiously"] = plan["method"] == "spread"
        _method(plan)
    if timing := plan.pop("timing", None):
        plan["times_in_hundredths"] = timing["in_hundredths"]
        plan["timed_with_traps"] = timing["traps"] != "none"


def _plan_with_flags(plan: Json) -> None:
    kind, flags, seconds = plan.get("kind"), plan.get("flags", {}), plan.get("time") or None
    budget = {key: plan[key] for key in ("rounds", "max_rounds", "threshold") if key in plan}
    if kind == "explain":
        budget["max_rounds"] = max(plan["rounds"], _EXPLAIN_ROUNDS)
    plan["budget"] = budget | {"seconds": seconds}
    plan["method"] = "turns" if seconds or kind == "bisect" else "whole"
    plan["choice"], plan["host_label"] = _choice(flags), flags.get("host", "")
    # The release that brought the seed also began to watch pipelines.
    plan["timing"] = {"traps": "none" if plan.get("seed") is None else "all", "in_hundredths": True}
    plan["seed"] = plan.get("seed") or 0


def _boot(boot: Json) -> None:
    """The first release did not record the first two, and noticed fewer keys for the last."""
    if "unknown_facts" not in boot and "host.power_mode" not in boot["fingerprint"]:
        boot["unknown_facts"] = ["host.power_mode", "host.battery_saver", "vm.not_enforced"]


def _benchmarks_in(holder: Json) -> Iterator[Json]:
    for key in ("benchmarks", "picked_from", "standard", "quick"):
        yield from holder[key] if isinstance(holder.get(key), list) else ()


def _benchmarks(holder: Json) -> None:
    for item in _benchmarks_in(holder):
        if item.get("direction_stated") is None:
            # A direction was stated if it is not the one that was chosen for its unit.
            is_rate = item.get("unit", "s").lower().replace(" ", "").endswith(("/s", "/sec"))
            item["direction_stated"] = item.get("higher_is_better", False) != is_rate
        # The same work, in the words that every module's build has today.
        item["prepare"] = _LONE_MODULE.sub("\\1IFS='\n'\n", item.get("prepare", ""))


def _question(question: Json) -> None:
    """A change was stored as the medians of both sides' rounds."""
    for change in question["changes"]:
        if "whole" not in change:
            change["whole"] = tuple(estimates.unpaired(change["baseline"], change["side"]))


def _budget(length: Json) -> Json:
    rounds = length["rounds"] or 3
    return {
        "rounds": rounds,
        "max_rounds": 1000 if length["time"] else length["max_rounds"] or rounds,
        "seconds": length["time"],
        "threshold": length["threshold"] or 4,
    }


def _roster(roster: Json) -> None:
    if "budget" not in roster:
        _roster_with_flags(roster)
    if isinstance(roster["experiment"]["method"], str):
        _method(roster["experiment"])


def _roster_with_flags(roster: Json) -> None:
    old, keywords = roster["experiment"], roster["keywords"]
    roster["budget"], roster["choice"] = _budget(roster["length"]), _choice(keywords)
    for member in roster["members"]:
        member["finished"] = member["finished"] and _budget(member["finished"])
    for side in old["sides"]:
        side |= {"backend": side["backend"] or old["backend"], "vm_current": old["vm_current"]}
    usual = old["lock"]["manifest"]["vm"]
    for side in old["authors_sides"]:
        files = {role: side.pop(role) for role in ("kernel", "initrd", "modules")}
        side["pinned"] = {role: file for role, file in files.items() if file}
        side["backend"] = old["backend"] or ("qemu" if side["backend"] == "qemu" else None)
        side["vm"] = {key: value for key, value in side["vm"].items() if usual.get(key) != value}
        if len(old["authors_sides"]) == 1:
            side["name"] = old["label"] or ""
    old["sides"] += old["authors_sides"]
    old["choice"], old["method"] = (
        _choice(old["flags"]),
        "turns" if roster["length"]["time"] else "whole",
    )


def with_resolution(sample: "Sample", boot: "Boot | None", *, is_timed: bool) -> "Sample":
    """A release did not store a sample's resolution. Without tb-timer, it was timed by busybox's
    `time`, which counts hundredths of a second."""
    if sample.resolution is None and is_timed and boot and "tool.tb-timer" not in boot.fingerprint:
        return msgspec.structs.replace(sample, resolution=0.01)
    return sample


# A release stored the values of secrets, and its bundles held a digest with no key in their place.


def holds_secrets(loaded: Mapping[Path, object]) -> bool:
    """Whether loading any of these files gave a mask that the file itself does not have."""
    return any(
        mask.encode() not in path.read_bytes()
        for path, content in loaded.items()
        for mask in masking.masks_in(content)
    )


def without_secrets(text: str) -> str:
    """For a log or a message of a run whose plan and suite have been read."""
    return masking.hidden(_keyed(text))


def _keyed(text: str) -> str:
    return _UNKEYED_MASK.sub(lambda found: masking.mask_of_digest(found[1]), text)


def _masked_name(name: str) -> str:
    """A side or a row may be named after its command."""
    masked = masking.masked_command(name) if " " in name else name
    return masked[:_LONGEST_NAME].strip()


def _with_masked_keys(by_name: dict[str, T]) -> dict[str, T]:
    return {_masked_name(name): value for name, value in by_name.items()}


def _mask_item(item: Json) -> None:
    """For a side or a benchmark. Today's have the key `secrets`."""
    if "secrets" in item:
        return
    _mask_scripts(item)
    variables = item.get("env") or item.get("sizes") or {}
    for name, value in variables.items():
        if f"{name}={value}" not in item["name"].split(" "):  # or else it is from --vary
            variables[name] = masking.masked_variable(name, _keyed(value))
    item["name"] = _masked_name(item["name"])


def _mask_scripts(holder: Json) -> None:
    """For a side, a benchmark or a choice."""
    holder |= {key: masking.masked_command(holder[key]) for key in _SCRIPT_KEYS if key in holder}
    if "commands" in holder:
        holder["commands"] = list(map(masking.masked_command, holder["commands"]))


def _mask_plan(plan: Json) -> None:
    """For a run's plan, or the experiment of a roster."""
    if not any("secrets" in side for side in plan["sides"]):
        _mask_scripts(plan.get("choice", {}))
    for side in plan["sides"]:
        _mask_item(side)


def _mask_suite(holder: Json) -> None:
    for item in _benchmarks_in(holder):
        _mask_item(item)


def _mask_question(question: Json) -> None:
    if "secrets" in question["start"]:
        return
    for key, name in (("start", "baseline"), ("target", "side")):
        _mask_item(question[key])
        question[name] = _masked_name(question[name])
    for change in question["changes"]:
        change["benchmark"] = _masked_name(change["benchmark"])
    for setting in question["settings"]:
        setting["name"] = without_secrets(setting["name"])


def _mask_bisection(plan: Json) -> None:
    if plan.get("installed"):
        _mask_item(plan["installed"])
    plan["skipped"] = {name: without_secrets(why) for name, why in plan.get("skipped", {}).items()}


def _mask_profile(profile: Json) -> None:
    missing = {name: without_secrets(why) for name, why in profile["missing"].items()}
    profile |= {
        "stacks": _with_masked_keys(profile["stacks"]),
        "missing": _with_masked_keys(missing),
    }


def _mask_roster(roster: Json) -> None:
    _mask_scripts(roster["choice"])
    _mask_plan(roster["experiment"])
    _mask_suite(roster["experiment"]["suite"])


def masked_sample(sample: "Sample") -> "Sample":
    """For a run whose files hold secrets, when its plan and suite have been read."""
    side, row = _masked_name(sample.side), _masked_name(sample.benchmark)
    error = without_secrets(sample.error)
    return msgspec.structs.replace(sample, side=side, benchmark=row, error=error)


def masked_boot(boot: "Boot") -> "Boot":
    """As `masked_sample`."""
    return msgspec.structs.replace(
        boot,
        side=_masked_name(boot.side),
        seconds_by_benchmark=_with_masked_keys(boot.seconds_by_benchmark),
        set_up_by_benchmark=_with_masked_keys(boot.set_up_by_benchmark),
        left_no_files=tuple(map(_masked_name, boot.left_no_files)),
    )


_BY_TYPE: dict[str, tuple[Callable[[Json], None], ...]] = {
    "Plan": (_plan, _mask_plan),
    "Boot": (_boot,),
    "Selection": (_benchmarks, _mask_suite),
    "Suite": (_benchmarks, _mask_suite),
    "ExplainPlan": (_question, _mask_question),
    "BisectPlan": (_mask_bisection,),
    "Profile": (_mask_profile,),
    "Roster": (_roster, _mask_roster),
}


def applied(text: str | bytes, kind: type) -> str | bytes:
    """JSON for this type, in today's form. If it is damaged, decoding it will say how."""
    if migrations := _BY_TYPE.get(kind.__name__):
        with contextlib.suppress(LookupError, TypeError, AttributeError, ValueError):
            stored = msgspec.json.decode(text)
            for migrate in migrations:
                migrate(stored)
            return msgspec.json.encode(stored)
    return text
