"""Keeping the values of secrets out of everything but the guest's script.

A secret is replaced by a mask, such as `[secret:1a2b3c4d]`, as soon as a flag or a file is read.
So sides, benchmarks and options can be stored and shown as they are. The values stay in this
module's memory until the command ends. They are put back into the script for the guest, and taken
out of whatever the guest prints.

A mask is a hash with a key that never leaves TWINBENCH_HOME. On one machine, equal secrets have
equal masks, so their sides pool. Without the key, nobody can test a guess against a mask.

A user can declare secrets by name (see `declared`). Others are recognised by the name of their
variable or option, or by the form of their value (see `is_secret` and `secret_spans`).
"""

import contextlib
import functools
import hashlib
import hmac
import json
import os
import re
import threading
import urllib.parse
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from twinbench.core import files, privacy
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.core.home import Home, file_mutex

_Span = tuple[int, int]

# Each pattern here matches one whole word of a name. A name such as PGPASSWORD is one word.
_SECRET_WORD = re.compile(
    r"\w*(secret|passw(or)?d|passphrase|credential)\w*|\w*(token|key)s?"
    r"|(db|pg|ssh|my|mysql|user|admin|root)?(pass|pwd|pw)|auth|authorization|creds?|cookie|pat"
)
_QUANTITY_WORD = re.compile(r"num|n|max|min|count|total")
# A name that ends in one of these words describes a secret and does not hold it, as KEY_FILE does.
_DESCRIBING_WORD = re.compile(
    r"file|path|dir|sock|type|kind|mode|method|plugin|algorithm|format|pattern|prefix|distribution"
    r"|size|len|length|bits|bytes|count|limit|rounds|ttl|timeout|stdin"
)
_ORDINARY_NAME = re.compile(
    r"pwd|(\w+_)?(sort|primary|foreign|partition|shard|cache|public)_keys?|(mon|hot)keys?"
)
_NUMBER = re.compile(r"(?i)[0-9]+(\.[0-9]+)?(e[0-9]+|[kmgt]i?b?|b|[mun]?s)?")
_SWITCH = re.compile(r"(?i)true|false|yes|no|on|off|none")
# A number with fewer digits is never taken for a password, so PASS=2 stays readable. Chosen by
# judgement.
_SHORTEST_PIN = 4

# A literal shell word. A word with `$` or a backquote gets its value elsewhere, and is no secret.
_WORD = r"""(?:'([^']+)'|"((?:[^"$`\\]|\\.)+)"|([^\s'"`$;&|<>()]++)(?![^\s'";&|<>)]))"""
# This is only for speed: it rejects most names in a long script before their values are read.
_MAY_NAME_A_SECRET = r"(?i:(?=[\w.-]*?(?:secret|pa[st]|pw|cred|token|key|auth|cookie)))"
_SAME_COMMAND = r"\b(?:[^\n;&|]|\\\n){0,500}?\s"

