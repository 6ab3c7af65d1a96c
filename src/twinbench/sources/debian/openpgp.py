"""Checking OpenPGP signatures against keyrings whose primary keys are trusted as they are.

`read_keys` reads a keyring, and `verify` and `read_clearsigned` check a file with it. Only version
4 packets (RFC 9580) are understood. The packet parsers at the end of this file raise ValueError or
IndexError for damaged data.

pycryptodome, which Alpine's signatures need anyway, does the mathematics, and the tests compare the
results with gpgv. pysequoia could replace this file, but it does not load under Wine 8, where we
test for Windows.
"""

import base64
import contextlib
import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from twinbench.core.errors import TwinbenchError

_OF_BYTES, _OF_TEXT = 0, 1  # kinds of signature
_OF_A_NAME = (0x10, 0x11, 0x12, 0x13)
_BINDING, _BINDING_BACK = 0x18, 0x19  # a primary key claims a subkey, and the subkey agrees
_ON_THE_KEY = 0x1F  # often only names who may revoke the key, and then leaves its lifetime alone
_REVOCATIONS = (0x20, 0x28)
_MAY_SIGN = 2  # among a key's flags
_RSA, _ECDSA, _EDDSA = (1, 3), 19, 22
_STRONG_HASHES = (8, 9, 10, 11)  # SHA-2. Only a binding may use SHA-1, as many old ones do.
_CURVES = {
    "2b06010401da470f01": "Ed25519",
    "2a8648ce3d030107": "P-256",
    "2b81040022": "P-384",
    "2b81040023": "P-521",
}
_LEAST_RSA_BITS = 2048
_CLEARSIGNED = re.compile(
    rb"(?s)-----BEGIN PGP SIGNED MESSAGE-----\n(?:Hash: [^\n]*\n)*\n(.*?)\n"
    rb"(-----BEGIN PGP SIGNATURE-----\n.*?\n-----END PGP SIGNATURE-----)\s*"
)

_SIGNATURE, _KEY, _SUBKEY = 2, 6, 14  # kinds of packet
_CREATED, _LIFETIME, _KEY_LIFETIME, _KEY_FLAGS, _EMBEDDED = 2, 3, 9, 27, 32  # kinds of subpacket
_ISSUER, _ISSUER_FINGERPRINT = 16, 33
# These put no condition on a signature: who may revoke, the owner's preferences, and the like.
_HARMLESS = (4, 7, 11, 12, 21, 22, 23, 24, 25, 26, 29, 30)
_UNDERSTOOD = (
    _CREATED,
    _LIFETIME,
    _KEY_LIFETIME,
    _KEY_FLAGS,
    _EMBEDDED,
    _ISSUER,
    _ISSUER_FINGERPRINT,
)
_CRITICAL = 0x80
_ARMOUR = re.compile(rb"(?s)-----BEGIN PGP [A-Z ]+-----(.*?)-----END PGP ")


class SignatureError(TwinbenchError):
    """A file is not trusted. The message says why, and is worded to follow the file's name."""


class UnknownKeyError(SignatureError):
    """None of the keys that signed a file is in the keyrings."""


class Signature(NamedTuple):
    """A parsed signature packet."""

    kind: int
    algorithm: int
    hash: int
    header: bytes  # the part of the packet that is hashed after the signed data
    subpackets: dict[int, bytes]  # only those that the signature covers
    has_unknown_condition: bool  # a critical subpacket is unknown, so it must be refused
    issuer: bytes
    embedded: bytes  # the body of an embedded signature, or empty
    numbers: bytes

    def number(self, subpacket: int) -> int:
        """Returns a subpacket's value as an integer, or 0 if it is absent."""
        return int.from_bytes(self.subpackets.get(subpacket, b""))


@dataclass
class Key:
    """A primary key or a subkey."""

    packet: bytes
    primary: "Key | None" = None  # for a subkey, its primary key
    is_revoked: bool = False
    statement: Signature | None = None  # the newest self-signature, with its lifetime and use

    @property
    def framed(self) -> bytes:
        """The key's packet with the header that is used when it is hashed."""
        return b"\x99" + len(self.packet).to_bytes(2) + self.packet

    @property
    def fingerprint(self) -> bytes:
        return hashlib.sha1(self.framed, usedforsecurity=False).digest()

    @property
    def id(self) -> bytes:
        return self.fingerprint[-8:]

    @property
    def expires(self) -> int:
        """The time at which the key expires, in seconds since 1970, or 0 for never."""
        lifetime = self.statement.number(_KEY_LIFETIME) if self.statement else 0
        return int.from_bytes(self.packet[1:5]) + lifetime if lifetime else 0


