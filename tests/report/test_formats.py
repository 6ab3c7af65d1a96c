import csv
import html.parser
import io
import os
import re
import subprocess
from pathlib import Path

import pytest

import twinbench
from tests.kit import cli as commands
from tests.kit import runs, write
from twinbench.model.suite import Metric
from twinbench.report import layout, wording

SLOW, FAST = [100, 102, 98], [161, 163, 159]
HOSTILE = '=cmd|<script>alert(1)</script> *b* [x](http://a) "q"'


@pytest.mark.parametrize(
    ("ratio", "row", "said"),
    [
        (1.61, ("ops/s", True), "1.61x faster"),
        (1.61, ("ms", False), "1.61x slower"),
        (1 / 3.5, ("MiB/s", True), "3.5x slower"),
        (0.5, ("ns/op", False), "2.00x faster"),
        (1.61, ("B/op", False), "1.61x more"),
        (0.001, ("errors/s", False), "1,000x less"),
        (1.61, ("points", True), "1.61x higher"),
        (0.5, ("widgets", False, True), "2.00x lower"),
    ],
)
def test_a_factor_is_the_right_way_round(ratio, row, said):
    assert wording.factor(ratio, Metric("row", *row)) == said


def test_text_fits_and_lines_up_with_chinese_labels(cli):
    long = "很长的名字" * 20
    runs.make(
        {"旧版": SLOW, "new": FAST, long: SLOW, "d": SLOW},
        facts={"new": {"cpu.model": "xx " * 100}},
    )
    lines = twinbench.compare().render(verbose=True).splitlines()
    assert [line for line in lines if layout.width(line) > 80] == []
    ranges = lines[lines.index("The median and the range of the samples") :]
    heading, row = ranges[1], next(line for line in ranges if line.startswith("perf/pipe"))
    assert layout.width(row.partition("100")[0]) == heading.index("median")


@pytest.mark.parametrize(
    ("encoding", "label"), [("cp936", "旧版"), ("cp1252", "\\u65e7\\u7248"), ("cp437", "\\u65e7")]
)
def test_text_survives_a_pipe_in_a_legacy_code_page(encoding, label):
    runs.make({"旧版": SLOW, "new": FAST})
    child = commands.spawn("compare", env=os.environ | {"PYTHONIOENCODING": encoding})
    text = child.communicate()[0].decode(encoding)
    assert child.returncode == 0
    assert label in text
    assert "1.61x faster" in text


def test_markdown_has_the_setup_and_keeps_labels_as_text(cli):
    runs.make({"a": SLOW, HOSTILE: FAST}, flags={"env": "debian", "sides": "my sides.yaml"})
    text = cli("compare", "--format", "markdown").out
    assert all(
        part in text
        for part in ("sha256:" + "a" * 64, "3 rounds", "musl 1.2.5", "| 1.61x faster (")
    )
    quoted = '"my sides.yaml"' if os.name == "nt" else "'my sides.yaml'"
    assert f"```\ntwinbench bench --env debian --sides {quoted} --rounds 3\n```" in text
    assert r"=cmd\|&lt;script&gt;alert(1)&lt;/script&gt; \*b\* \[x\](http\://a)" in text


def test_csv_keeps_labels_as_text(cli):
    runs.make({"旧": SLOW, HOSTILE: FAST})
    cli("compare", "--output", "out.csv")
    [row] = csv.DictReader(io.StringIO(Path("out.csv").read_text("utf-8-sig")))
    assert (row["baseline"], row["side"], row["verdict"]) == ("旧", f"'{HOSTILE}", "faster")
    assert float(row["ratio"]) == pytest.approx(1.61, abs=0.001)


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_html_is_one_offline_file_with_every_sample(cli):
    runs.make({"旧": [[100, 101], 102, 98], HOSTILE: FAST})
    page = Page(cli("compare", "--format", "html").out)
    assert f"{HOSTILE} against 旧" in page.text
    assert not [
        tag
        for tag, given in page.tags
        if tag in ("script", "link") or {"src", "href"} & given.keys()
    ]
    assert sum(given.get("class") == "dot" for _, given in page.tags) == 7


@pytest.mark.parametrize("form", ["text", "markdown", "html", "json", "csv", "benchstat"])
@pytest.mark.parametrize(
    "sides",
    [
        {"a": [5]},
        {"a": [None]},
        {"a": [0] * 3},
        {"a": [5], "b": [None]},
        {"a": [None] * 3, "b": [5] * 3},
        {"a": [5] * 3, "b": [5] * 3},
        {"a": [0] * 3, "b": [0] * 3, "c": [0, 9, 1], "d": [2] * 3},
        {"a": [[0, 5, 5]] * 3, "b": [1e-30, 1, 1e30]},
    ],
)
def test_every_format_takes_thin_data(cli, form, sides):
    runs.make(sides)
    text = cli("compare", "--format", form).out
    assert "a" in text
    assert not re.search(r"\b(NaN|nan|Infinity|None)\b", text)


