import os
import subprocess

import pytest

from tests.kit import write
from tests.report.test_formats import HOSTILE, Page
from twinbench.report import flames, formats
from twinbench.report.parts import Heading

NAMES = ("old", "new")
BEFORE = {"p;main;gone": 2, "p;main;read_[k]": 1, "p;main;steady": 1}
AFTER = {"p;main;came": 2, "p;main;read_[k]": 3, "p;main;steady": 1.01}


def page(*parts, form="html"):
    return formats.render([Heading("title", 1), *parts], form, "utf-8", True)


def frames(frame):
    return [frame, *(one for callee in frame.callees for one in frames(callee))]


def named(graph):
    return {frame.text.partition(":")[0]: frame for frame in frames(graph.root)}


def test_a_function_that_vanished_is_as_visible_as_one_that_appeared():
    found = named(flames.graph(BEFORE, AFTER, NAMES))
    assert found["gone"][:5] == ("gone ▼", found["gone"].text, 19.98, "faster", 1)
    assert found["came"][:5] == ("came ▲", found["came"].text, 19.98, "slower", 1)
    assert (found["steady"].label, found["steady"].way) == ("steady", "")


def test_a_frame_says_its_name_and_both_times():
    text = Page(page(flames.graph(BEFORE, AFTER, NAMES))).text
    assert "all: 4 s on old, 6.01 s on new (+50%)" in text
    assert "read (kernel): 1 s on old, 3 s on new (+200%)" in text
    assert "gone: 2 s on old, 0 s on new (gone)" in text


def test_times_are_not_scaled_to_one_total():
    graph = flames.graph({"p;f": 2e-3}, {"p;f": 1e-3}, NAMES)
    assert {frame.way for frame in frames(graph.root)} == {"faster"}
    assert named(graph)["f"].text == "f: 2 ms on old, 1 ms on new (-50%)"


def test_a_callers_own_time_is_left_empty_below_it():
    found = named(flames.graph({"p;f": 3, "p;f;g": 1}, {}, NAMES))
    assert (found["f"].width, found["g"].width) == (100, 25)


@pytest.mark.parametrize("stacks", [{}, {"p": 0}])
def test_no_time_is_said_in_words(stacks):
    assert "Neither side has a stack" in page(flames.graph(stacks, stacks, NAMES))


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_only_html_draws_it(form):
    assert page(flames.graph(BEFORE, AFTER, NAMES), form=form) == page(form=form)


def test_names_stay_text():
    name = HOSTILE + "</style>{0}{{ 7 }}' onfocus='x"
    tame = Page(page(flames.graph({"p;f": 1}, {"p;g": 1}, NAMES)))
    wild = Page(page(flames.graph({f"p;{name}": 1}, {"p;\x1b\u202e\udc80": 1}, (name, name))))
    assert [(tag, *given) for tag, given in wild.tags] == [(t, *given) for t, given in tame.tags]
    assert f"{name}: 1 s on {name}" in wild.text
    assert "???: 0 s" in wild.text


def test_each_graph_is_one_group_of_buttons_with_its_root_chosen():
    graph = flames.graph(BEFORE, AFTER, NAMES)
    buttons = [g for _, g in Page(page(graph, graph)).tags if g.get("type") == "radio"]
    assert len({given["name"] for given in buttons}) == 2
    assert ["checked" in given for given in buttons] == [True, *[False] * 6] * 2


@pytest.mark.parametrize("filler", ["", "<&>" * 166, "😀" * 500])
def test_a_large_profile_makes_a_small_graph_that_keeps_its_change(filler):
    stacks = {f"p;{n % 7}{filler};{n % 40}{filler};{n % 400}{filler};{n}": 1 for n in range(800)}
    graph = flames.graph(stacks, stacks | {"p;hot": 150}, NAMES)
    assert 40_000 < len(page(graph)) - len(page()) < 60_000
    assert "hot" in named(graph)


def test_a_deep_chain_is_folded_so_that_its_leaves_show():
    chain = ";".join(f"f{n}" for n in range(126))
    graph = flames.graph({f"{chain};old": 1}, {f"{chain};new": 1}, NAMES)
    assert list(named(graph)) == ["all", "(123 nested calls)", "f123", "f124", "f125", "new", "old"]


def test_a_function_with_time_of_its_own_is_not_folded_away():
    outer, inner = (";".join(f"{letter}{n}" for n in range(60)) for letter in "fg")
    stacks = {f"{outer};busy": 1, f"{outer};busy;{inner};leaf": 1}
    assert {"busy", "leaf"} <= named(flames.graph(stacks, stacks, NAMES)).keys()


def test_recursion_is_cut_off():
    stacks = {";".join(["f"] * depth): 1 for depth in range(1, 128)}
    graph = flames.graph(stacks, stacks, NAMES)
    assert len(frames(graph.root)) == graph.rows == 40


_ZOOM = """<iframe id=f style="width:360px;border:0" src="report.html"></iframe><script>
f.onload = () => { const d = f.contentDocument, page = d.documentElement;
const [zoom, ...all] = d.querySelectorAll('input'), last = all.at(-1), other = all.at(-2);
const share = e => Math.round(100 * e.parentNode.offsetWidth / all[0].parentNode.offsetWidth);
const seen = []; last.click();
for (const _ of [1, 2, 3]) { seen.push(share(last), share(other)); zoom.click(); }
document.body.innerText = `shares=${seen} overflow=${page.scrollWidth > page.clientWidth}`; }
</script>"""


@pytest.mark.slow
@pytest.mark.needs("chromium")
def test_it_zooms_in_and_out_in_chromium(server, tmp_path):
    stacks = {"p;" + "wide" * 125: 3, "p;" + "thin" * 125: 1}
    write(server.root / "report.html", page(flames.graph(stacks, stacks, NAMES)))
    write(server.root / "frame.html", _ZOOM)
    command = ["chromium", "--headless", "--disable-gpu", "--disable-background-networking"]
    command += [f"--user-data-dir={tmp_path}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
    command += ["--dump-dom", f"{server.url}/frame.html"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "shares=25,75,100,0,25,75 overflow=false" in done.stdout


def test_a_long_name_keeps_its_end():
    name = "std::vector<int>::" * 10 + "push_back"
    [frame] = flames.graph({f"{name}_[k]": 1}, {}, NAMES).root.callees
    assert frame.label.startswith("kernel: …")
    assert frame.label.endswith("::push_back ▼")
