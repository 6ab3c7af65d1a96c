"""Checking OpenPGP signatures (RFC 9580, version 4) against keyrings that are trusted as they are.

pycryptodome, which Alpine's signatures need anyway, does the mathematics. Only the packets are read
here, so the plain install needs neither gpg nor another compiled library.
"""

import base64
import contextlib
import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from twinbench.core.errors import TwinbenchError

_SIGNATURE, _KEY, _SUBKEY = 2, 6, 14  # kinds of packet
_OF_BYTES, _OF_TEXT = 0, 1  # kinds of signature
_SELF_SIGNATURES = (0x10, 0x11, 0x12, 0x13, 0x18)
_ON_THE_KEY = 0x1F  # often only names who may revoke the key, and then leaves its lifetime alone
_REVOCATIONS = (0x20, 0x28)
_CREATED, _KEY_LIFETIME, _ISSUER, _ISSUER_FINGERPRINT = 2, 9, 16, 33  # kinds of subpacket
_RSA, _ECDSA, _EDDSA = (1, 3), 19, 22
_HASHES = {8: "SHA256", 9: "SHA384", 10: "SHA512", 11: "SHA224"}  # SHA-1 and MD5 are broken
_CURVES = {
    "2b06010401da470f01": "Ed25519",
    "2a8648ce3d030107": "P-256",
    "2b81040022": "P-384",
    "2b81040023": "P-521",
}
_LEAST_RSA_BITS = 2048
_ARMOUR = re.compile(rb"(?s)-----BEGIN PGP [A-Z ]+-----(.*?)-----END PGP ")
_CLEARSIGNED = re.compile(
    rb"(?s)-----BEGIN PGP SIGNED MESSAGE-----\n(?:Hash: [^\n]*\n)*\n(.*?)\n"
    rb"(-----BEGIN PGP SIGNATURE-----\n.*?\n-----END PGP SIGNATURE-----)\s*"
)


class SignatureError(TwinbenchError):
    """The message says why a file is not trusted, and follows the file's name."""


class UnknownKeyError(SignatureError):
    """None of the keys that signed a file is in the keyrings."""


@dataclass
class Key:
    packet: bytes
    expires: int = 0  # in seconds since 1970; 0 for never
    is_revoked: bool = False
    primary: "Key | None" = None  # of a subkey
    renewed: int = 0  # the time of its newest self-signature

    @property
    def id(self) -> bytes:
        framed = b"\x99" + len(self.packet).to_bytes(2) + self.packet
        return hashlib.sha1(framed, usedforsecurity=False).digest()[-8:]


class _Signature(NamedTuple):
    kind: int
    algorithm: int
    hash: int
    header: bytes  # is hashed after the data
    subpackets: dict[int, bytes]  # only those that the signature covers
    issuer: bytes
    numbers: bytes


def read_keys(keyring: bytes) -> list[Key]:
    """From a binary or armoured keyring. As apt does, this passes over what it cannot read."""
    keys: list[Key] = []
    primary = current = None
    with contextlib.suppress(ValueError, IndexError):
        for kind, body in _packets(keyring):
            is_readable = body[:1] == b"\4" and 6 < len(body) < 1 << 16
            if kind == _KEY:
                primary = current = Key(body) if is_readable else None
            elif kind == _SUBKEY:
                current = Key(body, primary=primary) if is_readable and primary else None
            elif kind == _SIGNATURE and is_readable and primary and current:
                signature = _signature(body)
                if signature.issuer == primary.id:
                    _apply(signature, current)
            if kind in (_KEY, _SUBKEY) and current:
                keys.append(current)
    return keys


def _apply(signature: _Signature, key: Key) -> None:
    """Takes in what a key's owner has said of it."""
    made = int.from_bytes(signature.subpackets.get(_CREATED, b""))
    lifetime = int.from_bytes(signature.subpackets.get(_KEY_LIFETIME, b""))
    renews = signature.kind in _SELF_SIGNATURES or (signature.kind == _ON_THE_KEY and lifetime)
    if signature.kind in _REVOCATIONS:
        key.is_revoked = True
    elif renews and made >= key.renewed:
        key.renewed = made
        key.expires = int.from_bytes(key.packet[1:5]) + lifetime if lifetime else 0


def read_clearsigned(document: bytes, keys: Iterable[Key], now: float | None) -> bytes:
    """Returns exactly the text that was signed, and nothing from around it."""
    match = _CLEARSIGNED.fullmatch(document.replace(b"\r\n", b"\n"))
    if not match:
        raise SignatureError("is not signed, or has text outside its signature")
    lines = [line.removeprefix(b"- ").rstrip(b" \t") for line in match[1].split(b"\n")]
    verify(b"\r\n".join(lines), match[2], keys, now)
    return b"\n".join(lines)