# In each of these, the group that matches is the secret.
_FORMS = (
    # A login in a URL, in a data source name of Go's, or in one of Oracle's.
    r"""://[^\s/:@'"]*:(?!\$)([^\s/'"]+)@""",
    r"""://([\w-]{20,})@""",
    r"""(?<![\w.-])[\w.-]+:(?!\$|//)([^\s'"]{1,200})@(?:tcp[46]?\(|unix\(|/)""",
    r"""jdbc:oracle:\w+:\w+/(?!\$)([^\s'"@]+)@""",
    r"""(?i)\b(?:bearer|authorization: *(?:basic|token)) +([\w.~+/=-]{8,})""",
    r"""hooks\.slack\.com/services/([\w/]{20,})""",
    # The options with which common clients take a password.
    rf"""\b(?:curl|wget){_SAME_COMMAND}(?:-u ?|--(?:proxy-)?user[ =])["']?[^\s:'"]+:{_WORD}""",
    rf"""\b(?:mysql\w*|mariadb[\w-]*){_SAME_COMMAND}-p{_WORD}""",
    rf"""\b(?:redis|valkey)-(?:cli|benchmark){_SAME_COMMAND}-a +{_WORD}""",
    rf"""\bsshpass +-p *{_WORD}""",
    r"""(?s)-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----\s*(.+?)\s*(?:-----END|\Z)""",
    # Tokens whose issuers give them a prefix, so that they can be recognised.
    r"""(?x)(?<![\w-])(
        (?:gh[pousr]_|github_pat_|gl(?:pat|rt|dt|ptt)-)[\w-]{20,}  # GitHub, GitLab
        | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{35} | ya29\.[\w-]{20,}  # AWS, Google
        | x(?:ox[abeprs]|app)-[\w-]{10,} | [sr]k_(?:live|test)_\w{10,}  # Slack, Stripe
        | sk-[\w-]{32,} | hf_[A-Za-z0-9]{30,}  # OpenAI, Anthropic, Hugging Face
        | npm_[A-Za-z0-9]{36} | pypi-AgE[\w-]{20,} | dckr_pat_[\w-]{20,}  # npm, PyPI, Docker
        | hv[sb]\.[\w-]{20,} | do[opr]_v1_[0-9a-f]{64}  # Vault, DigitalOcean
        | SG\.[\w-]{20,}\.[\w-]{20,} | AGE-SECRET-KEY-1\w{50,}  # SendGrid, age
        | eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*  # a JSON Web Token
    )""",
)
# In each of these, the first group is a name, which decides whether the value is a secret.
_NAMED_FORMS = (
    # A variable, an option, or a parameter of a URL or a connection string.
    rf"(?<![\w.$-])(?=({_MAY_NAME_A_SECRET}[\w.-]+)={_WORD})",
    rf"(?<!\S)(?=(--[A-Za-z][\w-]*) +(?!-){_WORD})",
    r"""\\?"([\w-]+)\\?" *: *\\?"([^"$\\]+)\\?\"""",  # JSON
    r"""(?:-H|--header)[ =]*["']([\w-]+): *(?!(?i:bearer|basic|token) )([^\s"'$][^"'$]*)["']""",
)
# In a command, these values of an option such as --key are a file, or the fields that `sort` uses.
_PUBLIC_ARGUMENT = re.compile(
    r"(\.{0,2}|~)/[a-z0-9_./-]*|[\w./-]+\.(pem|key|crt|json|txt)|\d{1,2}[a-z]*([.,]\d{1,2}[a-z]*)*"
)


T = TypeVar("T")

# The shell takes a mask as part of a word, so a script has the same structure with and without it.
MASK = re.compile(r"\[secret:[0-9a-f]{8}\]")
_KEY_BYTES = 32
# A short secret may occur by accident inside other text, which a mask would then spoil. So one that
# is shorter than _SHORT is hidden in output only as a whole word. In a command, only one of at
# least _UNMISTAKABLE characters is masked wherever it occurs. Both were chosen by judgement.
_SHORT = 8
_UNMISTAKABLE = 12


class Secrets(msgspec.Struct):
    """The secrets that a command knows."""

    values: dict[str, str] = {}  # by mask
    declared: dict[str, str] = {}  # the mask of each variable that `secrets` names


class _Memory:
    """The state that is forgotten when the last `session` ends."""

    def __init__(self) -> None:
        self.secrets = Secrets()
        self.from_environment: dict[str, str] = {}  # the variable that each mask was read from
        self.keys: dict[Path, bytes] = {}  # by home
        self.is_dry = False


_memory = _Memory()
_open_sessions = 0
_mutex = threading.Lock()


@contextlib.contextmanager
def session(*, is_dry: bool = False) -> Iterator[None]:
    """Keeps secrets in memory for a command or call, and forgets them when the last one has ended.

    With `is_dry`, as in a dry run, the key for masks is not saved to the disk.
    """
    global _memory, _open_sessions
    with _mutex:
        _open_sessions += 1
        _memory.is_dry = is_dry
    try:
        yield
    finally:
        with _mutex:
            _open_sessions -= 1
            if not _open_sessions:
                _memory = _Memory()


def masked_variable(name: str, value: str) -> str:
    """Returns a mask for the whole value if it holds a secret, and otherwise the value itself."""
    if MASK.search(value) or not is_secret(name, value):
        return value
    return _remember(value, name)


def masked_command(text: str) -> str:
    """Returns the text with a mask for each secret in it. Masking it again changes nothing."""
    masks = [found.span() for found in MASK.finditer(text)]
    spans = list(secret_spans(text))
    # In "tool $API_TOKEN", the user's shell has put in the value before twinbench sees it.
    known = {text[start:end] for start, end in spans} | _secrets_in_environment(text)
    for secret in (secret for secret in known if len(secret) >= _UNMISTAKABLE):
        spans += [found.span() for found in re.finditer(re.escape(secret), text)]
    # Existing masks are skipped. Apostrophes are never masked, so the command's quoting stays the
    # same whether it has the masks or the values.
    places = {
        place
        for start, end in spans
        if not any(start < mask_end and mask_start < end for mask_start, mask_end in masks)
        for place in range(start, end)
        if text[place] != "'"
    }
    if not places:
        return text
    marked = "".join("x" if place in places else " " for place in range(len(text)))
    for found in reversed(list(re.finditer("x+", marked))):
        start, end = found.span()
        text = text[:start] + _remember(text[start:end]) + text[end:]
    return text


