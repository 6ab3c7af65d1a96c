"""The runner in a real guest: under each shell, and with and without its compiled helper."""

import shutil
import tarfile
from collections import defaultdict
from pathlib import Path

import pytest

from tests.kit import ALPINE_DATA, programs
from tests.kit.archives import program, symlink
from twinbench.backends.local import Local
from twinbench.building import build, environment
from twinbench.core.errors import TwinbenchError
from twinbench.guest import script
from twinbench.guest.script import BootJob
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark

pytestmark = pytest.mark.needs("namespaces")
SIDE = Side(name="a", backend="local", env={"V": "1"})
PARTNER = Side(name="b", backend="local", env={"V": "2"})


def installed(tiny, workspace, kind):
    if kind == "dash":
        tiny.base["bin/dash"] = program(Path(shutil.which("dash")).read_bytes())
        tiny.base["bin/sh"] = symlink("dash")
        tiny.base |= programs.stand_in_compiler()
    if kind == "alpine":
        with tarfile.open(next(ALPINE_DATA.glob("alpine-minirootfs-*"))) as archive:
            for name in ("bin/busybox", "lib/ld-musl-x86_64.so.1"):
                tiny.base[name] = program(archive.extractfile(f"./{name}").read())
    tiny.publish()
    backend = Local(workspace)
    backend.install(build.build(environment.find("env.yaml"), workspace))
    return backend


@pytest.fixture(
    params=[
        pytest.param("dash", marks=pytest.mark.needs("dash", "gcc")),
        pytest.param("alpine", marks=pytest.mark.needs("shared")),
    ]
)
def backend(request, tiny, workspace):
    return installed(tiny, workspace, request.param)


@pytest.fixture
def with_gcc(tiny, workspace):
    return installed(tiny, workspace, "dash")


def counting(name, run, **more):
    return Benchmark(name=name, run=run, read="number", unit="n", **{"samples": 1} | more)


def boot(backend, benchmarks, **more):
    with backend.boot(BootJob(SIDE, benchmarks, (), **more)) as guest:
        return guest.records.fingerprint(), list(guest.records.steps()), guest.records


def samples(steps):
    found = defaultdict(list)
    for step in steps:
        if step.readings:
            found[step.benchmark.name].append((step.side, step.readings[0], step.last))
    return found


PASSING = [
    "busybox yes | busybox head -n 1",
    "while :; do echo y; done | busybox head -n 1",
    "(trap '' PIPE; busybox seq 99999 || { echo Broken pipe >&2; exit 1; }) | read x",
    "echo a | busybox grep b | busybox wc -l",
    "busybox timeout 0.1 busybox sleep 5 | busybox cat",
    "if false | true; then :; fi; false | true || :; ! absent | false; x=$(absent | : || :)",
    "f() { absent | true; }; g() { f; }; until g; do :; done",
    "set +e; false | busybox cat",
    'for n in 1 2; do [ $n = 1 ] && echo "$n"; done | busybox cat',
    "busybox cat <<E | busybox grep -qx 'a | b'\na | b\nE",
    "case a in a | b) echo '|' \"|\" \\| ${V#|} $((1 | 2)) | busybox grep -qx '| | | 1 3';; esac",
    "/bin/sh -c 'kill $$' | busybox cat & wait",
    "f() { echo $1 | busybox grep -qx x; }; f x # | absent",
    "absent || :",
]
FAILING = {
    "absent | busybox wc -c": "in a pipeline, `absent` was not found",
    "absent 2>/dev/null | true": "in a pipeline, `absent 2>/dev/null` was not found",
    "false | true": "in a pipeline, `false` exited with status 1",
    "busybox yes | { exit 3; } | busybox cat": "in a pipeline, `{ exit 3; }` exited with status 3",
    "busybox grep a b | busybox cat": "in a pipeline, `busybox grep a b` exited with status 2",
    'f() { echo "$(false | :)"; }; f': "in a pipeline, `false` exited with status 1",
    "(exit 4) | : && :": "in a pipeline, `(exit 4)` exited with status 4",
    "false | : || exit 1": "in a pipeline, `false` exited with status 1",
    "set +e; absent | :": "in a pipeline, `absent` was not found",
    "/bin/sh -c 'absent | :'": "`absent` was not found",
    "/bin/sh -c 'absent | :' 2>&1": "`absent` was not found",
    "echo `absent | :`": "`absent` was not found",
}


