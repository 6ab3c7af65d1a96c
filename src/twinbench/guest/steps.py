"""Decodes the record of one step, and decides whether the step failed.

An exit status of 0 is not enough to pass: a pipeline may have failed, a program may be missing, or
work may still run in the background. `StepRecord.failure` checks all of these.
"""

import base64
from collections.abc import Mapping
from typing import NamedTuple, Self

import msgspec

from twinbench.core import limits, privacy
from twinbench.guest import long_output, pipelines
from twinbench.guest.remedies import (
    NO_SPACE,
)
from twinbench.guest.script import KEEP, STEPS, WARMUP
from twinbench.model import masking
from twinbench.model.run_data import Usage
from twinbench.model.suite import GO_ON_AFTER_FAILURES, Benchmark, is_own_status

DISK_FULL = "the disk is full"


class StepRecord(NamedTuple):
    """What the guest reported about one step, in its `output` and `step` records."""

    name: str
    side: int
    has_passed: bool  # as far as the runner can tell
    status: int
    elapsed: float
    # What the timer reported, as lines such as `real 1.25`. Empty if the step was not timed.
    times: str
    is_disk_full: bool
    usage: Usage | None
    digest: str  # of all its standard output, if the job asks for that
    output: str
    unmasked_output: str  # only for reading numbers; every other text has masks for secrets
    cut_output: bytes  # empty if `output` is all of it; else the last bytes, as they came
    errors: str
    failed_stages: str  # what the traps in its pipelines reported
    processes: str  # those that were running when its time ran out
    left_running: list[str]  # the programs that a timed step did not wait for

    @classmethod
    def parse(cls, fields: list[str], printed: list[str]) -> Self:
        """Reads the `fields` of a `step` record, and those `printed` in the `output` before it."""
        name, side, outcome, status, began, ended, times, disk, *packed = fields
        used, digest, *streams = printed
        (output, cut_output), (errors, _) = map(_end_of_stream, streams)
        failed_stages, (processes, left_running) = (
            unmasked_text(packed[0]),
            map(masked_text, packed[1:]),
        )
        if name not in (*STEPS, WARMUP, KEEP):
            raise ValueError(name)
        return cls(
            name=name,
            side=int(side),
            has_passed=outcome == "passed",
            status=int(status),
            elapsed=float(ended) - float(began),
            times=times.replace(":", " ").replace(",", "\n").strip(),
            is_disk_full=_is_disk_full(disk),
            usage=_parse_usage(used),
            digest=digest[1:],
            output=masking.hidden(output),
            unmasked_output=output,
            cut_output=cut_output,
            errors=masking.hidden(errors),
            failed_stages=failed_stages,
            processes=processes if status == "137" else "",
            left_running=list(dict.fromkeys(left_running.splitlines())),
        )

    def log(self, title: str) -> str:
        """Returns this step's part of the boot's log."""
        heading = f"== {title}: {self.name}, exit status {self.status}, {self.elapsed:.2f} s"
        texts = [heading, self.output, self.errors, self.times]
        if self.processes:
            texts += ["Running when the time ran out:", self.processes]
        return "".join(f"{text.rstrip()}\n" for text in texts if text)

    def failure(
        self, benchmark: Benchmark, files: Mapping[str, str], *, is_users_work: bool
    ) -> str:
        """Returns why the step failed, or "" if it did not.

        `files` has the text of the benchmark's script files, by name. `is_users_work` is false for
        unmeasured work and for twinbench's own small programs. Those may leave processes running,
        and a missing program fails them only if their own text names it.
        """
        is_run = self.name in ("run", WARMUP)
        script = benchmark.run if is_run else getattr(benchmark, self.name, "")
        subject = "it" if is_run else f"its {self.name} step"
        if self.processes:
            return f"{subject} timed out after {benchmark.timeout} s"
        if self.status == 137:
            return f"{subject} was killed"
        if self.name == "ready" and self.status != 127:
            return "what `prepare` started has ended, before `ready` succeeded"
        if self.has_bad_status(benchmark):
            return f"{subject} exited with status {self.status}"
        cause = pipelines.failure(script, files, self.failed_stages, self.errors)
        if (
            benchmark.ignore_failure
        ):  # which, unlike the user's `set +e`, excuses no missing program
            script = script.removeprefix(GO_ON_AFTER_FAILURES)
        cause = cause or self._unfinished_work([script, *files.values()], is_run and is_users_work)
        return cause if is_run or not cause else f"{subject} failed: {cause}"

    def has_bad_status(self, benchmark: Benchmark) -> bool:
        """Returns whether the step's exit status alone makes it fail."""
        is_ignored = benchmark.ignore_failure and self.name in ("run", WARMUP)
        return not is_own_status(self.status) if is_ignored else self.status != 0

    def _unfinished_work(self, scripts: list[str], is_sample: bool) -> str:
        """Returns why a step that exited with 0 has not done its work, or "" if it has."""
        name = pipelines.missing_program(scripts, self.errors, unless_expected=is_sample)
        if name := name or pipelines.missing_program(scripts, self.output, unless_expected=False):
            return f"`{name}` was not found"
        if self.left_running and is_sample:
            names = privacy.printable(", ".join(f"`{name}`" for name in self.left_running[:3]))
            return (
                f"it left {names} running in the background, so that work was not timed. End the "
                "script with `wait`, or start a server in a suite's `prepare`"
            )
        return ""

    def with_full_disk(self, cause: str) -> str:
        """Returns `cause`, with DISK_FULL before it if there are signs of a full disk."""
        if self.is_disk_full or NO_SPACE.search(self.errors):
            return f"{DISK_FULL}: {cause}"
        return cause