def declared(name: str) -> str:
    """The mask for a variable that `secrets` names. Its value is read from the environment."""
    if name not in _memory.secrets.declared:
        if not (value := os.environ.get(name)):
            raise TwinbenchError(
                f"`secrets` names {name}, which is not set in your environment",
                f"Set {name} in the shell that runs twinbench. Its value is never stored, so "
                "--resume and `explain` need it again.",
            )
        mask = _memory.secrets.declared[name] = _remember(value, name)
        _memory.from_environment[mask] = name
    return _memory.secrets.declared[name]


def revealed(script: str) -> str:
    """Returns a shell script with the value in place of each mask.

    The masks must stand between single quotes.
    """
    values = _memory.secrets.values
    return MASK.sub(lambda found: values.get(found[0], found[0]).replace("'", "'\"'\"'"), script)


def hidden(text: str) -> str:
    """Returns a guest's output with a mask for each known secret.

    Call this before shortening the text, because a part of a secret would not be recognised.
    """
    if not (text and _memory.secrets.values):
        return text
    pattern, masks = _search_for(tuple(_memory.secrets.values.items()))
    return pattern.sub(lambda found: masks.get(found[0], found[0]), text)


def read_twice(read: Callable[[str], T], text: str) -> tuple[T, T | None]:
    """Reads a guest's text as it is, and again with masks. The second is None if that fails.

    Take numbers from the first, since a mask may hide one, and all words from the second. An error
    quotes the masked text.
    """
    masked = hidden(text)
    if masked == text:
        found = read(text)
        return found, found
    try:
        found = read(text)
    except (BadValueError, TwinbenchError) as fault:
        try:
            read(masked)
        except (BadValueError, TwinbenchError) as masked_fault:
            if type(masked_fault) is type(fault):  # callers treat the kinds of fault differently
                raise masked_fault from None
        raise BadValueError("it printed a secret among its results", "Leave that out.") from None
    try:
        return found, read(masked)
    except (BadValueError, TwinbenchError):
        return found, None


def masks_in(*stored: object) -> list[str]:
    """The masks in sides, benchmarks or any other data, each once."""
    return list(dict.fromkeys(MASK.findall(repr(stored))))


def recover(mask: str, name: str = "") -> bool:
    """Returns whether the mask's value is known, after looking for it in the environment.

    The secret of a command is looked for in every variable. That of a variable is looked for
    under its `name`, and under longer ones such as NAME_2, since sides may differ in its value.
    """
    for variable, value in os.environ.items():
        is_candidate = variable.upper().startswith(name.upper())  # Windows ignores the case
        if is_candidate and not is_known(mask) and _mask_for(value, name) == mask:
            _memory.from_environment[_remember(value, name)] = variable
    return is_known(mask)


def is_known(mask: str) -> bool:
    return mask in _memory.secrets.values


def has_secrets() -> bool:
    """Whether this command has been given any secret."""
    return bool(_memory.secrets.values)


def variables_read_for(masks: Iterable[str]) -> list[str]:
    """The names of the user's environment variables that gave the values of these masks."""
    return sorted(filter(None, set(map(_memory.from_environment.get, masks))))


def exported(masks: Iterable[str]) -> Secrets:
    """Returns only the secrets with these masks, to send to a remote host that needs them."""
    values = {mask: _memory.secrets.values[mask] for mask in masks}
    return Secrets(
        values, {n: mask for n, mask in _memory.secrets.declared.items() if mask in values}
    )


def adopt(secrets: Secrets) -> None:
    """On a remote host, remembers the secrets that the controlling machine has `exported`."""
    _memory.secrets.values.update(secrets.values)
    _memory.secrets.declared.update(secrets.declared)


def mask_of_digest(digest: str) -> str:
    """Returns this home's mask for the secret that has this digest."""
    return f"[secret:{hmac.new(_key(), digest.encode(), 'sha256').hexdigest()[:8]}]"


def is_secret(name: str, value: str) -> bool:
    """Whether a variable holds a secret, as all of its value or as a part of it."""
    has_login = privacy.hide_passwords(value) != value
    return _is_named_as_secret(name, value) or has_login or any(secret_spans(value))


def secret_spans(text: str) -> Iterator[_Span]:
    """Yields the start and end of each secret in a command or a value. The spans may overlap."""
    for form in _FORMS:
        yield from (found.span(found.lastindex or 0) for found in re.finditer(form, text))
    for form in _NAMED_FORMS:
        end = 0
        for found in re.finditer(form, text):
            group = found.lastindex or 0
            value = found[group]
            if found.end(group) <= end or _PUBLIC_ARGUMENT.fullmatch(value):
                continue
            if _is_named_as_secret(found[1], value):
                end = found.end(group)
                yield found.span(group)


