"""Debian's `Key: value` stanzas."""

import re


def stanzas(text: str) -> list[dict[str, str]]:
    """Continued lines are left out: no field that twinbench reads has any."""
    blocks = (dict(re.findall(r"(?m)^([\w-]+): *(.*?)\s*$", block)) for block in text.split("\n\n"))
    return [block for block in blocks if block]


def show(fields: dict[str, str]) -> str:
    return "\n".join(f"{key}: {value}" for key, value in fields.items())


def names(relations: str) -> list[str]:
    """Every package in a field such as Depends, alternatives too."""
    return re.findall(r"(?:^|[,|])\s*([a-z0-9][a-z0-9.+-]*)", relations)
