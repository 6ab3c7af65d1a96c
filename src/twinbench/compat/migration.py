"""Bringing JSON that an older release stored into today's form, as it is read.

`applied` is the entry point. It runs the migrations that `_BY_TYPE` lists for a type. Each one
changes the decoded JSON in place, and leaves today's form alone.

One release stored the values of secrets, and its bundles held an unkeyed digest in their place. The
`_mask_*` migrations replace both with masks. Samples, boots and logs can be masked only after the
plan and the suite have been read, because those say which values are secret. So `results/run.py`
calls separate functions for them.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from twinbench.model import masking
from twinbench.stats import estimates

if TYPE_CHECKING:  # the model imports this module, so a real import would be a cycle
    from twinbench.model.run_data import Boot, Sample

_Json = dict[str, Any]
_T = TypeVar("_T")

# An old `explain` run did not store its limit of rounds, and gets at least this one.
_EXPLAIN_ROUNDS = 8
# Matches the start of the script that older releases generated to prepare one Go module's build.
_LONE_MODULE = re.compile(r"\A(cd /opt/twinbench/gobench/[^\s/]+\n)(?=sources=\$\(go list -deps)")
_UNKEYED_MASK = re.compile(r"<secret ([0-9a-f]{6})>")
_SCRIPT_KEYS = ("run", "build", "prepare", "ready", "before", "cleanup", "command")
_LONGEST_NAME = 200  # a mask can make a name longer, so it is cut to this many characters


def migrate_json(text: str | bytes, kind: type) -> str | bytes:
    """Returns the stored JSON of this type in today's form.

    Damaged JSON is returned unchanged, so that the caller's decoding reports what is wrong.
    """
    if migrations := _BY_TYPE.get(kind.__name__):
        with contextlib.suppress(LookupError, TypeError, AttributeError, ValueError):
            stored = msgspec.json.decode(text)
            for migrate in migrations:
                migrate(stored)
            return msgspec.json.encode(stored)
    return text


def with_resolution(sample: "Sample", boot: "Boot | None", *, is_timed: bool) -> "Sample":
    """Returns the sample with a resolution, if an older release stored none and it is known.

    A boot without tb-timer timed its samples by busybox's `time`, which counts hundredths of a
    second.
    """
    if sample.resolution is None and is_timed and boot and "tool.tb-timer" not in boot.fingerprint:
        return msgspec.structs.replace(sample, resolution=0.01)
    return sample


def holds_secrets(loaded: Mapping[Path, object]) -> bool:
    """Whether any of these files holds a secret. `loaded` has each file's content as loaded.

    Loading replaces secrets by masks, so the sign is a mask that the file itself does not have.
    """
    return any(
        mask.encode() not in path.read_bytes()
        for path, content in loaded.items()
        for mask in masking.masks_in(content)
    )


def without_secrets(text: str) -> str:
    """Returns a log or message with masks. The run's plan and suite must have been read."""
    return masking.hidden(_with_keyed_masks(text))


def masked_sample(sample: "Sample") -> "Sample":
    """Returns a sample with masks. The run's plan and suite must have been read."""
    side, row = _masked_name(sample.side), _masked_name(sample.benchmark)
    error = without_secrets(sample.error)
    return msgspec.structs.replace(sample, side=side, benchmark=row, error=error)


def masked_boot(boot: "Boot") -> "Boot":
    """Returns a boot's record with masks. The run's plan and suite must have been read."""
    return msgspec.structs.replace(
        boot,
        side=_masked_name(boot.side),
        seconds_by_benchmark=_with_masked_keys(boot.seconds_by_benchmark),
        set_up_by_benchmark=_with_masked_keys(boot.set_up_by_benchmark),
        left_no_files=tuple(map(_masked_name, boot.left_no_files)),
    )


def _options_from_flags(flags: _Json) -> _Json:
    """Returns today's options for flags that were stored as text."""
    choice = {key: value for key, value in flags.items() if key not in ("host", "vm", "wsl")}
    choice["vm_current"] = "vm" in flags
    choice["commands"] = [flags["command"]] if flags.get("command") else []
    for key, separator in (("only", ","), ("work", "\n")):
        if isinstance(flags.get(key), str):
            choice[key] = flags[key].split(separator)
    return choice | ({"releases": flags["wsl"], "backend": "wsl"} if "wsl" in flags else {})