@pytest.mark.needs("benchstat")
def test_the_real_benchstat_reads_our_export(cli):
    runs.make({"old one": SLOW * 2, "新": FAST * 2}, facts={"新": {"kernel.release": "6.18"}})
    cli("compare", "--format", "benchstat", "--output", "out.txt")
    done = subprocess.run(
        ["benchstat", "-col", "side", "out.txt"], capture_output=True, text=True, check=True
    )
    assert re.search(r"Perf/pipe .* \+61\.00% \(p=0\.002 n=6\)", done.stdout), done
    assert not done.stderr


@pytest.mark.needs("benchstat")
def test_the_real_benchstat_reads_a_zero(cli):
    runs.make({"a": [2] * 6, "b": [0] * 6}, unit="allocs/op")
    cli("compare", "--format", "benchstat", "--output", "out.txt")
    table = subprocess.check_output(["benchstat", "-col", "side", "out.txt"], text=True)
    assert "-100.00% (p=0.002 n=6)" in table


def test_all_plots_have_one_scale(cli):
    a = {"small": [1] * 3, "large": [500] * 3}
    b = {"small": [1.1] * 3, "large": [1000] * 3}
    runs.make({"a": a, "b": b, "c": {"small": [1] * 3, "large": [550] * 3}})
    tags = Page(cli("compare", "--format", "html").out).tags
    bars = [given["x1"] for _, given in tags if given.get("class") == "bar"]
    dots = [given["cx"] for _, given in tags if given.get("class") == "dot"][::3]
    tenth, equal, double, _ = bars
    assert (bars[3], len({*bars})) == (tenth, 3)
    assert dots == [equal, tenth, equal, equal, double, tenth]


def test_hundreds_of_rounds_make_a_small_page(cli):
    rounds = [[100 + (number * 7 + turn) % 13 for turn in range(3)] for number in range(200)]
    runs.make({"a": rounds, "b": rounds}, time=300)
    text = cli("compare", "--format", "html").out
    assert len(text) < 12_000
    assert sum(given.get("class") == "bars" for _, given in Page(text).tags) == 2


def test_csv_keeps_its_columns_and_adds_the_values_and_the_direction(cli):
    runs.make({"a": SLOW, "b": FAST})
    heading, row = cli("compare", "--format", "csv").out.splitlines()
    assert heading == (
        "benchmark,baseline,side,ratio,low,high,verdict,unit,baseline_median,side_median,note,"
        "baseline_value,side_value,better,baseline_failures,side_failures"
    )
    assert re.search(r",100.0,161.0,,99.98\d+,160.99\d+,higher,0,0$", row)


_MEASURE = """<iframe id=f style="width:{}px;border:0" src="report.html"></iframe><script>
f.onload = () => {{ const d = f.contentDocument, page = d.documentElement;
const box = s => d.querySelector(s).getBoundingClientRect();
document.body.innerText = `overflow=${{page.scrollWidth > page.clientWidth}} `
  + `beyond=${{box('.bar').left > box('.band').right}} `
  + `page=${{f.contentWindow.getComputedStyle(d.body).backgroundColor}}`; }}</script>"""


@pytest.mark.needs("chromium")
@pytest.mark.parametrize(
    ("width", "scheme", "colour"), [(360, 0, "18, 22, 28"), (1200, 1, "255, 255, 255")]
)
def test_html_lays_out_in_chromium(cli, server, tmp_path, width, scheme, colour):
    runs.make(
        {"旧版": SLOW, "a-very-long-name-" * 5: FAST}, facts={"旧版": {"cpu.model": "x" * 200}}
    )
    cli("compare", "--output", server.root / "report.html")
    write(server.root / "frame.html", _MEASURE.format(width))
    quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
    quiet += " --disable-component-update --disable-sync"
    command = ["chromium", "--headless", *quiet.split(), f"--user-data-dir={tmp_path}/profile"]
    command += ["--no-sandbox"] * (os.geteuid() == 0) + [
        f"--blink-settings=preferredColorScheme={scheme}"
    ]
    done = subprocess.run(
        [*command, "--dump-dom", f"{server.url}/frame.html"],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert f"overflow=false beyond=true page=rgb({colour})" in done.stdout