def read_keys(keyring: bytes) -> list[Key]:
    """Returns the keys of a binary or armoured keyring. Like apt, it skips what it cannot read."""
    keys: list[Key] = []
    primary = current = None
    with contextlib.suppress(ValueError, IndexError):
        for kind, body in split_packets(keyring):
            is_readable = body[:1] == b"\4" and 6 < len(body) < 1 << 16
            if kind == _KEY:
                primary = current = Key(body) if is_readable else None
            elif kind == _SUBKEY:
                current = Key(body, primary) if is_readable and primary else None
            elif kind == _SIGNATURE and is_readable and primary and current:
                signature = parse_signature(body)
                if signature.issuer == primary.id:
                    _apply_self_signature(signature, current)
            if kind in (_KEY, _SUBKEY) and current:
                keys.append(current)
    return keys


def read_clearsigned(document: bytes, keys: Iterable[Key], now: float | None) -> bytes:
    """Checks a clear-signed document, and returns exactly the text that was signed."""
    match = _CLEARSIGNED.fullmatch(document.replace(b"\r\n", b"\n"))
    if not match:
        raise SignatureError("is not signed, or has text outside its signature")
    lines = [line.removeprefix(b"- ").rstrip(b" \t") for line in match[1].split(b"\n")]
    verify(b"\r\n".join(lines), match[2], keys, now)
    return b"\n".join(lines)