def _migrate_method(holder: _Json) -> None:
    """Replaces a method's name by its settings.

    The names were "whole", "turns" and "spread". Each method added to the one before it.
    """
    name = holder["method"]
    added_last = ("divides_rounds", "mixes_benchmarks", "times_controls", "isolates_lone_side")
    holder["method"] = {"pairs_samples": name != "whole"} | dict.fromkeys(
        added_last, name == "spread"
    )


def _migrate_plan(plan: _Json) -> None:
    if "budget" not in plan:
        _migrate_plan_with_flags(plan)
    if isinstance(plan.get("method"), str):
        plan["bisects_cautiously"] = plan["method"] == "spread"
        _migrate_method(plan)
    if timing := plan.pop("timing", None):
        plan["times_in_hundredths"] = timing["in_hundredths"]
        plan["timed_with_traps"] = timing["traps"] != "none"


def _migrate_plan_with_flags(plan: _Json) -> None:
    """Migrates the oldest plans, which had flags and separate limits in place of a budget."""
    kind, flags, seconds = plan.get("kind"), plan.get("flags", {}), plan.get("time") or None
    budget = {key: plan[key] for key in ("rounds", "max_rounds", "threshold") if key in plan}
    if kind == "explain":
        budget["max_rounds"] = max(plan["rounds"], _EXPLAIN_ROUNDS)
    plan["budget"] = budget | {"seconds": seconds}
    plan["method"] = "turns" if seconds or kind == "bisect" else "whole"
    plan["choice"], plan["host_label"] = _options_from_flags(flags), flags.get("host", "")
    # The release that brought the seed also began to watch pipelines.
    plan["timing"] = {"traps": "none" if plan.get("seed") is None else "all", "in_hundredths": True}
    plan["seed"] = plan.get("seed") or 0


def _migrate_boot(boot: _Json) -> None:
    """Marks the facts that a boot from the first release cannot be trusted for.

    That release recorded neither the power mode nor the battery saver, and it checked fewer VM
    settings for `vm.not_enforced`.
    """
    if "unknown_facts" not in boot and "host.power_mode" not in boot["fingerprint"]:
        boot["unknown_facts"] = ["host.power_mode", "host.battery_saver", "vm.not_enforced"]


def _benchmarks_in(holder: _Json) -> Iterator[_Json]:
    for key in ("benchmarks", "picked_from", "standard", "quick"):
        yield from holder[key] if isinstance(holder.get(key), list) else ()


def _migrate_benchmarks(holder: _Json) -> None:
    for item in _benchmarks_in(holder):
        if item.get("direction_stated") is None:
            # A direction was stated if it is not the one that was chosen for its unit.
            is_rate = item.get("unit", "s").lower().replace(" ", "").endswith(("/s", "/sec"))
            item["direction_stated"] = item.get("higher_is_better", False) != is_rate
        # Today's script has one more line but does the same work, so it must not count as an edit.
        item["prepare"] = _LONE_MODULE.sub("\\1IFS='\n'\n", item.get("prepare", ""))


def _migrate_explain_plan(plan: _Json) -> None:
    """Adds each change's estimate. Older releases stored the medians of both sides' rounds."""
    for change in plan["changes"]:
        if "whole" not in change:
            change["whole"] = tuple(estimates.unpaired(change["baseline"], change["side"]))


def _budget_from_length(length: _Json) -> _Json:
    rounds = length["rounds"] or 3
    return {
        "rounds": rounds,
        "max_rounds": 1000 if length["time"] else length["max_rounds"] or rounds,
        "seconds": length["time"],
        "threshold": length["threshold"] or 4,
    }


def _migrate_roster(roster: _Json) -> None:
    if "budget" not in roster:
        _migrate_roster_with_flags(roster)
    if isinstance(roster["experiment"]["method"], str):
        _migrate_method(roster["experiment"])


