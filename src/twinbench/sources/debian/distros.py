"""How Debian's and Ubuntu's archives are named and laid out."""

from importlib import resources

from twinbench.core.errors import TwinbenchError
from twinbench.model.lock import Archive

UBUNTU_RELEASES = {
    "20.04": "focal",
    "22.04": "jammy",
    "24.04": "noble",
    "24.10": "oracular",
    "25.04": "plucky",
    "25.10": "questing",
    "26.04": "resolute",
}
# Only for telling Debian's own sources from others. A manifest may name any release.
DEBIAN_RELEASES = ("buster", "bullseye", "bookworm", "trixie", "forky", "duke", "sid")
DEBIAN_ALIASES = ("oldoldstable", "oldstable", "stable", "testing", "unstable")
ARCHIVES = {"debian": "debian", "debian-security": "debian", "ubuntu": "ubuntu"}


def code_name(distro: str, release: str) -> str:
    if distro != "ubuntu" or release.isalpha():
        return release
    if release not in UBUNTU_RELEASES:
        raise TwinbenchError(
            f"twinbench knows no Ubuntu {release}",
            f"Choose from {', '.join(UBUNTU_RELEASES)}, or give a code name such as noble.",
        )
    return UBUNTU_RELEASES[release]


def usual_suites(release: str) -> list[str]:
    if release in ("sid", "unstable"):
        return [release]
    return [release, f"{release}-updates", f"{release}-security"]


def is_security(suite: str) -> bool:
    return suite.endswith(("-security", "/updates"))


def archive_of(distro: str, suite: str) -> Archive:
    if distro == "ubuntu":
        return "ubuntu"
    return "debian-security" if is_security(suite) else "debian"


def keyring_name(distro: str) -> str:
    return f"{distro}-archive-keyring.gpg"


def shipped_keyring(distro: str) -> bytes:
    """keys/README.md says where each is from."""
    return (resources.files(__package__) / "keys" / keyring_name(distro)).read_bytes()