def verify(data: bytes, signatures: bytes, keys: Iterable[Key], now: float | None) -> None:
    """Raises SignatureError unless at least one of the signatures of `data` is good.

    `now` is in seconds since 1970. If it is None, expiry is not checked.
    """
    try:
        found = [
            parse_signature(body)
            for kind, body in split_packets(signatures)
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
            if not (fault := _rejection_reason(data, signature, copies, now)):
                return
            faults.append(fault)
    if faults:
        raise SignatureError(faults[0])
    issuers = ", ".join(signature.issuer.hex().upper() for signature in found)
    raise UnknownKeyError(f"is not signed by a trusted key (its keys: {issuers})")


def _apply_self_signature(signature: Signature, key: Key) -> None:
    """Records a revocation of the key, or a newer statement of its lifetime and use."""
    if key.primary:
        renews = signature.kind == _BINDING
    else:
        has_lifetime = signature.number(_KEY_LIFETIME) > 0
        renews = signature.kind in _OF_A_NAME or (signature.kind == _ON_THE_KEY and has_lifetime)
    renewed = key.statement.number(_CREATED) if key.statement else 0
    if signature.kind in _REVOCATIONS:
        key.is_revoked = True
    elif renews and signature.number(_CREATED) >= renewed:
        key.statement = signature


def _rejection_reason(
    data: bytes, signature: Signature, copies: list[Key], now: float | None
) -> str:
    """Returns why a signature is not accepted, or an empty string if it is good.

    `copies` are the copies of its key, since several keyrings may hold it.
    """
    name = signature.issuer.hex().upper()
    if any(copy.is_revoked or (copy.primary and copy.primary.is_revoked) for copy in copies):
        return f"is signed by the revoked key {name}"
    if not (copies := [copy for copy in copies if _is_bound(copy, now)]):
        return f"is signed by the subkey {name}, which is not bound to its primary key"
    if not (copies := [copy for copy in copies if not _has_expired(copy, now)]):
        return f"is signed by the expired key {name}"
    if not (copies := [copy for copy in copies if _may_sign(copy)]):
        return f"is signed by the key {name}, which is not meant for signing"
    if signature.hash not in _STRONG_HASHES or signature.kind not in (_OF_BYTES, _OF_TEXT):
        return "is signed with a weak or unknown method, such as SHA-1"
    if signature.kind == _OF_TEXT:
        data = re.sub(rb"\r?\n", b"\r\n", data)
    try:
        if not _check(data, signature, copies[0].packet):
            return f"is signed by the key {name}, which is too weak or of an unknown kind"
    except (ValueError, IndexError):
        return "does not match its signature: it was altered or damaged"
    return _unmet_condition(signature, now)


def _unmet_condition(signature: Signature, now: float | None) -> str:
    if signature.has_unknown_condition:
        return "has a signature with a condition that twinbench does not know (a critical notation)"
    lifetime = signature.number(_LIFETIME)
    if now is not None and lifetime and signature.number(_CREATED) + lifetime < now:
        return "has an expired signature"
    return ""


def _is_bound(key: Key, now: float | None) -> bool:
    """Returns whether a key is a primary key, or a subkey that really belongs to its primary key.

    Anyone can append a subkey to a published key, so both keys must have signed the pair.
    """
    if not (key.primary and key.statement):
        return not key.primary
    pair = key.primary.framed + key.framed
    try:
        back = parse_signature(key.statement.embedded)
        return back.kind == _BINDING_BACK and all(
            _check(pair, signature, signer.packet) and not _unmet_condition(signature, now)
            for signature, signer in ((key.statement, key.primary), (back, key))
        )
    except (ValueError, LookupError):
        return False


def _has_expired(key: Key | None, now: float | None) -> bool:
    if key is None or now is None:
        return False
    return 0 < key.expires < now or _has_expired(key.primary, now)


def _may_sign(key: Key) -> bool:
    flags = key.statement.subpackets.get(_KEY_FLAGS) if key.statement else None
    return flags is None or bool(int.from_bytes(flags[:1]) & _MAY_SIGN)


def _check(data: bytes, signature: Signature, key: bytes) -> bool:
    """Raises ValueError for a wrong signature, and returns False for a key that cannot be used."""
    from Crypto.Hash import SHA1, SHA224, SHA256, SHA384, SHA512  # slow to import

    modules = {2: SHA1, 8: SHA256, 9: SHA384, 10: SHA512, 11: SHA224}
    trailer = b"\4\xff" + len(signature.header).to_bytes(4)
    digest = modules[signature.hash].new(data + signature.header + trailer)
    algorithm, material = key[5], key[6:]
    values = _read_integers(signature.numbers)
    if algorithm in _RSA and signature.algorithm in _RSA:
        from Crypto.PublicKey import RSA
        from Crypto.Signature import pkcs1_15

        modulus, exponent = _read_integers(material)
        public = RSA.construct((int.from_bytes(modulus), int.from_bytes(exponent)))
        pkcs1_15.new(public).verify(digest, values[0].rjust(len(modulus), b"\0"))
        return public.size_in_bits() >= _LEAST_RSA_BITS

    from Crypto.PublicKey import ECC
    from Crypto.Signature import DSS, eddsa

    curve = _CURVES.get(material[1 : 1 + material[0]].hex())
    if not curve or algorithm != signature.algorithm or algorithm not in (_ECDSA, _EDDSA):
        return False
    [point] = _read_integers(material[1 + material[0] :])
    if algorithm == _EDDSA:
        pair = b"".join(value.rjust(32, b"\0") for value in values)
        eddsa.new(eddsa.import_public_key(point[1:]), "rfc8032").verify(digest.digest(), pair)
    else:
        pair = b"".join(value.rjust(len(point) // 2, b"\0") for value in values)
        DSS.new(ECC.import_key(point, curve_name=curve), "fips-186-3").verify(digest, pair)
    return True


def parse_signature(body: bytes) -> Signature:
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
        embedded=either.get(_EMBEDDED, b""),
        numbers=body[other_end + 2 :],  # after two bytes of the hash, which prove nothing
    )


def _read_integers(data: bytes) -> list[bytes]:
    """Splits a sequence of multiprecision integers. Each starts with its length in bits."""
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
    """Reads a length of one, two or five bytes. Returns it, and the position after it."""
    if data[at] < 192:
        return data[at], at + 1
    if data[at] < 255:
        return ((data[at] - 192) << 8) + data[at + 1] + 192, at + 2
    return int.from_bytes(data[at + 1 : at + 5]), at + 5


def split_packets(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yields the kind and the body of each packet in binary or ASCII-armoured data."""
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
    """Decodes an ASCII-armoured block.

    It skips headers, the checksum, and the dot that stands for a blank line in a `.sources` file.
    """
    return base64.b64decode(b"".join(re.findall(rb"(?m)^[ \t]*([\w+/]+=*|==?)[ \t\r]*$", block)))