def masked_text(word: str) -> str:
    """Decodes a record's field of free text, and masks the secrets in it."""
    return masking.hidden(unmasked_text(word))


def unmasked_text(word: str) -> str:
    """Decodes such a field with no masks. Use it for facts and numbers, which a mask could hide."""
    return base64.b64decode(word[1:]).decode(errors="replace")


def commands_log(benchmark: Benchmark) -> str:
    """Returns the benchmark's sizes and scripts, as the log shows them before its first step."""
    lines = [f"== {benchmark.name}"]
    lines += [f"{name}={value}" for name, value in benchmark.sizes.items()]
    for step in ("build", *STEPS):
        if script := getattr(benchmark, step):
            lines += [f"{step}:", *(f"    {line}" for line in script.split("\n"))]
            if reason := pipelines.unwatched_reason(script):
                lines.append(f"A failure inside a pipeline cannot be noticed here, since {reason}.")
    return "".join(f"{line}\n" for line in lines)


def is_hang_or_crash(cause: str) -> bool:
    """Returns whether this cause of a failed sample is a timeout or a lost guest."""
    return cause.startswith("the guest ") or " timed out after " in cause


def _end_of_stream(word: str) -> tuple[str, bytes]:
    """Returns a stream's text, and also its raw bytes if the guest sent only the stream's end."""
    data = base64.b64decode(word[1:])
    text = data.decode(errors="replace")
    if len(data) < limits.GUEST_LOG_BYTES:
        return text, b""
    return long_output.without_cut_line(text), data


def _parse_usage(word: str) -> Usage | None:
    try:
        return msgspec.convert(word.split(","), Usage, strict=False)
    except msgspec.ValidationError:  # nothing counted this step
        return None


def _is_disk_full(disk: str) -> bool:
    """Reads the numbers from `stat -f` that the runner sends after a failed step."""
    numbers = [int(number) for number in disk.split(",") if number]
    if not numbers:
        return False
    free_blocks, block_size, free_files, files = numbers
    return free_blocks * block_size < limits.MIB or (files > 0 and free_files == 0)
