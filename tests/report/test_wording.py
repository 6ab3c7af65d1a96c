"""What a reader is told, in each format."""

import html
import re
from types import SimpleNamespace

import msgspec
import pytest

import twinbench
from tests.kit import runs, write
from twinbench.model import vm
from twinbench.model.run_data import HostState, Profile, Usage
from twinbench.model.suite import Metric
from twinbench.model.work import Work
from twinbench.report import wording
from twinbench.results.run import save_profile
from twinbench.stats import estimates

JSON = ("compare", "--format", "json")
FOR_PEOPLE = ["text", "markdown", "html"]
STEADY, FAST, WIDE = [100, 101, 99], [161, 163, 159], [96, 104, 109]


def read(form, **options):
    """The report's words, without the marks of its format."""
    text = twinbench.compare(**options).render(form, verbose=True)
    if form == "html":
        text = html.unescape(re.sub(r"<[^>]*>", " ", text.partition("<body>")[2]))
    return " ".join(re.sub(r"[\\*#|]", "", text).split())


def alone(name, values, load=0.0, control=0.01, stolen=0.0, **more):
    run = runs.make({name: values}, seed=1, **more)
    for boot in list(run.boots.values()):
        host = HostState(load, 4, control, "kind")
        run.save_boot(msgspec.structs.replace(boot, host=host, stolen=stolen))
    return run


@pytest.mark.parametrize("form", FOR_PEOPLE)
def test_it_opens_with_the_conclusion_and_has_the_date_commands_and_ranges(cli, form):
    old = dict.fromkeys(("up", "down", "level", "noisy", "broken"), STEADY)
    new = {"up": FAST, "down": [50, 51, 49], "level": STEADY, "noisy": WIDE, "broken": [None] * 3}
    run = runs.make({"old": old, "new": new}, settings={"new": {"env": {"GOGC": "200"}}})
    for boot in list(run.boots.values()):
        run.save_boot(msgspec.structs.replace(boot, started=1_700_000_000 + 60 * boot.number))
    text = read(form)
    assert text.removeprefix("Benchmarks: new against old ").startswith(
        "'new' is 2.00x slower than 'old' in down and 1.61x faster in up. Of the other 3 rows, 1 "
        "is the same within 4%, 1 is unsure and 1 failed."
    )
    assert "The sides differ in env.GOGC (200, only on 'new')." in text
    assert "unsure: 14% slower to 21% faster" in text
    assert text.count("--max-rounds 12") == (form != "markdown")
    assert "2023-11-14 22:14 to 22:19 UTC" in text
    assert "noisy work 1" in text
    assert "99 ops/s to 101 ops/s" in text


@pytest.mark.parametrize(
    ("low", "high", "is_rate", "said"),
    [
        (1 / 1.03, 1.09, True, "3% slower to 9% faster"),
        (1 / 1.03, 1.09, False, "9% slower to 3% faster"),
        (1.029, 1.041, True, "2% to 5% faster"),
        (1.02, 2.51, False, "1.02x to 2.6x slower"),
        (1e-200, 1e200, True, "over 1000x slower to over 1000x faster"),
        (1 / 1.009, 1 + 1e-12, True, "up to 1% slower"),
        (1, 1, True, "no change"),
    ],
)
def test_an_interval_in_words(low, high, is_rate, said):
    row = Metric("row", "ops/s" if is_rate else "s", is_rate)
    assert wording.interval(SimpleNamespace(low=low, high=high), row, 4) == said


def test_the_values_shown_give_the_ratio_with_three_sides(cli):
    runs.make({"a": [10, 11, 40], "b": [2, 9, 10], "c": [30, 31, 90], "zero": [0, 1, 2]})
    report = cli(*JSON).json()
    a, b, c, _ = (item["typical"] for item in report["measurements"])
    assert [row["ratio"] for row in report["comparisons"][:2]] == pytest.approx([b / a, c / a])
    assert "a 11 ops/s 10 ops/s to 40 ops/s b 9 ops/s 2 ops/s to 10 ops/s" in read("text")


def test_a_row_beyond_the_band_that_does_not_stand_out_says_so(cli):
    level = {f"r{number}": STEADY for number in range(20)}
    runs.make({"a": level | {"x": [100, 103, 97]}, "b": level | {"x": [115, 118, 112]}})
    assert cli(*JSON).json()["comparisons"][-1]["unsure_because"] == "chance"
    assert "unsure: 7% to 23% faster, but that may be chance" in cli("compare").words


