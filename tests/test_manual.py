"""The manual against the product. Its `sh` blocks are run in real/test_debian.py."""

import re
import shlex

import pytest
from invoke.parser import Parser

from tests.kit import ROOT, write
from twinbench.backends import REGISTRY
from twinbench.model import manifest, sides, suite_file, vm
from twinbench.store import mirrors
from twinbench.tasks import ns

PAGES = {
    path: path.read_text("utf-8") for path in [*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")]
}


def test_every_documented_command_parses():
    text = "\n".join([*PAGES.values(), *(task.__doc__ for task in ns.tasks.values())])
    lines = re.findall(
        rf"(?:invoke|twinbench) ((?:{'|'.join(ns.tasks)})(?: --[^`#\n]*)?)(?=[`#\n])", text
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
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ]


def test_every_setting_is_documented():
    reference = PAGES[ROOT / "docs/commands.md"]
    assert not [
        name
        for name in (*vm.KEYS, *mirrors.VARIABLES.values(), *ns.tasks)
        if f"`{name}`" not in reference
    ]


def test_the_powershell_steps_need_no_activation():
    blocks = "\n".join(re.findall(r"(?ms)^ *```powershell\n(.*?)```", "\n".join(PAGES.values())))
    assert "invoke doctor --boot" in blocks
    assert not re.search(r"(?im)^ *(invoke|twinbench) |activate", blocks)
