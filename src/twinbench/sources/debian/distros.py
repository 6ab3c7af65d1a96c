"""How Debian's and Ubuntu's archives are named and laid out."""

from datetime import date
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
# The distro that each archive belongs to.
ARCHIVES = {"debian": "debian", "debian-security": "debian", "ubuntu": "ubuntu"}
# The last day of security updates. Ubuntu's indexes do not expire, so it needs none.
END_OF_SUPPORT = {
    "buster": date(2024, 6, 30),
    "bullseye": date(2026, 8, 31),
    "bookworm": date(2028, 6, 30),
    "trixie": date(2030, 6, 30),
}
# Each archive's own site, and then the one that its old releases move to. The indexes are signed,
# so the publishers promise only HTTP. Debian has no entry: its mirror comes from the user or from
# apt's sources, or else the snapshot service is used.
PUBLISHERS = {
    "debian": (),
    "debian-security": (),
    "ubuntu": ("http://archive.ubuntu.com/ubuntu", "http://old-releases.ubuntu.com/ubuntu"),
    "ubuntu-ports": (
        "http://ports.ubuntu.com/ubuntu-ports",
        "http://old-releases.ubuntu.com/ubuntu",
    ),
}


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
    """Returns the distro's keyring that twinbench ships. keys/README.md says where it is from."""
    return (resources.files(__package__) / "keys" / keyring_name(distro)).read_bytes()