def verify(data: bytes, signatures: bytes, keys: Iterable[Key], now: float | None) -> None:
    """One good signature is enough. With no `now`, a key counts even if it has expired."""
    try:
        found = [
            _signature(body)
            for kind, body in _packets(signatures)
            if kind == _SIGNATURE and body[:1] == b"\4"
        ]
    except (ValueError, IndexError):
        raise SignatureError("has a damaged signature") from None
    if not found:
        raise SignatureError("is not signed")
    known = [(key.id, key) for key in keys]
    faults = []
    for signature in found:
        copies = [key for key_id, key in known if key_id == signature.issuer]
        if copies:
            if not (fault := _fault(data, signature, copies, now)):
                return
            faults.append(fault)
    if faults:
        raise SignatureError(faults[0])
    issuers = ", ".join(signature.issuer.hex().upper() for signature in found)
    raise UnknownKeyError(f"is not signed by a trusted key (its keys: {issuers})")


def _fault(data: bytes, signature: _Signature, copies: list[Key], now: float | None) -> str:
    """Why a signature does not count, or nothing. Several keyrings may hold a copy of its key."""
    name = signature.issuer.hex().upper()
    if any(copy.is_revoked or (copy.primary and copy.primary.is_revoked) for copy in copies):
        return f"is signed by the revoked key {name}"
    if now is not None and all(_has_expired(copy, now) for copy in copies):
        return f"is signed by the expired key {name}"
    if signature.hash not in _HASHES or signature.kind not in (_OF_BYTES, _OF_TEXT):
        return "is signed with a weak or unknown method, such as SHA-1"
    if signature.kind == _OF_TEXT:
        data = re.sub(rb"\r?\n", b"\r\n", data)
    trailer = b"\4\xff" + len(signature.header).to_bytes(4)
    try:
        if not _check(data + signature.header + trailer, signature, copies[0].packet):
            return f"is signed by the key {name}, which is too weak or of an unknown kind"
    except (ValueError, IndexError):
        return "does not match its signature: it was altered or damaged"
    return ""


def _has_expired(key: Key, now: float) -> bool:
    return 0 < key.expires < now or bool(key.primary and _has_expired(key.primary, now))


def _check(message: bytes, signature: _Signature, key: bytes) -> bool:
    """Raises ValueError for a wrong signature, and returns False for a key that cannot be used."""
    from Crypto.Hash import SHA224, SHA256, SHA384, SHA512  # slow to import

    modules = {"SHA224": SHA224, "SHA256": SHA256, "SHA384": SHA384, "SHA512": SHA512}
    digest = modules[_HASHES[signature.hash]].new(message)
    algorithm, material = key[5], key[6:]
    values = _numbers(signature.numbers)
    if algorithm in _RSA and signature.algorithm in _RSA:
        from Crypto.PublicKey import RSA
        from Crypto.Signature import pkcs1_15

        modulus, exponent = _numbers(material)
        public = RSA.construct((int.from_bytes(modulus), int.from_bytes(exponent)))
        pkcs1_15.new(public).verify(digest, values[0].rjust(len(modulus), b"\0"))
        return public.size_in_bits() >= _LEAST_RSA_BITS

    from Crypto.PublicKey import ECC
    from Crypto.Signature import DSS, eddsa

    curve = _CURVES.get(material[1 : 1 + material[0]].hex())
    if not curve or algorithm != signature.algorithm or algorithm not in (_ECDSA, _EDDSA):
        return False
    [point] = _numbers(material[1 + material[0] :])
    if algorithm == _EDDSA:
        pair = b"".join(value.rjust(32, b"\0") for value in values)
        eddsa.new(eddsa.import_public_key(point[1:]), "rfc8032").verify(digest.digest(), pair)
    else:
        pair = b"".join(value.rjust(len(point) // 2, b"\0") for value in values)
        DSS.new(ECC.import_key(point, curve_name=curve), "fips-186-3").verify(digest, pair)
    return True


def _numbers(data: bytes) -> list[bytes]:
    """Each of these integers follows its own length in bits."""
    found = []
    while data:
        end = 2 + (int.from_bytes(data[:2]) + 7) // 8
        found.append(data[2:end])
        data = data[end:]
    return found


def _signature(body: bytes) -> _Signature:
    covered_end = 6 + int.from_bytes(body[4:6])
    other_end = covered_end + 2 + int.from_bytes(body[covered_end : covered_end + 2])
    covered = _subpackets(body[6:covered_end])
    either = _subpackets(body[covered_end + 2 : other_end]) | covered
    issuer = either.get(_ISSUER_FINGERPRINT, either.get(_ISSUER, b""))[-8:]
    numbers = body[other_end + 2 :]  # after two bytes of the hash, which prove nothing
    return _Signature(body[1], body[2], body[3], body[:covered_end], covered, issuer, numbers)


def _subpackets(data: bytes) -> dict[int, bytes]:
    found, at = {}, 0
    while at < len(data):
        size, at = _length(data, at)
        found[data[at] & 0x7F] = data[at + 1 : at + size]
        at += size
    return found


def _length(data: bytes, at: int) -> tuple[int, int]:
    """A length of one, two or five bytes, and the position after it."""
    if data[at] < 192:
        return data[at], at + 1
    if data[at] < 255:
        return ((data[at] - 192) << 8) + data[at + 1] + 192, at + 2
    return int.from_bytes(data[at + 1 : at + 5]), at + 5


def _packets(data: bytes) -> Iterator[tuple[int, bytes]]:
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