@pytest.mark.parametrize(("seconds", "longer"), [(300, "20m"), (100, "400s")])
def test_paired_turns_are_named_and_durations_are_exact(seconds, longer):
    runs.make({"a": STEADY, "b": WIDE}, time=seconds)
    text = read("text")
    assert "from samples that the sides took in turns" in text
    assert re.search(rf"for longer: twinbench bench --resume \S+ --time {longer}\b", text)
    assert f"twinbench bench --time {seconds}s" in text


@pytest.mark.parametrize("form", FOR_PEOPLE)
def test_a_row_that_reaches_zero(cli, form):
    runs.make({"a": [2] * 3, "b": [0] * 3}, unit="allocs/op")
    assert re.search("(2 allocations|from 2 to) 0 allocations", read(form))
    assert "'b' has less than 'a' in perf/pipe." in read(form)


@pytest.mark.parametrize("form", [*FOR_PEOPLE, "benchstat", "csv"])
def test_a_changed_machine_comes_first_with_its_figures(cli, form):
    alone("old", FAST)
    alone("new", STEADY, load=3.2, control=0.02, stolen=0.3)
    text = read(form)
    said = (
        "The machine itself changed between 'old' and 'new': other programs kept 0.0 processors "
        "busy, then 3.2; other virtual machines took 0% of the processor time, then 30%; a fixed "
        "task that twinbench times on the host took 10 ms, then 20 ms."
    )
    assert text.count(said) == 1
    assert form == "csv" or text.startswith(said)
    assert form not in FOR_PEOPLE or "slower, but a change in the machine could" in text
    assert cli(*JSON).json()["warnings"][0].startswith(said)


def test_forced_comes_before_a_changed_machine(cli):
    named = [alone("a", FAST).folder, alone("b", FAST, load=3, image="b").folder]
    assert re.match(r"FORCED.*\. The machine itself", read("text", runs=named, force=True))


def test_a_pair_with_no_record_of_the_host_cannot_be_checked(cli):
    runs.make({"released": STEADY})
    alone("new", FAST)
    assert re.search("Side 'released' was measured by .* cannot be checked", cli("compare").words)


def test_a_busy_host_is_a_warning_unless_the_sides_took_turns(cli):
    alone("calm", STEADY, results="calm")
    assert cli(*JSON, "--results", "calm").json()["warnings"] == []
    alone("busy", STEADY, load=3)
    assert "other programs kept 3.0 of its 4 processors busy" in cli("compare").words
    run = runs.make({"a": STEADY, "b": FAST})
    for boot in list(run.boots.values()):
        run.save_boot(msgspec.structs.replace(boot, host=HostState(3, 4, 0.01, "kind")))
    assert cli(*JSON).json()["warnings"] == []


def test_a_setting_that_was_not_enforced_is_not_listed_and_warns_only_if_it_was_chosen(cli):
    facts = {"*": {"vm.not_enforced": "memory, firewall"}}
    runs.make({"a": STEADY, "b": FAST}, facts=facts)
    assert not re.search("memory|firewall|Warning", read("text"))
    larger = {"b": {"vm": vm.DEFAULTS | {"memory": "8GB"}}}
    runs.make({"a": STEADY, "b": FAST}, facts=facts, settings=larger)
    text = read("text")
    assert "did not enforce memory." in text
    assert "8GB" not in text


@pytest.mark.parametrize(
    ("rounds", "expected"),
    [
        ([[100, 101], [102, 99], [400, 410]], True),
        ([[100, 101, 900], [102, 99, 100], [98, 100, 101]], False),  # only one sample
        ([[100], [200], [700]], False),  # all are scattered
        ([[100]] * 300 + [[900]], False),  # too few of them to matter
    ],
)
def test_only_a_round_that_misleads_is_far_out(rounds, expected):
    assert estimates.has_outlying_round(rounds) is expected


@pytest.mark.parametrize("form", [*FOR_PEOPLE, "benchstat", "json"])
def test_an_assumed_direction_is_stated_with_the_way_to_set_it(cli, form):
    runs.make({"a": STEADY, "b": FAST}, unit="widgets")
    text = read(form)
    assert "better for the unit 'widgets', so a change in perf/pipe gets no verdict" in text
    assert ("write 'better: higher' or 'better: lower'" in text) == (form != "markdown")
    write("s.csv", "side,round,benchmark,value,unit\na,1,x,5,widgets\n")
    assert ("add a column 'better'" in read(form, samples="s.csv")) == (form != "markdown")


