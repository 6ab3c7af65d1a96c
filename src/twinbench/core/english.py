"""Counts and lists, written as a person would write them in a sentence."""

from collections.abc import Sequence


def counted(count: int, thing: str) -> str:
    """Returns a count with its noun, such as `1 round` or `3 rounds`."""
    return f"1 {thing}" if count == 1 else f"{count:,} {thing}s"


def listed(items: Sequence[str], most: int = 5) -> str:
    """Returns `a, b and c`, or `a, b and 7 more` beyond `most` items. There must be an item."""
    shown = [*items[:most], f"{len(items) - most} more"] if len(items) > most else items
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))
