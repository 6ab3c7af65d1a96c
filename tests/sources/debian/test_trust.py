"""Only an index that a trusted key signed is used. The real gpg makes every signature here."""

import re
import subprocess
import time
from datetime import date
from pathlib import Path

import pytest

from tests.kit import write
from tests.kit.debian import Signer, host_config, publish_suite, signer
from twinbench.sources.debian import distros, openpgp

pytestmark = pytest.mark.needs("gpg")
LOCK = ("lock", "--env", "env.yaml", "--dry")
TEXT = b"Suite: a  \n-----BEGIN a line that gpg escapes\n\nlast"
PAST = "Sat, 08 Jan 2000 00:00:00 UTC"


def check(document, keyring, now=None):
    return openpgp.read_clearsigned(document, openpgp.read_keys(keyring), now)


@pytest.mark.parametrize(
    ("algorithm", "digest"), [("ed25519", "SHA512"), ("rsa2048", "SHA256"), ("nistp256", "SHA384")]
)
def test_each_kind_of_key_signs_only_the_text_that_it_signed(algorithm, digest):
    key = Signer(algorithm, options=("--digest-algo", digest))
    signed = key.clearsign(TEXT)
    for keyring in (
        key.public_key,
        signer().public_key + key.public_key,
        key.gpg("-a", "--export"),
    ):
        for document in (signed, signed.replace(b"\n", b"\r\n")):
            assert check(document, keyring) == TEXT.replace(b"a  \n", b"a\n")
    with pytest.raises(openpgp.SignatureError, match="altered"):
        check(signed.replace(b"last", b"lost"), key.public_key)
    with pytest.raises(openpgp.UnknownKeyError):
        check(signed, signer().public_key)


def test_no_damage_to_a_signature_lets_other_text_through():
    keys = openpgp.read_keys(signer().public_key)
    signature = signer().gpg("--detach-sign", stdin=TEXT)
    openpgp.verify(TEXT, signature, keys, None)
    for at in range(len(signature)):
        changed = signature[:at] + bytes([signature[at] ^ 0x81]) + signature[at + 1 :]
        for damaged in (signature[:at], changed):
            with pytest.raises(openpgp.SignatureError):
                openpgp.verify(TEXT + b"!", damaged, keys, None)


@pytest.mark.parametrize(
    ("algorithm", "digest", "said"),
    [("rsa2048", "SHA1", "weak or unknown method"), ("rsa1024", "SHA256", "too weak")],
)
def test_a_weak_signature_does_not_count(algorithm, digest, said):
    key = Signer(algorithm, options=("--digest-algo", digest))
    with pytest.raises(openpgp.SignatureError, match=said):
        check(key.clearsign(TEXT), key.public_key)


def test_a_subkey_signs_until_its_primary_key_expires_or_is_revoked():
    key = Signer(expiry="2d")
    [revocation] = Path(key.folder.name).glob("openpgp-revocs.d/*.rev")
    key.gpg("--passphrase", "", "--quick-add-key", key.fingerprint, "ed25519", "sign", "never")
    signed, before = key.clearsign(TEXT), key.public_key
    assert openpgp.read_keys(before)[1].id in key.gpg("--detach-sign")
    assert check(signed, before, time.time())
    with pytest.raises(openpgp.SignatureError, match="expired key"):
        check(signed, before, time.time() + 3 * 86400)
    key.gpg("--import", stdin=revocation.read_bytes().replace(b":-----BEGIN", b"-----BEGIN"))
    with pytest.raises(openpgp.SignatureError, match="revoked key"):
        check(signed, before + key.gpg("--export"))


def with_a_subkey():
    key = Signer()
    key.gpg("--passphrase", "", "--quick-add-key", key.fingerprint, "ed25519", "sign", "never")
    return key


def refused_as_by_gpgv(signed, keyring, said):
    command = ["gpgv", "--homedir", ".", "--status-fd", "1", "--keyring", "./keys.gpg"]
    write("keys.gpg", keyring)
    judged = subprocess.run(command, input=signed, capture_output=True)
    assert b"NEWSIG" in judged.stdout and b"GOODSIG" not in judged.stdout
    with pytest.raises(openpgp.SignatureError, match=said):
        check(signed, keyring, time.time())