def test_a_trial_notices_a_failure_inside_a_pipeline_and_nothing_else(backend):
    scripts = [*PASSING, *FAILING]
    items = [counting(f"s{n}", text) for n, text in enumerate(scripts)]
    steps = boot(backend, items, purpose="trial")[1]
    causes = [step.cause for step in steps if getattr(step, "name", "") == "run"]
    assert dict(zip(scripts, causes, strict=True)) == dict.fromkeys(PASSING, "") | FAILING


def test_an_untimed_step_that_did_not_do_its_work_fails_the_samples(backend):
    unseen = "/bin/sh -c 'absent | :'; busybox sleep 0.5"  # the wait is for its output's reader
    items = [
        counting("piped", "echo 7", prepare="absent | :"),
        counting("prepare", "echo 7", prepare=unseen),
        counting("before", "echo 7", before="/bin/sh -c 'absent | :'"),
    ]
    assert [taken[0][1] for taken in samples(boot(backend, items)[1]).values()] == [
        "its prepare step failed: in a pipeline, `absent` was not found",
        "its prepare step failed: `absent` was not found",
        "its before step failed: `absent` was not found",
    ]


def test_a_sample_and_its_warm_up_run_the_users_text_untouched(backend):
    text = "echo a | busybox cat >/dev/null; busybox cat $0 >&2"
    steps = boot(backend, [Benchmark(name="a", run=text, samples=1, warmup=1)])[1]
    assert [(step.name, step.errors) for step in steps] == [
        (name, f"{text}\n") for name in ("warmup", "run")
    ]


LEFT = "it left `busybox` running in the background"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("busybox sleep 30 & busybox sleep 0.1", LEFT),
        ("busybox setsid busybox sleep 30 >/dev/null 2>&1 & busybox sleep 0.1", LEFT),
        ("busybox sleep 0.01 & wait", ""),
        ("busybox sleep 30 & kill $!", ""),
        ("busybox timeout 30 busybox true", ""),
    ],
)
def test_a_timed_step_must_wait_for_its_work(backend, text, cause):
    [step] = boot(backend, [Benchmark(name="a", run=text, samples=1)])[1]
    assert step.failure.partition(",")[0].replace("`sleep`", "`busybox`") == cause


def test_a_pattern_sees_all_of_a_long_output(backend):
    filler = "busybox yes some detail | busybox head -c {}; echo"
    early = f"echo rate 1.5; echo rate 7.25; {filler.format(3_000_000)}"
    # The last 16 KiB begin within the number.
    divided = f"echo 123456 ops/s; {filler.format(16384 - len('456 ops/s') - 2)}"
    items = [
        counting("early", early, pattern="rate {}"),
        counting("divided", divided, pattern="{} ops/s"),
        counting("none", filler.format(50_000), pattern="rate {}"),
        counting("one line", "printf %017000d 5"),
    ]
    *found, one_line = (step.readings[0] for step in boot(backend, items)[1])
    assert found == [7.25, 123456, "it printed no line like 'rate {}'"]
    assert "too long to show" in one_line


@pytest.mark.needs("dash", "gcc")
def test_dash_refuses_a_line_that_it_would_take_differently(with_gcc):
    with pytest.raises(TwinbenchError, match="a uses `&>`, which this image's shell"):
        boot(with_gcc, [Benchmark(name="a", run="busybox sleep 1 &> /dev/null")])


