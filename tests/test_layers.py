"""What `lint-imports` cannot see: a backend that is named by a string."""

import ast
import re

from tests.kit import ROOT
from twinbench import backends

PACKAGE = ROOT / "src/twinbench"
# A name alone, as a value or key; a name that starts a field, such as wsl.version; or a flag.
NAMES = "|".join(backends.REGISTRY)
NAMING = re.compile(rf"(?i)^({NAMES})(\.\w+)?$|--backend ({NAMES})|\b({NAMES}) backend|^(kvm|tcg)$")
NOT_A_BACKEND = {
    ("store/mirrors.py", "wsl"),  # the mirror of WSL's installers
    ("api/options.py", "wsl"),  # the flag --wsl
    ("tasks/measuring.py", "wsl"),
    ("compat/migration.py", "wsl"),  # what releases stored
    ("compat/migration.py", "qemu"),
    ("guest/script.py", "local"),  # GOTOOLCHAIN=local
    ("image/scripts/reader.py", "local"),  # the shell's keyword
    ("work/own_output.py", "wsl"),  # the ending of an exported image
}


def strings(path):
    nodes = ast.walk(ast.parse(path.read_text("utf-8")))
    return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def test_nothing_outside_the_backends_names_one():
    found = {
        (path.relative_to(PACKAGE).as_posix(), text)
        for path in PACKAGE.rglob("*.py")
        for text in strings(path)
        if NAMING.search(text)
    }
    assert {("backends/__init__.py", name) for name in backends.REGISTRY} <= found
    assert {item for item in found if not item[0].startswith("backends/")} == NOT_A_BACKEND
