"""Bringing what a release stored into today's form, as it is read. No other code knows of it.

Each function changes decoded JSON in place, and leaves today's form alone.
"""

import contextlib
import re
from collections.abc import Callable
from typing import Any

import msgspec

from twinbench.stats import estimates

Json = dict[str, Any]

_EXPLAIN_ROUNDS = 8
_LONE_MODULE = re.compile(r"\A(cd /opt/twinbench/gobench/[^\s/]+\n)(?=sources=\$\(go list -deps)")


def _choice(flags: Json) -> Json:
    """Flags were stored as text."""
    choice = {key: value for key, value in flags.items() if key not in ("host", "vm", "wsl")}
    choice["vm_current"] = "vm" in flags
    choice["commands"] = [flags["command"]] if flags.get("command") else []
    for key, separator in (("only", ","), ("work", "\n")):
        if isinstance(flags.get(key), str):
            choice[key] = flags[key].split(separator)
    return choice | ({"releases": flags["wsl"], "backend": "wsl"} if "wsl" in flags else {})


def _plan(plan: Json) -> None:
    if "budget" not in plan:
        _plan_with_flags(plan)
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


def _benchmarks(holder: Json) -> None:
    for key in ("benchmarks", "picked_from", "standard", "quick"):
        for item in holder[key] if isinstance(holder.get(key), list) else ():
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
    if "budget" in roster:
        return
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


_BY_TYPE: dict[str, Callable[[Json], None]] = {
    "Plan": _plan,
    "Boot": _boot,
    "Selection": _benchmarks,
    "Suite": _benchmarks,
    "ExplainPlan": _question,
    "Roster": _roster,
}


def applied(text: str | bytes, kind: type) -> str | bytes:
    """JSON for this type, in today's form. If it is damaged, decoding it will say how."""
    if migrate := _BY_TYPE.get(kind.__name__):
        with contextlib.suppress(LookupError, TypeError, AttributeError, ValueError):
            migrate(stored := msgspec.json.decode(text))
            return msgspec.json.encode(stored)
    return text