@pytest.mark.parametrize(
    "clock", [pytest.param("timer_list", marks=pytest.mark.needs("root")), "adjtimex", "hundredths"]
)
def test_an_image_without_gcc_is_timed_finely(backend, monkeypatch, clock):
    monkeypatch.setattr("twinbench.guest.script._CLOCKS", f"false {clock}")
    monkeypatch.setattr("twinbench.guest.readings._STOPWATCH_SECONDS", 600)
    items = [
        Benchmark(name="nap", run="busybox sleep 0.013", read="times", samples=3),
        Benchmark(name="bad", run="exit 3", samples=1),
    ]
    found, steps, _ = boot(backend, items, times_in_hundredths=clock == "hundredths")
    *naps, bad = steps
    assert found["timer"] == clock
    assert bad.readings == ["it exited with status 3"]
    for nap in naps:
        assert nap.resolutions == [0.01 if clock == "hundredths" else 1e-6, 0.01, 0.01]
        assert nap.readings[0] >= (0.01 if clock == "hundredths" else 0.013)
    is_whole = [nap.readings[0] == round(nap.readings[0], 2) for nap in naps]
    assert all(is_whole) == (clock == "hundredths")


@pytest.mark.parametrize("partners", [[], [PARTNER]])
def test_the_survey_sees_a_file_wherever_it_is_left(backend, partners):
    places = ["/run", "/usr/local/share", "/lib", "/dev", "/dev/shm", "$HOME/.."]
    items = [
        counting(f"s{n}", f"busybox mkdir -p {place}; : >{place}/f; echo 1")
        for n, place in enumerate(places)
    ]
    items.append(counting("cache", "busybox mkdir $GOCACHE; echo 1"))
    items.append(
        counting("tidy", ": >/run/g; busybox rm /run/g; echo 1 | busybox cat >/dev/stdout")
    )
    turns = {item.name: [[len(partners)]] for item in items}
    reader = boot(backend, items, partners=partners, turns=turns, checked_for_leftovers=turns)[2]
    assert list(reader.leftovers.values()) == [{"own"}] * len(places) + [{"go-cache"}, set()]


def test_a_guest_that_cannot_keep_sides_apart_says_so_and_takes_no_sample(backend, monkeypatch):
    monkeypatch.setattr("twinbench.backends.local._SCRIPT_START", "PLAIN_ROOT=/absent\n")
    items = [counting("a", "echo 1")]
    _, steps, reader = boot(backend, items, partners=[PARTNER])
    assert (steps, reader.keeps_sides_apart, reader.lost) == ([], False, None)
    assert "mount" in reader.why_not_apart
    assert boot(backend, items)[2].keeps_sides_apart


def test_the_guest_has_an_address_by_which_glibc_counts_ipv4_as_configured(backend):
    run = "busybox ip -4 -o addr | busybox grep -vc ' 127.0.0.1/'"
    assert boot(backend, [counting("a", run)])[1][0].readings == [1]


def test_sides_take_turns_with_their_own_variables_and_folders(backend):
    costs = 'for d in . $HOME $TMPDIR; do echo >> $d/f; done; echo $V$(busybox cat f "$HOME/f" '
    costs += "$TMPDIR/f | busybox wc -l)"
    served = "echo $V > /tmp/v; busybox sleep 77 &"
    items = [
        counting("costs", costs),
        counting("paths", 'paths="$PWD$HOME$TMPDIR$GOCACHE"; echo ${#paths}'),
        counting(
            "served",
            "echo $(busybox cat /tmp/v)$(busybox ps | busybox grep -c 'sleep 7[7]')",
            prepare=served,
        ),
        counting("half", "[ $V = 1 ] || busybox sleep 88; echo 5", timeout=1),
        counting("unready", "echo 6", before="[ $V = 2 ]"),
    ]
    turns = {item.name: [[1, 0], [0, 1]] for item in items}
    _, steps, reader = boot(backend, items, partners=[PARTNER], turns=turns)
    found = samples(steps)
    assert found["costs"] == [(1, 23, False), (0, 13, False), (0, 16, True), (1, 26, True)]
    assert len({value for _, value, _ in found["paths"]}) == 1
    assert found["served"] == [(1, 21, False), (1, 21, True), (0, 11, False), (0, 11, True)]
    assert found["half"] == [(1, "it timed out after 1 s", True), (0, 5, False), (0, 5, True)]
    unready = "its before step exited with status 1"
    assert found["unready"] == [(1, 6, False), (0, unready, True), (1, 6, True)]
    assert [step.position for step in steps[:4]] == [0, 0, 1, 1]
    [log] = [step.log for step in steps if "time ran out" in step.log]
    assert "busybox sleep 88" in log.partition("time ran out")[2]
    assert items[3].run in log
    assert 0 <= reader.stolen() <= 1


