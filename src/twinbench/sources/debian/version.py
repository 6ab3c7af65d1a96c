"""The order of Debian's version numbers, as `dpkg --compare-versions` has it."""

import functools
import itertools
import re

_END = (0,)  # the weight of the end of a text: above `~`, and below every other character


def compare(one: str, other: str) -> int:
    """Negative if `one` is the older, positive if it is the newer, and else zero."""
    for ours, theirs in zip(_parts(one), _parts(other), strict=True):
        for left, right in itertools.zip_longest(ours, theirs, fillvalue=(_END, 0)):
            if left != right:
                return -1 if left < right else 1
    return 0


sort_key = functools.cmp_to_key(compare)


@functools.lru_cache(maxsize=4096)
def _parts(version: str) -> list[list[tuple[tuple[int, ...], int]]]:
    """The epoch, the upstream version and the revision, each as pairs of text and number."""
    epoch, rest = version.split(":", 1) if ":" in version else ("0", version)
    upstream, revision = rest.rsplit("-", 1) if "-" in rest else (rest, "0")
    return [
        [
            ((*map(_weight, text), *_END), int(digits or 0))
            for text, digits in re.findall(r"([^0-9]*)([0-9]{0,1000})", part)
        ]
        for part in (epoch, upstream, revision)
    ]


def _weight(character: str) -> int:
    if character == "~":
        return -1
    return ord(character) if character.isalpha() else ord(character) + 256
