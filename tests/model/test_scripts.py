import msgspec
import pytest

from tests.kit import ROOT, write
from twinbench.core.errors import TwinbenchError
from twinbench.model import shell, suite_file

CLEAN = "benchmarks:\n  a:\n    unit: ops/s\n    sizes: {N: 5}\n    run: |\n      cd x\n      ls\n"


def load(text):
    [benchmark] = suite_file.load(str(write("s.yaml", text))).standard
    return benchmark


def with_script(script, indicator="|"):
    lines = "".join(f"      {line}\n" for line in script.split("\n"))
    return load(f"benchmarks:\n  a:\n    run: {indicator}\n{lines}")


@pytest.mark.parametrize(
    "script",
    [
        "cat <<E\nx\ty\nk:\tv\nk:\xa0v\na\t\n\t\n  \n\xa0b \\ \nE",
        "cat >Makefile <<-'E'\nall:\tone\n\techo 1  \n\tE\necho 'a \n\xa0b'\t",
    ],
)
def test_a_script_is_kept_byte_for_byte(script):
    assert with_script(script).run == script
    assert with_script(f"  {script}\n", "|+2").run == f"  {script}\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\t\n"),
        CLEAN.replace("\n", " \t \r\n"),
        CLEAN.replace("\n", "\n\t\n", 3),
        CLEAN.replace("  ", "\xa0\xa0"),
        CLEAN.replace("unit: ", "unit:\t").replace("run: ", "run:\xa0"),
    ],
)
def test_stray_blanks_in_the_layout_change_nothing(saved):
    assert load(saved).definition() == load(CLEAN).definition()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("cat <<E\na\nE\t\nls", "line 3 of the script has a space or tab after the word"),
        ("ls \\ \n  -l", "line 1 of the script has a space or tab after the backslash"),
        ("if true; then\n\xa0\xa0ls\nfi", "line 2 of the script starts with a no-break space"),
    ],
)
def test_an_unseen_character_that_breaks_a_script_is_named(script, cause):
    with pytest.raises(TwinbenchError, match=cause):
        with_script(script)


@pytest.mark.parametrize(
    ("script", "stored", "is_same"),
    [
        (
            "\nls \t\n  \n# it's fine \nx=$((1<<2)) \nls ",
            "ls\n\n# it's fine\nx=$((1<<2))\nls",
            True,
        ),
        ("cat <<E \na\nE\nls ", "cat <<E\na\nE\nls", True),
        ("cat <<E\na\t\nE", "cat <<E\na\nE", False),
        ('echo "a \nb"', 'echo "a\nb"', False),
    ],
)
def test_a_stored_script_without_its_blanks_compares_if_it_did_the_same(script, stored, is_same):
    now = with_script(script)
    assert (msgspec.structs.replace(now, run=stored).definition() == now.definition()) == is_same


@pytest.mark.parametrize(
    ("script", "piece"),
    [
        ("make &> /dev/null", "&>"),
        ("make &>>log", "&>>"),
        ("make >& log", ">&"),
        ("if [[ -e a ]]; then :; fi", "[["),
        ("[ $a == b ] && c", "=="),
        ("cat <<< word", "<<<"),
        ("diff <(a) b", "<("),
        ("echo -e a", "echo -e"),
        ("echo 'a\\nb' > f", "echo 'a\\nb'"),
        ("printf %s $'a'", "$'"),
        ('sort "-k$RANDOM"', "$RANDOM"),
        ("echo ${V/a/b}", "${V/"),
        ("source ./settings", "source"),
        ("function f { :; }", "function"),
    ],
)
def test_what_dash_takes_differently_is_found(script, piece):
    assert shell.dash_difference(script)[0] == piece


@pytest.mark.parametrize(
    "script",
    [
        "make >/dev/null 2>&1 >&2 && a & wait",
        "bash -c 'make &> /dev/null; echo $RANDOM' # a &> b",
        'echo "a &> b" \\&\\> ${V:-1} ${V%/*} $(($a << 2))',
        "cat <<E\n[[ a ]] &> b\nE",
        "grep '[[:alpha:]]$' f; tr -d [[:digit:]]; printf 'a\\n'",
    ],
)
def test_what_both_shells_take_alike_is_let_be(script):
    assert shell.dash_difference(script) is None


def test_no_built_in_suite_depends_on_the_shell_or_has_a_warm_up():
    for path in (ROOT / "envs/suites").glob("*.yaml"):
        for item in suite_file.load(str(path)).standard:
            assert (item.warmup, item.cold_starts) == (0, False)
            assert not any(map(shell.dash_difference, (item.run, item.prepare, item.before)))
