"""The byte formats of OpenPGP (RFC 9580, version 4). Damage raises ValueError or IndexError."""

import base64
import re
from collections.abc import Iterator
from typing import NamedTuple

SIGNATURE, KEY, SUBKEY = 2, 6, 14  # kinds of packet
CREATED, LIFETIME, KEY_LIFETIME, KEY_FLAGS, EMBEDDED = 2, 3, 9, 27, 32  # kinds of subpacket
_ISSUER, _ISSUER_FINGERPRINT = 16, 33
# These put no condition on a signature: who may revoke, the owner's preferences, and the like.
_HARMLESS = (4, 7, 11, 12, 21, 22, 23, 24, 25, 26, 29, 30)
_UNDERSTOOD = (CREATED, LIFETIME, KEY_LIFETIME, KEY_FLAGS, EMBEDDED, _ISSUER, _ISSUER_FINGERPRINT)
_CRITICAL = 0x80
_ARMOUR = re.compile(rb"(?s)-----BEGIN PGP [A-Z ]+-----(.*?)-----END PGP ")


class Signature(NamedTuple):
    kind: int
    algorithm: int
    hash: int
    header: bytes  # is hashed after the data
    subpackets: dict[int, bytes]  # only those that the signature covers
    has_unknown_condition: bool  # a reader must then refuse it
    issuer: bytes
    embedded: bytes  # another signature, or nothing
    numbers: bytes

    def number(self, subpacket: int) -> int:
        """0 if it is absent."""
        return int.from_bytes(self.subpackets.get(subpacket, b""))


def signature(body: bytes) -> Signature:
    covered_end = 6 + int.from_bytes(body[4:6])
    other_end = covered_end + 2 + int.from_bytes(body[covered_end : covered_end + 2])
    marked = list(_subpackets(body[6:covered_end]))
    covered = {kind & ~_CRITICAL: value for kind, value in marked}
    critical = {kind & ~_CRITICAL for kind, _ in marked if kind & _CRITICAL}
    others = _subpackets(body[covered_end + 2 : other_end])
    either = {kind & ~_CRITICAL: value for kind, value in others} | covered
    return Signature(
        kind=body[1],
        algorithm=body[2],
        hash=body[3],
        header=body[:covered_end],
        subpackets=covered,
        has_unknown_condition=not critical <= {*_UNDERSTOOD, *_HARMLESS},
        issuer=either.get(_ISSUER_FINGERPRINT, either.get(_ISSUER, b""))[-8:],
        embedded=either.get(EMBEDDED, b""),
        numbers=body[other_end + 2 :],  # after two bytes of the hash, which prove nothing
    )


def numbers(data: bytes) -> list[bytes]:
    """Each of these integers follows its own length in bits."""
    found = []
    while data:
        end = 2 + (int.from_bytes(data[:2]) + 7) // 8
        found.append(data[2:end])
        data = data[end:]
    return found


def _subpackets(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        size, at = _length(data, at)
        yield data[at], data[at + 1 : at + size]
        at += size


def _length(data: bytes, at: int) -> tuple[int, int]:
    """A length of one, two or five bytes, and the position after it."""
    if data[at] < 192:
        return data[at], at + 1
    if data[at] < 255:
        return ((data[at] - 192) << 8) + data[at + 1] + 192, at + 2
    return int.from_bytes(data[at + 1 : at + 5]), at + 5


def split(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The kind and body of each."""
    if data[:1] < b"\x80" or data.startswith(b"\xef\xbb\xbf"):
        data = b"".join(map(_unarmoured, _ARMOUR.findall(data)))
    at = 0
    while at < len(data):
        if data[at] & 0x40:
            kind = data[at] & 0x3F
            size, at = _length(data, at + 1)
        else:  # the older header, which holds the width of its length
            kind, end = data[at] >> 2 & 0x0F, at + 1 + (1 << (data[at] & 3))
            size, at = int.from_bytes(data[at + 1 : end]), end
        if at + size > len(data):
            raise ValueError("a packet is cut short")
        yield kind, data[at : at + size]
        at += size


def _unarmoured(block: bytes) -> bytes:
    """Leaves out headers, the checksum, and the dot that is a blank line in a `.sources` file."""
    return base64.b64decode(b"".join(re.findall(rb"(?m)^[ \t]*([\w+/]+=*|==?)[ \t\r]*$", block)))