def test_a_row_that_the_baseline_lacks_is_not_called_unsure(cli):
    steady = [100, 100.1, 99.9]
    runs.make({"old": {"both": steady}})
    runs.make({"new": {"both": steady, "added": steady}})
    assert "1 is the same within 4% and 1 has no verdict." in cli("compare").words


def on_host(host, new, old=STEADY, cpu="", **more):
    facts = {"*": {"host.id": host, "host.cpu": cpu or f"CPU-{host}"}}
    return runs.make({"old": old, "new": new}, facts=facts, **more)


def test_hosts_that_agree_are_counted(cli):
    for host in "abc":
        on_host(host, FAST)
    assert cli("compare").words.startswith("Across 3 hosts, 'new' is 1.61x faster than 'old'")


def test_hosts_that_disagree_come_first(cli):
    on_host("a", FAST)
    on_host("b", [50, 50.5, 49.5])
    assert cli("compare").words.startswith(
        "It depends on the machine: 'new' is 1.61x faster on CPU-a and 2.00x slower on CPU-b, in "
        "perf/pipe."
    )


def test_hosts_that_disagree_for_no_recorded_reason(cli):
    for host in "abc":
        on_host(host, FAST, cpu="CPU")
        on_host(host.upper(), [50, 50.5, 49.5], cpu="CPU")
    assert "No recorded fact separates" in cli("compare").words


def test_a_warning_names_the_hosts_that_it_is_about():
    for host in "abc":
        for version, values in ("2", STEADY), ("3", FAST):
            facts = {"*": {"host.id": host, "host.cpu": f"CPU-{host}", "wsl.version": version}}
            alone(version, values, load=3 if (host, version) == ("c", "3") else 0, facts=facts)
    text = read("text")
    assert text.startswith("On CPU-c: The machine itself changed")
    assert "leaves out CPU-c" in text


def test_a_row_that_leaves_zero_on_several_hosts():
    for host in "abc":
        on_host(host, [5] * 3, old=[0] * 3, unit="s")
    assert "from 0 s to 5 s" in read("html")


@pytest.mark.parametrize(
    ("facts", "values", "said"),
    [
        ({"host.power": "battery"}, FAST, "on battery"),
        ({"accelerator": "tcg"}, FAST, "emulated"),
        ({}, [30, 115, 110], "One round of perf/pipe is far from the others"),
        ({}, [[161, None], 163, 159], "On 'b', 1 sample of perf/pipe failed: it printed no rate"),
    ],
)
def test_a_warning_about_the_measuring(cli, facts, values, said):
    runs.make({"a": STEADY, "b": values}, facts={"*": facts})
    [warning] = cli(*JSON).json()["warnings"]
    assert said in warning


def test_the_caveats_of_a_before_and_after(cli):
    first = runs.make({"a": STEADY}, facts={"*": {"host.power_plan": "Low", "wsl.version": "2"}})
    runs.make({"b": FAST}, facts={"*": {"host.power_plan": "Best", "wsl.version": "3"}})
    brief, verbose = cli("compare").words, read("text")
    assert "differ in wsl.version (from 2 to 3) and host.power_plan (from Low to Best)" in brief
    assert "drift could not be taken out" in brief
    assert "but not its cause" in verbose
    assert "Sides 'a' and 'b' were measured on only one occasion" in verbose
    restarted = {"host.booted": str(int(first.boots[3].started) + 1)}
    runs.make({"a": STEADY}, facts={"*": first.boots[1].fingerprint | restarted})
    assert "Side 'b' was measured on only one occasion" in read("text")


def test_sides_from_different_hosts():
    for host in "ab":
        runs.make({host: STEADY}, facts={"*": {"host.id": host}})
    assert "measured on different hosts" in read("text", baseline="a")


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_a_forced_comparison_says_so_in_its_first_line(form):
    named = [runs.make({image: STEADY}, image=image).folder for image in "ab"]
    assert "FORCED" in twinbench.compare(runs=named, force=True).render(form).splitlines()[0]


def test_a_row_that_new_rounds_may_never_settle():
    runs.make({"old": [100, 110, 90]}, facts={"*": {"wsl.version": "2"}})
    runs.make({"new": [108, 111, 105]}, facts={"*": {"wsl.version": "3"}})
    assert twinbench.compare().comparisons[0].advice == "new rounds may never settle it"


