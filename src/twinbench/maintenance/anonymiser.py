"""Hides the paths, addresses and names in a message, so that it is fit for a public bug report."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote
from urllib.request import getproxies

from twinbench.core import privacy
from twinbench.store import mirrors
from twinbench.store.workspace import Workspace

_PUBLIC_URLS = (*mirrors.UPSTREAM.values(), "https://aka.ms/")
_URL = re.compile(r"\b[A-Za-z][A-Za-z0-9+]+://\S*[^\s.,:;)'\"]")
_HOME = "<TWINBENCH_HOME>"
# A folder's name may hold spaces, so a path is taken to go on until its last separator.
_TAIL = r"""(?:[^\\/\n:<>|"]*[\\/])*(?:[^\s'"<>]*[^\s'"<>.,:;)])?"""
_SYSTEM_FOLDERS = "sys|proc|dev|bin|sbin|lib|usr|etc|opt/twinbench|var/twinbench"
_PATH = re.compile(
    rf"(?:(?<![A-Za-z0-9])[A-Za-z]:[\\/](?!/)|(?<![\w>])\\\\|<path>[\\/]"
    rf"|(?<![A-Za-z0-9.:/>])/(?!(?:{_SYSTEM_FOLDERS})/)[^\s/]+/){_TAIL}"
)
_UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Anonymiser:
    """Hides the paths, addresses, passwords and names in a text. In doubt, it hides more."""

    def __init__(self, workspace: Workspace, typed_paths: Iterable[str] = ()) -> None:
        self._places: dict[str, str] = {}
        self._words: dict[str, str] = {}
        chosen = [workspace.mirrors.location(archive) or "" for archive in mirrors.VARIABLES]
        sources = [part for text in chosen for part in re.split(r"[,|]", text) if part]
        proxies = [address for scheme, address in getproxies().items() if scheme != "no"]
        for address in (*proxies, *(source for source in sources if "://" in source)):
            if not address.startswith(_PUBLIC_URLS):
                self._learn_address(address)
        settings = [text for name, text in os.environ.items() if name.startswith("TWINBENCH_")]
        folders = [os.getcwd(), os.path.expanduser("~"), tempfile.gettempdir()]
        for path in (*folders, *sources, *settings):
            if "://" not in path and re.search(r"[\\/]", path):
                self._learn_path(path, "<path>")
        for path in typed_paths:
            self._learn_path(path, "<path>")
        self._learn_path(str(workspace.home.root), _HOME)

    def _learn_address(self, address: str) -> None:
        """Notes an address's host and login as words to hide, since errors quote them alone."""
        credentials, _, server = address.split("://")[-1].rpartition("@")
        host = re.sub(r":\d+$", "", server.partition("/")[0])
        for part in (host, credentials, *credentials.split(":", 1)):
            self._words |= dict.fromkeys((part, unquote(part)), "<hidden>")

    def _learn_path(self, path: str, mask: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            for spelling in (path, str(Path(path)), os.path.abspath(path), os.path.realpath(path)):
                if len(spelling) > len("C:\\"):
                    self._places |= dict.fromkeys((spelling, spelling.replace("\\", "\\\\")), mask)

    def __call__(self, text: str, names: Iterable[str] = ()) -> str:
        """Returns the text with its private parts masked. `names` are further words to hide."""
        text = _URL.sub(lambda url: url[0] if url[0].startswith(_PUBLIC_URLS) else "<url>", text)
        text = _PATH.sub("<path>", _replaced(text, self._places))
        words = {
            word: mask for word, mask in self._words.items() if len(word) > 2 or not word.isascii()
        }
        text = _replaced(text, words | dict.fromkeys(names, "<name>"))
        return privacy.hide_names(_UUID.sub("<id>", text))


def _replaced(text: str, masks: dict[str, str]) -> str:
    """Replaces each key of `masks` where it is a whole word, trying the longest first."""
    if not masks:
        return text
    choices = "|".join(map(re.escape, sorted(masks, key=len, reverse=True)))
    pattern = rf"(?<![A-Za-z0-9<])(?:{choices})(?![A-Za-z0-9])"
    return re.sub(pattern, lambda match: masks[match[0]], text)