@pytest.mark.needs("gpgv")
def test_a_signatures_own_conditions_count():
    key = Signer(options=("--faked-system-time", "20200101T000000!"))

    def signed(*options):
        return key.gpg(*options, "--clearsign", stdin=TEXT)

    expired = signed("--default-sig-expire", "1d")
    refused_as_by_gpgv(expired, key.public_key, "expired signature")
    assert check(expired, key.public_key, now=None)
    notations = ("--sig-notation", "!a@example.invalid=1", "--sig-notation", "b@example.invalid=1")
    refused_as_by_gpgv(signed(*notations), key.public_key, "critical notation")
    assert check(signed(*notations[2:], "--default-sig-expire", "80y"), key.public_key, time.time())


@pytest.mark.needs("gpgv")
def test_a_subkey_needs_a_binding_that_both_keys_signed():
    key = with_a_subkey()
    signed, whole = key.clearsign(TEXT), key.public_key
    *_, (_, binding) = openpgp.split_packets(whole)
    at = whole.index(back := openpgp.parse_signature(binding).embedded) + len(back) - 1
    for keyring in (
        whole[: -len(binding) - 2 - (len(binding) > 255)],
        whole[:-1] + bytes([whole[-1] ^ 1]),
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :],
    ):
        refused_as_by_gpgv(signed, keyring, "not bound")
        assert check(signed, keyring + whole)


@pytest.mark.needs("gpgv")
def test_a_key_that_is_no_longer_for_signing_does_not_count():
    key = Signer()
    signed = key.clearsign(TEXT)
    edit = ("--command-fd", "0", "--edit-key", key.fingerprint)
    key.gpg(*edit, stdin=b"change-usage\nS\nQ\nsave\n")
    refused_as_by_gpgv(signed, key.public_key, "not meant for signing")


@pytest.mark.parametrize("distro", ["debian", "ubuntu"])
def test_gpg_finds_the_same_keys_in_a_shipped_keyring(distro):
    keyring = distros.shipped_keyring(distro)
    listing = signer().gpg("--show-keys", "--with-colons", stdin=keyring).decode()
    theirs = re.findall(r"(?m)^[ps]ub:(?:[^:]*:){3}(\w+):\d+:(\d*):", listing)
    ours = [(key.id.hex().upper(), str(key.expires or "")) for key in openpgp.read_keys(keyring)]
    assert ours == theirs != []
    assert all(
        openpgp._is_bound(k, None) and openpgp._may_sign(k) for k in openpgp.read_keys(keyring)
    )


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda signed: signed.replace(b"2000", b"2001"), "it was altered"),
        (lambda signed: signed.split(b"\n\n")[1].split(b"-----")[0], "is not signed"),
        (lambda signed: b"Suite: more\n\n" + signed, "text outside its signature"),
        (lambda signed: signed + b"SHA256:\n", "text outside its signature"),
        (lambda signed: b"<html>Please log in", "a web page"),
    ],
)
@pytest.mark.parametrize("suite", ["debian/dists/bookworm", "debian-security/dists/*"])
def test_an_altered_or_unsigned_index_is_refused(cli, debian, suite, change, said):
    [path] = debian.root.glob(f"{suite}/InRelease")
    path.write_bytes(change(path.read_bytes()))
    assert said in cli.refuses(*LOCK)


def test_an_altered_package_list_or_package_is_refused(cli, debian):
    package = debian.root / "debian/pool/main/dash_1.0_amd64.deb"
    package.write_bytes(package.read_bytes()[::-1])
    assert "wrong hash" in cli.refuses("lock", "--env", "env.yaml")
    index = debian.root / "debian/dists/bookworm/main/binary-amd64/Packages"
    index.write_bytes(index.read_bytes().replace(b"libx | liby", b"liby | libx"))
    assert "does not have the hash" in cli.refuses(*LOCK)


def test_a_release_file_needs_its_detached_signature(cli, debian):
    top = debian.root / "debian"
    text = publish_suite(top, "bookworm", {"main": debian.main}).encode()
    (top / "dists/bookworm/InRelease").unlink()
    write(top / "dists/bookworm/Release", text)
    assert "is not signed" in cli.refuses(*LOCK)
    write(top / "dists/bookworm/Release.gpg", signer().gpg("-a", "--detach-sign", stdin=text))
    assert "tool 1:1.0+b1" in cli(*LOCK).out


