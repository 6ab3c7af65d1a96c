"""The reader of install scripts. Where it is sure, a real shell is the oracle."""

import subprocess

import pytest

from twinbench.image.scripts import reader
from twinbench.image.scripts.parser import UNKNOWN


class Recorder:
    def __init__(self):
        self.calls = []

    def answer(self, call):
        if call.program == "note":
            self.calls.append(("" if call.is_certain else "? ") + "|".join(call.words))
            return True
        return None

    def test_file(self, option, path):
        return path == "/"

    def sourced(self, path):
        return "included() { note included $1; }; return; note never"


def calls(script):
    recorder = Recorder()
    reader.follow(script, ["configure", ""], {}, recorder)
    return recorder.calls


SURE = {
    'A="x y"; note $A "$A" \'$A\' a\\ b "" $NONE # no': ["x|y|x y|$A|a b|"],
    "note a \\\n  b 2>/dev/null c <&-": ["a|b|c"],
    'case "$1" in abort*|remove) note no;; (conf*) note yes;; *) note no\nesac': ["yes"],
    'if [ "$1" = a ]; then note 1; elif [ -z "$2" -a ! -d /no ]; then note 2; else note 3; fi': [
        "2"
    ],
    "for x in a b c d; do [ $x = b ] && continue; note $x; test $x != c || break; done": ["a", "c"],
    'v=1; f() { local v=$1; shift; note $v "$@" $#; return 1; }; f a "b c" || note $v': [
        "a|b c|1",
        "1",
    ],
    "s() { echo --slave $1; echo no >&2; }; note $(for x in a b; do s $x; done) `echo z`": [
        "--slave|a|--slave|b|z"
    ],
    "p=/a/b.c.d; note ${p%.*} ${p%%.*} ${p#*/} ${p##*/} ${n:-x} ${p:+y} ${n:+z} ${n:=w} $n": [
        "/a/b.c|/a/b|a/b.c.d|b.c.d|x|y|w|w"
    ],
    "cat >/dev/null <<-'END'; note a\n\tnote no ' \"\n\tEND\nnote b": ["a", "b"],
    'wrap() { "$@"; }; wrap note a; (v=1; exit 1) || note "$v"; eval "note e"': ["a", "", "e"],
    "! false && note done; exit 0; note no": ["done"],
    "note before\nif then": ["before"],
}


@pytest.mark.parametrize("script", SURE)
def test_finds_the_calls_that_a_script_makes(script):
    assert calls(script) == SURE[script]


@pytest.mark.needs("linux")
@pytest.mark.parametrize("script", SURE)
def test_a_real_shell_makes_the_same_calls(script):
    note = 'note() { (IFS="|"; printf "%s\\n" "$*"); }\n'
    done = subprocess.run(["sh", "-s", "configure", ""], input=(note + script).encode(), stdout=-1)
    assert done.stdout.decode().splitlines() == SURE[script]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("if asks; then note a; else note b; fi; note c", ["? a", "? b", "c"]),
        ("asks || exit 1; note a; asks && exit 0; note b", ["a", "? b"]),
        ("f() { asks || return; note a; }; f; note b", ["? a", "b"]),
        ("v=1; if asks; then v=2; note $v; fi; note $v", ["? 2", UNKNOWN]),
        ("note $(asks) /etc/*.conf $((1 + 2))", ["|".join([UNKNOWN] * 3)]),
        ("db_get a/b; case $RET in a) note a;; *) note b;; esac", ["? a", "? b"]),
        ("asks | while read x; do note $x; done", [f"? {UNKNOWN}"]),
        ("function f { note a; }\nx=(1 2); [[ a < b ]] || f", ["? a"]),
        (". /lib/x; included a", ["included|a"]),
    ],
)
def test_what_only_running_could_tell_is_marked(script, expected):
    assert calls(script) == expected


@pytest.mark.parametrize(
    "script",
    [
        "f() { f; }; f",
        "a=x; " + "a=$a$a; " * 60 + "f() { f $a $a; }; f",
        "$(" * 5000,
        "for a in 1 2 3 4 5 6 7 8 9; do " * 12 + ":" + "; done" * 12,
        "while :; do :; done; '",
    ],
    ids=["recursion", "growth", "nesting", "loops", "endless"],
)
def test_every_script_comes_to_an_end(script):
    assert calls(f"note first\n{script}") == ["first"]
