"""Recognising files that hold a key or a login, so that they are not published by accident."""

import re

# How much of a file callers should read for `secret_part`. More would find a key deeper in a file,
# but would slow every listing. Chosen by judgement, not measured.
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
# This must match at the start of the file. A key further in may be test data in source code, which
# the build needs.
_KEY = re.compile(rb"(\xef\xbb\xbf)?\s*(%s|PuTTY-User-Key-File-)" % _BEGIN)
_KEY_BY_SUFFIX = {
    **dict.fromkeys(("pem", "key", "crt", "asc"), re.compile(_BEGIN)),
    "json": re.compile(rb'"private_key":\s*"' + _BEGIN),
}


def secret_part(name: str, head: bytes) -> str:
    """Returns the part of a path that is secret, or an empty string if none is.

    For a file in a folder of logins, such as `.ssh`, that is the path of the folder. For any other
    secret it is the whole path. `name` has `/` between its parts, and `head` is the start of the
    file.
    """
    if folder := _FOLDER.search(name):
        return name[: folder.end()]
    inner_key = _KEY_BY_SUFFIX.get(name.rpartition(".")[2].lower())
    is_key = _KEY.match(head) or (inner_key and inner_key.search(head))
    return name if is_key or _FILE.search(name) else ""
