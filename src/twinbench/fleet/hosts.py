"""Parses the hosts that `--hosts` names, on the command line or in a file."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from twinbench.core import files, limits
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.model import values

# No part may start with a dash, or `ssh` would take it for a flag.
_ADDRESS = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[\w.@\\+-]*)@)?"
    r"(?:(?P<bare>[0-9a-fA-F]*:[0-9a-fA-F]*:[\w:.%]*)"
    r"|(?:\[(?P<bracketed>[\w:][\w:.%-]*)\]|(?P<name>\w[\w.+-]*))(?::(?P<port>\d{1,5}))?)"
)
_FORM = "Write each like name, user@name:port or label=name, with commas or lines between them."


class SshAddress(msgspec.Struct, frozen=True):
    """Where to log in. An empty user or a port of 0 is taken from the user's SSH settings."""

    name: str
    user: str = ""
    port: int = 0

    @classmethod
    def parse(cls, text: str) -> "SshAddress":
        match = _ADDRESS.fullmatch(text)
        if not match:
            raise BadValueError(f"{text!r} is not a host", _FORM)
        port = values.integer(match["port"], 1, 65535) if match["port"] else 0
        return cls(match["name"] or match["bracketed"] or match["bare"], match["user"] or "", port)


class Host(msgspec.Struct, frozen=True):
    """One entry of `--hosts`, such as `label=user@name:port`."""

    name: str  # as typed. It appears in messages, but never in results, which get shared
    address: SshAddress
    label: str = ""  # the name that the user chose to appear in results


def parse(given: Sequence[str]) -> list[Host]:
    """Returns the hosts. Each given value is a file of hosts, or hosts separated by commas."""
    hosts: list[Host] = []
    for origin, line in (pair for value in given for pair in _lines(value)):
        for entry in filter(str.strip, re.split("[,，]", line)):
            try:
                hosts.append(_host(entry, hosts))
            except BadValueError as error:
                raise TwinbenchError(f"{origin}: {error.message}", error.hint) from None
    if not 0 < len(hosts) <= limits.HOSTS:
        raise TwinbenchError(f"--hosts needs from 1 to {limits.HOSTS} hosts", _FORM)
    return hosts


def _lines(value: str) -> Iterator[tuple[str, str]]:
    """Yields the origin (for error messages) and the text of each line of hosts."""
    is_path = "=" not in value and "@" not in value and re.search(r"(?i)[/\\]|\.txt$", value)
    if os.path.isfile(value) or (is_path and not value.startswith("ssh://")):
        text = files.read_text(Path(value), limits.YAML_BYTES)
        for number, line in enumerate(text.splitlines(), 1):
            yield f"{value}:{number}", re.sub(r"(^|\s)#.*", "", line)
    else:
        yield "--hosts", value


def _host(entry: str, earlier: Sequence[Host]) -> Host:
    label, is_labelled, name = (part.strip() for part in entry.rpartition("="))
    host = Host(name, SshAddress.parse(name), values.label(label) if is_labelled else "")
    if any(other.address == host.address for other in earlier):
        raise BadValueError(f"{name} is named twice", "Name each host once.")
    if host.label and any(other.label == host.label for other in earlier):
        raise BadValueError(
            f"two hosts have the label '{host.label}'", "Give each host a label of its own."
        )
    return host
