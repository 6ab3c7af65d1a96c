"""`bench --time` in a real guest, on every backend."""

from tests.backends.test_contract import flags  # noqa: F401
from tests.kit import cli as commands
from tests.kit import runs, write

SIDES = "sides: {a: {env: {V: 1}}, b: {env: {V: 2}}}"


def test_a_killed_run_resumes_and_each_side_has_its_own_values(cli, flags):  # noqa: F811
    write("s.yaml", "benchmarks: {a: {run: echo $V.000, unit: s}}")
    with commands.spawn(*flags, "--sides", write("x.yaml", SIDES), "--time", "1h") as child:
        commands.wait_until(lambda: runs.samples_on_disk() >= 1)
        child.kill()
    said = cli("bench", "--resume", runs.saved()[0].folder, "--yes")
    assert "2.00x slower" in said.out
    [run] = runs.saved()
    assert {(sample.side, sample.value) for sample in run.samples} == {("a", 1), ("b", 2)}


def test_measuring_stops_where_only_more_digits_would_help(cli, flags):  # noqa: F811
    write("s.yaml", "benchmarks: {a: {run: echo $V, unit: s}}")
    said = cli(*flags, "--sides", write("x.yaml", SIDES), "--time", "1h")
    assert "too few digits" in said.words
    assert "print more digits" in said.words
    assert max(boot.round for boot in runs.saved()[0].boots.values()) == 3


def test_sides_that_share_a_boot_never_meet_each_others_files(cli, flags):  # noqa: F811
    places = "/ /run /tmp /usr/local/share /dev /dev/shm /var/twinbench /var/twinbench/bin ."
    write(
        "s.yaml",
        f"""benchmarks:
  a:
    unit: n
    run: |
      busybox mkdir -p {places}
      for d in {places}; do [ -e $d/c ] || echo $V > $d/c; read c < $d/c; [ $c = $V ]; done
      [ -e /etc/group ] || [ -e mine ]
      busybox rm -f /etc/group; : > mine
      [ $(busybox stat -c %d .) != $(busybox stat -c %d /) ] # the disk itself, and no overlay
      echo $V
""",
    )
    cli(*flags, "--sides", write("x.yaml", SIDES), "--time", "1h")
    [run] = runs.saved()
    assert {(sample.side, sample.value) for sample in run.samples} == {("a", 1), ("b", 2)}
    assert not [boot for boot in run.boots.values() if boot.invalid]
    assert len({boot.started for boot in run.boots.values()}) == len(run.boots) / 2


def test_a_file_outside_the_scratch_folder_reaches_no_later_boot(cli, flags):  # noqa: F811
    leave = "[ -e /etc/left ] || echo $V > /etc/left; busybox cat /etc/left"
    write("s.yaml", f"benchmarks: {{a: {{run: '{leave}', unit: n, samples: 1}}}}")
    for value in (1, 2):
        side = write("x.yaml", f"sides: {{v{value}: {{env: {{V: {value}}}}}}}")
        cli(*flags, "--sides", side, "--rounds", 1)
    assert {(s.side, s.value) for run in runs.saved() for s in run.samples} == {
        ("v1", 1),
        ("v2", 2),
    }


def test_a_sample_that_outlasts_the_time_is_cut_off_and_is_no_failure(cli, flags):  # noqa: F811
    write("s.yaml", "benchmarks: {endless: busybox sleep 500}")
    assert "the time ran out before any benchmark had finished" in cli.refuses(
        *flags, "--time", "1s"
    )
    assert runs.samples_on_disk() == 0
