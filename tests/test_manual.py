"""The manual against the product. Its `sh` blocks are run in real/test_debian.py."""

import re
import shlex

import pytest
from invoke.parser import Parser

from tests.kit import ROOT, write
from twinbench.backends import REGISTRY
from twinbench.model import manifest, sides, suite_file, vm
from twinbench.report import comparison
from twinbench.store import mirrors
from twinbench.tasks import ns

PATTERNS = ("README*.md", "CHANGELOG.md", "docs/*.md")
PAGES = {path: path.read_text("utf-8") for pattern in PATTERNS for path in ROOT.glob(pattern)}
MANUAL = "\n".join(text for path, text in PAGES.items() if path.parent.name == "docs")


def test_every_documented_command_parses():
    text = "\n".join([*PAGES.values(), *(task.__doc__ for task in ns.tasks.values())])
    text = text.replace("\\\n", "")  # a command may go on in the next line
    lines = re.findall(
        rf"(?:invoke|twinbench) ((?:{'|'.join(ns.tasks)})(?: --[^`#|>\n]*)?)(?=[`#|>\n])", text
    )
    assert len(lines) > 40
    for line in lines:
        [parsed] = Parser(ns.to_contexts()).parse_argv(
            [w for w in shlex.split(line) if w != "--dry"]
        )
        assert parsed.name == line.split()[0]


@pytest.mark.parametrize(
    ("page", "load"),
    [
        ("environments", manifest.load),
        ("sides", lambda path: sides.load(path, REGISTRY)),
        ("suite", suite_file.load),
    ],
)
def test_the_yaml_examples_load(page, load):
    [example] = re.findall(r"(?ms)^```yaml\n(.*?)^```", PAGES[ROOT / f"docs/{page}.md"])
    path = write("example.yaml", example)
    assert load(path if page == "environments" else str(path))


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            path = (page.parent / target).resolve() if target else page
            assert path.exists(), (page, target)
            headings = re.findall(r"(?m)^#+ (.*)", PAGES.get(path, ""))
            anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert not anchor or anchor in anchors, (page, target, anchor)


def test_the_contents_list_every_page():
    linked = set(re.findall(r"\]\(([\w.-]+)", PAGES[ROOT / "docs/README.md"]))
    assert {path.name for path in ROOT.glob("docs/*.md")} - linked == {"README.md"}


def test_every_setting_is_documented():
    names = (*vm.KEYS, *mirrors.VARIABLES.values(), *ns.tasks)
    assert not [name for name in names if f"`{name}`" not in MANUAL]


def test_every_flag_is_documented():
    flags = {flag for context in ns.to_contexts() for flag in context.flags}
    assert "--rounds" in flags
    assert not flags - set(re.findall(r"--[a-z-]+", MANUAL))


def test_every_field_of_the_json_is_documented():
    words = set(re.findall(r'[`"](\w+)[`"]', PAGES[ROOT / "docs/commands.md"]))
    for kind in (comparison.ComparisonReport, comparison.Row, comparison.Measurement):
        assert not set(kind.__struct_fields__) - words


def test_the_powershell_steps_need_no_activation():
    blocks = "\n".join(re.findall(r"(?ms)^ *```powershell\n(.*?)```", "\n".join(PAGES.values())))
    assert "invoke doctor --boot" in blocks
    assert not re.search(r"(?im)^ *(invoke|twinbench) |activate", blocks)