def test_the_same_value_set_another_way():
    order = "page_reporting.page_reporting_order"
    facts = {
        "*": {"page_reporting_order": "5", "kernel.cmdline": "panic=-1"},
        "b": {"kernel.cmdline": f"panic=-1 {order}=5"},
    }
    runs.make({"a": STEADY, "b": FAST}, facts=facts)
    assert f"The same value set another way: kernel argument {order} is 5" in read("markdown")


def test_an_edited_benchmark_and_a_row_that_one_side_lacks(cli):
    old = runs.make({"a": {"edited": STEADY, "later": STEADY, "gone": STEADY}})
    runs.make({"b": {"edited": STEADY, "later": STEADY}}, loops={"edited": 2})
    text = cli("compare").words
    assert f"Left out edited of {old.plan.id}" in text
    assert "differ in the definition of the benchmark edited" in text
    assert "only 'a' has it" in text


def test_a_skipped_benchmark():
    run = runs.make({"a": STEADY, "b": FAST})
    run.update_suite(msgspec.structs.replace(run.suite, skipped={"start": "it has no overlay"}))
    assert "Skipped start: it has no overlay." in read("text")


def test_a_value_that_was_stored_without_its_scale():
    run = runs.make({"old": STEADY}, unit="IOPS")
    write(run.log_path(1), "== perf/pipe: run, exit status 0, 1.00 s\n100k\n")
    text = read("text", force=True)
    assert re.search("Do not trust perf/pipe: .* stored '100k' as 100 instead of 100000", text)


def test_an_edited_folder_is_named():
    settings = {side: {"work": Work("project", side * 64, side * 64, 1)} for side in "ab"}
    runs.make({"a": STEADY, "b": FAST}, settings=settings)
    assert "The sides differ in the files of project." in read("text")


def counted(user=0.6, system=0.2, major_faults=0, **more):
    """Returns a run whose side `new` used these amounts. The defaults are those of side `old`."""
    amounts = {"old": (0.6, 0.2, 0), "new": (user, system, major_faults)}
    times = {side: [[own[0] + own[1]] * 4] * 3 for side, own in amounts.items()}
    run = runs.make(times, unit="s", **more)
    (run.folder / "samples.jsonl").write_bytes(b"")
    for sample in list(run.samples):
        *seconds, faults = amounts[sample.side]
        usage = Usage(sample.value, *seconds, 1000, faults, 5, 5)
        run.add([msgspec.structs.replace(sample, usage=usage)])
    return run


def test_the_counters_that_moved_and_those_that_did_not(cli):
    counted(system=0.58, major_faults=40)
    assert (
        "Why perf/pipe changed: Per sample, kernel time rose from 200 ms to 580 ms and page "
        "faults that read the disk rose from 0 to 40. Page faults and user time stayed the same."
    ) in cli("compare").words


FOUR = dict.fromkeys(("app;steady", "app;f", "app;g", "app;h"), 2000)
GROWN = FOUR | {"app;f": 6000, "app;g": 4400, "app;h": 3600}


@pytest.mark.parametrize(
    ("old", "new", "has_kernel", "said"),
    [
        (
            FOUR,
            GROWN,
            True,
            "changed by +800 ms: +400 ms in f, +240 ms in g, +160 ms in h and +0 ms elsewhere.",
        ),
        (
            FOUR,
            {"app;steady": 2000, "app;f": 12000, "app;g": 2000},
            True,
            "changed by +800 ms: +1,000 ms in f, -200 ms in h (seen only on old) and +0 ms",
        ),
        (FOUR, GROWN, True, "Time in the hypervisor"),
        (FOUR, GROWN, False, "Profiling the kernel was not permitted"),
        ({"app;clear_[k]": 4000}, {"app;f": 4000}, True, "clear (kernel, seen only on old)"),
    ],
)
def test_the_functions_that_changed(cli, old, new, has_kernel, said):
    run = counted(user=1.4)
    for side, stacks in ("old", old), ("new", new):
        save_profile(run, side, Profile(stacks={"perf/pipe": stacks}, has_kernel=has_kernel))
    assert said in cli("compare").words


@pytest.mark.parametrize("form", FOR_PEOPLE)
def test_a_profile_from_the_local_backend_has_no_word_of_a_hypervisor(form):
    run = counted(user=1.4, settings={side: {"backend": "local"} for side in ("old", "new")})
    for side, stacks in ("old", FOUR), ("new", GROWN):
        save_profile(run, side, Profile(stacks={"perf/pipe": stacks}, has_kernel=True))
    text = read(form)
    assert "f 200 ms 600 ms +400 ms" in text
    assert "(elsewhere) +0 ms (sum) +800 ms" in text
    assert "hypervisor" not in text