def _is_named_as_secret(name: str, value: str) -> bool:
    """Returns whether the name marks this value as a secret. A count, size or switch is not one."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())
    if not (value and any(map(_SECRET_WORD.fullmatch, words))) or _SWITCH.fullmatch(value):
        return False
    if _DESCRIBING_WORD.fullmatch(words[-1]):
        return False
    if _ORDINARY_NAME.fullmatch("_".join(words)) and (words != ["pwd"] or value[0] == "/"):
        return False
    if not _NUMBER.fullmatch(value):
        return True
    # DB_PASS=123456 is a password, but PASS=2, KEYS=5000 and KEY_SPACE=5000 are quantities.
    names_one_secret = _SECRET_WORD.fullmatch(words[-1]) and not re.search("[^s]s$", words[-1])
    is_counted = any(map(_QUANTITY_WORD.fullmatch, words))
    return bool(names_one_secret) and not is_counted and len(value) >= _SHORTEST_PIN


def _secrets_in_environment(text: str) -> set[str]:
    """The values of the user's secret variables that occur in the text."""
    return {
        value
        for name, value in os.environ.items()
        if value in text and _is_named_as_secret(name, value) and value[0] != "/"
    }


def _remember(value: str, name: str = "") -> str:
    """Returns the mask for a value, and keeps the value for `revealed` and `hidden`."""
    mask = _mask_for(value, name)
    _memory.secrets.values[mask] = value
    return mask


def _mask_for(value: str, name: str = "") -> str:
    """Returns the mask for a value. `name` is its variable, or "" if it is a part of a command."""
    if name:
        return mask_of_digest(_variable_digest(name, value))
    return mask_of_digest(hashlib.sha256(value.encode(errors="replace")).hexdigest())


@functools.cache
def _variable_digest(name: str, value: str) -> str:
    """Published bundles hold this digest in place of a value, so it must never change."""
    data = value.encode(errors="replace")
    return hashlib.scrypt(data, salt=name.encode(), n=2**14, r=8, p=1).hex()[:6]


def _key() -> bytes:
    """The home's key, which is made at its first use.

    A command that only reads, such as `compare`, also works where the key cannot be saved.
    """
    root = Home().root
    with _mutex:
        if root not in _memory.keys:
            _memory.keys[root] = os.urandom(_KEY_BYTES)
            with contextlib.suppress(OSError):
                _memory.keys[root] = _saved_key(root / "mask.key", _memory.keys[root])
        return _memory.keys[root]


def _saved_key(path: Path, new: bytes) -> bytes:
    if not (path.exists() or _memory.is_dry):
        path.parent.mkdir(parents=True, exist_ok=True)
        with file_mutex(path.with_suffix(".lock"), wait=True):
            if not path.exists():  # another command may have made it while this one waited
                with files.replacing(path) as file:
                    os.chmod(file.name, 0o600)
                    file.write(new)
    return path.read_bytes()


@functools.lru_cache(maxsize=1)
def _search_for(secrets: tuple[tuple[str, str], ...]) -> tuple[re.Pattern[str], dict[str, str]]:
    """A pattern for every spelling of these secrets, and the mask for each spelling."""
    masks = {spelling: mask for mask, value in secrets for spelling in _spellings(value)}
    patterns = [
        re.escape(secret) if len(secret) >= _SHORT else rf"(?<!\w){re.escape(secret)}(?!\w)"
        for secret in sorted(masks, key=len, reverse=True)
    ]
    # A mask matches first and is left as it is, since a password may well be "secret".
    return re.compile("|".join([MASK.pattern, *patterns])), masks


def _spellings(value: str) -> set[str]:
    """Returns the forms in which a program may print a secret: whole, in parts, or with escapes."""
    parts = {value, *value.splitlines(), *(value[a:b] for a, b in secret_spans(value))}
    parts |= set(map(urllib.parse.unquote, parts))
    found = set()
    for part in filter(None, map(str.strip, parts)):
        found |= {part, json.dumps(part)[1:-1], json.dumps(part, ensure_ascii=False)[1:-1]}
        found |= {repr(part)[1:-1], part.replace("'", "'\\''"), part.replace("'", "'\"'\"'")}
        found |= {
            urllib.parse.quote(part, safe="", errors="replace"),
            re.sub(r"\\(.)", r"\1", part),
        }
    return found
