"""The text of every warning that a report can carry. checks.py decides which of them apply."""

import enum
from typing import Literal

import msgspec

# Where a warning is shown. An alert comes before the conclusion, and a plain warning after the
# table. A detail is left out of the brief text.
Weight = Literal["alert", "warning", "detail"]


class ReportWarning(msgspec.Struct, frozen=True):
    """One warning, with its blanks filled in.

    The fact and the remedy are separate because a Markdown report shows only the fact: it is posted
    for people who did not measure, and cannot act on the remedy.
    """

    kind: str  # the name of its `WarningKind`, in lower case
    weight: Weight
    fact: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.fact} {self.remedy}".rstrip()

    def on(self, hosts: str) -> "ReportWarning":
        """Returns the warning with the names of the hosts that it applies to in front."""
        return msgspec.structs.replace(self, fact=f"On {hosts}: {self.fact}")


class WarningKind(enum.Enum):
    """Each member is a template: a fact, its remedy, and a weight if it is not "warning".

    Call a member with a keyword for each blank to get a `ReportWarning`. The members' names appear
    in the JSON as `kind`, so they must not change.
    """

    FORCED = "FORCED comparison of sides that are not alike: {reasons}.", "", "alert"
    MACHINE_CHANGED = (
        "The machine itself changed between '{baseline}' and '{side}': {figures}. A difference "
        "that this could explain is reported as unsure.",
        "Measure again with the machine in the same state, and otherwise idle.",
        "alert",
    )
    COARSE_BASELINE = (
        "As a baseline, this run is too noisy to show a change of {change:.0%} in {count} of its "
        "{rows}, and it cannot be measured again after an upgrade.",
        "Close other programs, and add rounds now:",
        "alert",
    )
    MEASURED_APART = (
        "The sides were measured at different times. That can show a change, but not its cause.",
        "To find the cause, measure both in one run with --sides, or let `explain` switch the "
        "settings one by one.",
        "detail",
    )
    NOT_INTERLEAVED = (
        "The sides did not take turns, so a drift in the machine's speed would look like a change.",
        "To confirm the result, measure both in one run of `bench`.",
    )
    OTHER_HOSTS = (
        "The sides were measured on different hosts.",
        "Unless you want to compare the machines, measure both sides on one of them.",
    )
    NO_HOST_RECORD = (
        "{sides_were} measured by a twinbench that kept no record of the host's load and speed, "
        "so a change in the machine itself cannot be checked.",
        "Measure again if you can.",
    )
    OTHER_CONTROLS = (
        "The runs timed different tasks to measure the host's own speed, so a change in it "
        "cannot be checked.",
        "Use one version of twinbench and of Python for all sides.",
    )
    BUSY_HOST = (
        "Side '{side}' was measured on a busy host: other programs kept {load:.1f} of its "
        "{processors} processors busy.",
        "Close them, and measure again.",
    )
    ONE_SITTING = (
        "{sides_were} measured on only one occasion, and a machine's speed drifts by the hour.",
        "Restart the machine and measure again. Both runs will count.",
        "detail",
    )
    ON_BATTERY = "{sides_were} measured on battery.", "Plug the machine in and measure again."
    BACKEND_REMARK = "{sides_were} {remark}", "Use a host with working KVM."
    BACKEND_NOTE = "The backend warned: {note}", "Check that this does not affect the result."
    NOT_ENFORCED = (
        "The backend did not enforce {keys}.",
        "If that matters, choose one that does with --backend.",
    )
    MITIGATIONS_OFF = (
        "{sides_were} measured with mitigations=off{effect}. That setting is for measuring only: "
        "it lets programs read memory that is not theirs.",
        "Do not use it for your everyday work.",
    )
    HASTY_FIRST_TOUCH = (
        "The sides differ in the kernel's page reporting order. c/memcpy-first-touch does not wait "
        "long enough for all freed pages to return to the host.",
        "To measure page reporting, use --suite page-reporting.",
    )
    WRONG_CLOCK = (
        "On side '{side}' {problem}. Its times may be wrong by the same amount, so a difference "
        "that this could explain gets no verdict.",
        "Keep the machine awake, and measure again.",
    )
    FAILED_SAMPLES = (
        "On {sides}, {samples} of {rows} failed: {error}.",
        "The output is in the files boots/*.log in the run's folder.",
    )
    FAILED_SAMPLES_IN_FILE = FAILED_SAMPLES[0], "Measure it again."
    ASSUMED_DIRECTION = (
        "It is not known which way is better for the unit '{unit}', so a change in {rows} gets no "
        "verdict.",
        "To set the direction, write 'better: higher' or 'better: lower' in the suite.",
    )
    ASSUMED_DIRECTION_IN_FILE = (
        ASSUMED_DIRECTION[0],
        "To set the direction, add a column 'better' with higher or lower to a CSV file, or a "
        "line such as 'Unit {unit} better=higher' to the output of 'go test -bench'.",
    )
    FAR_ROUND = (
        "One round of {rows} is far from the others. It still counts in the result.",
        "Close other programs and add rounds.",
    )
    MISREAD = (
        "Do not trust {wrong.row}: in run {run}, {wrong.cause}.",
        "Measure it again, or copy the numbers from boots/*.log into a file for --samples.",
    )
    DAMAGED_LINES = (
        "Run {run} has {lines} of samples that cannot be read.",
        "Resume the run to measure what is missing.",
    )
    LATEST_LEFT_OUT = "The latest run, {run}, is left out: {why}", ""
    ONE_SIDED_HOSTS = "Only one side was measured on {hosts}.", "Measure the other one there too."
    HOSTS_LEFT_OUT = (
        "The combined ratio of {rows} leaves out {hosts}, where there were too few rounds or the "
        "machine itself changed.",
        "Measure again there.",
    )

    def __init__(self, fact: str, remedy: str, weight: Weight = "warning") -> None:
        self._texts, self._weight = (fact, remedy), weight

    def __call__(self, **blanks: object) -> ReportWarning:
        fact, remedy = (text.format(**blanks) for text in self._texts)
        return ReportWarning(self.name.lower(), self._weight, fact, remedy)