def _migrate_roster_with_flags(roster: _Json) -> None:
    old, keywords = roster["experiment"], roster["keywords"]
    roster["budget"], roster["choice"] = (
        _budget_from_length(roster["length"]),
        _options_from_flags(keywords),
    )
    for member in roster["members"]:
        member["finished"] = member["finished"] and _budget_from_length(member["finished"])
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
        _options_from_flags(old["flags"]),
        "turns" if roster["length"]["time"] else "whole",
    )


def _with_keyed_masks(text: str) -> str:
    """Replaces the unkeyed masks of old bundles by today's masks."""
    return _UNKEYED_MASK.sub(lambda found: masking.mask_of_digest(found[1]), text)


def _masked_name(name: str) -> str:
    """Masks the secrets in the name of a side or row, which may be named after its command."""
    masked = masking.masked_command(name) if " " in name else name
    return masked[:_LONGEST_NAME].strip()


def _with_masked_keys(by_name: dict[str, _T]) -> dict[str, _T]:
    return {_masked_name(name): value for name, value in by_name.items()}


def _mask_item(item: _Json) -> None:
    """Masks a side or a benchmark. One with the key `secrets` is in today's form already."""
    if "secrets" in item:
        return
    _mask_scripts(item)
    variables = item.get("env") or item.get("sizes") or {}
    for name, value in variables.items():
        if f"{name}={value}" not in item["name"].split(" "):  # a value of --vary is no secret
            variables[name] = masking.masked_variable(name, _with_keyed_masks(value))
    item["name"] = _masked_name(item["name"])


def _mask_scripts(holder: _Json) -> None:
    """Masks the shell commands of a side, a benchmark or a run's options."""
    holder |= {key: masking.masked_command(holder[key]) for key in _SCRIPT_KEYS if key in holder}
    if "commands" in holder:
        holder["commands"] = list(map(masking.masked_command, holder["commands"]))


def _mask_plan(plan: _Json) -> None:
    """Masks a run's plan, or the experiment of a roster."""
    if not any("secrets" in side for side in plan["sides"]):
        _mask_scripts(plan.get("choice", {}))
    for side in plan["sides"]:
        _mask_item(side)


def _mask_suite(holder: _Json) -> None:
    for item in _benchmarks_in(holder):
        _mask_item(item)


def _mask_explain_plan(plan: _Json) -> None:
    if "secrets" in plan["start"]:
        return
    for key, name in (("start", "baseline"), ("target", "side")):
        _mask_item(plan[key])
        plan[name] = _masked_name(plan[name])
    for change in plan["changes"]:
        change["benchmark"] = _masked_name(change["benchmark"])
    for setting in plan["settings"]:
        setting["name"] = without_secrets(setting["name"])


def _migrate_bisect_plan(plan: _Json) -> None:
    """An older release told a failed build from other reasons to skip a side only by its words."""
    skipped = plan.get("skipped", {}).items()
    failed = [name for name, why in skipped if why.startswith("it does not build")]
    plan.setdefault("failed_builds", failed)


def _mask_bisect_plan(plan: _Json) -> None:
    if plan.get("installed"):
        _mask_item(plan["installed"])
    plan["skipped"] = {name: without_secrets(why) for name, why in plan.get("skipped", {}).items()}


def _mask_profile(profile: _Json) -> None:
    missing = {name: without_secrets(why) for name, why in profile["missing"].items()}
    profile |= {
        "stacks": _with_masked_keys(profile["stacks"]),
        "missing": _with_masked_keys(missing),
    }


def _mask_roster(roster: _Json) -> None:
    _mask_scripts(roster["choice"])
    _mask_plan(roster["experiment"])
    _mask_suite(roster["experiment"]["suite"])


# The migrations for each stored type, by its name, in the order in which they run.
_BY_TYPE: dict[str, tuple[Callable[[_Json], None], ...]] = {
    "Plan": (_migrate_plan, _mask_plan),
    "Boot": (_migrate_boot,),
    "Selection": (_migrate_benchmarks, _mask_suite),
    "Suite": (_migrate_benchmarks, _mask_suite),
    "ExplainPlan": (_migrate_explain_plan, _mask_explain_plan),
    "BisectPlan": (_migrate_bisect_plan, _mask_bisect_plan),
    "Profile": (_mask_profile,),
    "Roster": (_migrate_roster, _mask_roster),
}
