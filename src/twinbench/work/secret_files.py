"""Telling the files that hold a key or a login, which must not be published by accident."""

import re

HEAD_BYTES = 32 * 1024

_FOLDER = re.compile(r"(^|/)\.(ssh|gnupg|aws|azure|kube|config/(gcloud|gh))(?=/)", re.IGNORECASE)
_FILE = re.compile(
    r"""(^|/)(
        \.env(rc)? | \.env\.(?!(.*\.)?(example|sample|template|dist)$)[^/]+
        | [._]netrc | \.(npmrc|pypirc|pgpass|my\.cnf|git-credentials|htpasswd|vault-token)
        | \.(s3cfg|boto|dockercfg) | \.docker/config\.json | \.(cargo|gem)/credentials(\.toml)?
        | id_(rsa|dsa|ecdsa|ed25519)(_sk)? | [^/]+\.(p12|pfx|jks|keystore|kdbx)
    )$""",
    re.IGNORECASE | re.VERBOSE,
)
_BEGIN = rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY"
# From the start of the file, since source code that only holds a key for its tests must build.
_KEY = re.compile(rb"(\xef\xbb\xbf)?\s*(%s|PuTTY-User-Key-File-)" % _BEGIN)
_KEY_BY_SUFFIX = {
    **dict.fromkeys(("pem", "key", "crt", "asc"), re.compile(_BEGIN)),
    "json": re.compile(rb'"private_key":\s*"' + _BEGIN),
}


def secret_part(name: str, head: bytes) -> str:
    """`name` up to the folder of logins that holds it; all of it for a secret file; or else "".

    `name` has `/` between its parts, and `head` is the start of the file.
    """
    if folder := _FOLDER.search(name):
        return name[: folder.end()]
    inner_key = _KEY_BY_SUFFIX.get(name.rpartition(".")[2].lower())
    is_key = _KEY.match(head) or (inner_key and inner_key.search(head))
    return name if is_key or _FILE.search(name) else ""
