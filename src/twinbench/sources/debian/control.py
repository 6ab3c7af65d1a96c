"""Debian's `Key: value` stanzas."""

import re

_FIELD = re.compile(r"(?m)^([\w-]+):(.*(?:\n[ \t].*)*)")
_BLANK_LINES = re.compile(r"\n(?:[ \t\r]*\n)+")


def stanzas(text: str) -> list[dict[str, str]]:
    """A value that goes on over several lines keeps its line breaks."""
    return [found for block in _BLANK_LINES.split(text) if (found := fields(block))]


def fields(stanza: str) -> dict[str, str]:
    return {key: value.strip() for key, value in _FIELD.findall(stanza)}


def show(stanza: dict[str, str]) -> str:
    return "\n".join(f"{key}: {value}" for key, value in stanza.items())


def names(relations: str) -> list[str]:
    """Every package in a field such as Depends, alternatives too."""
    return re.findall(r"(?:^|[,|])\s*([a-z0-9][a-z0-9.+-]*)", relations)