def test_one_suite_cannot_pass_for_another(cli, debian):
    publish_suite(debian.root / "debian", "bookworm", {"main": debian.main}, Suite="bullseye")
    assert "is really that of bullseye" in cli.refuses(*LOCK)
    pocket = {"Suite": "bookworm-proposed", "Codename": "bookworm"}  # as Ubuntu names its pockets
    publish_suite(debian.root / "debian", "bookworm", {"main": debian.main}, **pocket)
    assert "is really that of bookworm-proposed" in cli.refuses(*LOCK)
    alias = {"Suite": "oldstable", "Codename": "bookworm"}
    publish_suite(debian.root / "debian", "bookworm", {"main": debian.main}, **alias)
    cli(*LOCK)


def test_signed_by_keeps_every_other_trusted_key_out(cli, debian, server, tmp_path):
    key = with_a_subkey()
    text = publish_suite(debian.root / "debian", "bookworm", {"main": debian.main})
    write(debian.root / "debian/dists/bookworm/InRelease", key.clearsign(text.encode()))
    right, other = (
        write(tmp_path / "a.gpg", key.public_key),
        tmp_path / "apt/trusted.gpg.d/tests.gpg",
    )
    for signed_by, is_good in {
        right: True,
        other: False,
        tmp_path / "absent.gpg": False,
        key.fingerprint.lower(): True,
        f"{key.fingerprint}!": False,
        signer().fingerprint: False,
        f"{other},{right}": True,
        f"{other},{right},{signer().fingerprint}": False,
    }.items():
        sources = (
            f"deb [signed-by={signed_by}] {server.url}/debian bookworm main\n"
            f"deb {server.url}/debian-security bookworm-security main\n"
        )
        host_config(tmp_path / "apt", {"sources.list": sources, "trusted.gpg": key.public_key})
        said = cli(*LOCK, status=0 if is_good else 2).err
        assert is_good or "not signed by a trusted key" in said


def test_the_last_index_of_a_release_past_its_support_is_used(cli, debian, monkeypatch):
    debian.publish(**{"Valid-Until": PAST})
    monkeypatch.setitem(distros.END_OF_SUPPORT, "bookworm", date(2000, 1, 9))
    assert "expired on 2000-01-08" in cli.refuses(*LOCK)
    monkeypatch.setitem(distros.END_OF_SUPPORT, "bookworm", date(2000, 1, 1))
    assert "support ended on 2000-01-01" in cli(*LOCK).err


def test_an_unknown_key_is_refused_until_the_user_names_it(cli, debian, tmp_path, monkeypatch):
    (tmp_path / "apt/trusted.gpg.d/tests.gpg").unlink()
    assert "TWINBENCH_APT_KEYS" in cli.refuses(*LOCK)
    monkeypatch.setenv("TWINBENCH_APT_KEYS", str(write("key.asc", "not a key")))
    assert "holds no OpenPGP public key" in cli.refuses(*LOCK)
    write("key.asc", b"\xef\xbb\xbf" + signer().gpg("-a", "--export").replace(b"\n", b"\r\n"))
    cli(*LOCK)


def test_an_expired_index_needs_consent(cli, debian, server, tmp_path, monkeypatch):
    debian.publish(**{"Valid-Until": "Fri, 01 Jan 2100 00:00:00 UTC"})
    assert "expired" not in cli(*LOCK).err
    debian.publish(**{"Valid-Until": PAST})
    assert "expired on 2000-01-08" in cli.refuses(*LOCK)
    line = f"{server.url}/debian bookworm main\n"
    for files in (
        {"sources.list": f"deb [check-valid-until=no] {line}"},
        {
            "sources.list": f"deb {line}",
            "apt.conf.d/old": 'Acquire { Check-Valid-Until "false"; };',
        },
    ):
        host_config(tmp_path / "apt", files)
        assert "expired on 2000-01-08" in cli(*LOCK).err
    write(tmp_path / "apt/apt.conf.d/old", '// Acquire::Check-Valid-Until "false";')
    assert "TWINBENCH_ACCEPT_EXPIRED=1" in cli.refuses(*LOCK)
    monkeypatch.setenv("TWINBENCH_ACCEPT_EXPIRED", "1")
    cli(*LOCK)
