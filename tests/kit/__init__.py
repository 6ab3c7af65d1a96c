"""What the tests make for themselves: archives, mirrors, runs."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ALPINE_DATA = ROOT.parent / "shared" / "data" / "alpine"


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path