@pytest.mark.needs("dash", "gcc")
def test_views_are_made_however_their_processes_are_scheduled(with_gcc, monkeypatch):
    """The first view is slow to close its pipe, and the second slower still to open one."""

    def delayed(name, source=script.source):
        text = source(name)
        if name == "views.sh":
            assert text.count("echo made") == text.count("$BB unshare") == 1
            text = text.replace("echo made", "echo made; $BB sleep 0.2")
            text = text.replace("$BB unshare", "$BB sleep 0.4 && exec $BB unshare")
        return text

    monkeypatch.setattr(script, "source", delayed)
    job = {"partners": [PARTNER], "turns": {"a": [[0, 1]]}}
    steps = boot(with_gcc, [counting("a", "echo $V")], **job)[1]
    assert [step.readings for step in steps] == [[1], [2]]


def test_floods_and_lingering_processes_do_not_hold_up_the_runner(backend):
    items = [
        counting("flood", "busybox seq 300000; busybox seq 200000 >&2"),
        counting("linger", "busybox yes >&2 & echo 3"),
        counting("endless", "busybox yes", timeout=1),
        counting("killed", "kill -9 $$"),
        counting("short", "printf 12"),
    ]
    steps = boot(backend, items)[1]
    causes = ["it timed out after 1 s", "it was killed"]
    assert [step.readings[0] for step in steps] == [300000, 3, *causes, 12]
    assert steps[0].errors == "".join(f"{n}\n" for n in range(197661, 200001))


@pytest.mark.needs("dash", "gcc")
def test_a_lost_guest_ends_the_benchmark_on_every_side(with_gcc):
    item = counting("a", "echo 1; [ $V = 1 ] || busybox sleep 66")
    job = BootJob(SIDE, [item], (), partners=[PARTNER], turns={"a": [[0, 1], [1, 0]]})
    with with_gcc.boot(job) as guest:
        guest.records.fingerprint()
        steps = guest.records.steps()
        next(steps)
        guest.records._channel._process.kill()
        rest = [(step.side, step.position, step.last, step.readings) for step in steps]
    lost = ["the guest stopped before its script had ended"]
    assert rest == [(0, 1, True, lost), (1, 0, True, lost)]


@pytest.mark.needs("dash", "gcc", "two-cpus")
def test_later_boots_compile_nothing_and_record_the_same_tools(with_gcc):
    pinned = {"needs": ("tb-pipe-pinned",)}
    cpus = (
        "tb-pipe-pinned {} 99999999 & busybox sleep 0.5; for p in $(busybox pidof tb-pipe-pinned)"
    )
    cpus += "; do busybox grep Cpus_allowed_list /proc/$p/status; done | busybox grep -v '[-,]'"
    cpus += " | busybox sort -u | busybox wc -l"
    items = [counting("compiled", "[ -e /compiled ] && echo 2 || echo 1", **pinned)]
    first, steps, _ = boot(with_gcc, items)
    assert steps[0].readings == [2]
    items += [counting(f"on-{count}", cpus.format(count), **pinned) for count in (1, 2)]
    second, steps, _ = boot(with_gcc, items)
    assert [step.readings[0] for step in steps] == [1, 1, 2]
    assert first == second
    assert len(second["tool.tb-pipe-pinned"]) == len(second["tool.gcc"]) == 64


@pytest.mark.needs("dash", "gcc")
def test_the_libc_is_the_one_that_the_shell_runs_on(request, tiny, workspace):
    tiny.base["lib/ld-musl-x86_64.so.1"] = program("#!/bin/sh\necho musl libc; echo Version 1.2\n")
    found = boot(installed(tiny, workspace, "dash"), [counting("a", "echo 1")])[0]
    assert found["libc"].startswith("glibc 2.")
    assert "tool.libc" not in found  # released runs hold musl's hash there
