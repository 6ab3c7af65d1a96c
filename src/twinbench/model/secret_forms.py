"""Recognising secrets that nobody declared, by a variable's name or by the form of a value."""

import re
from collections.abc import Iterator

from twinbench.core import privacy

Span = tuple[int, int]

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
_SHORTEST_PIN = 4  # digits

# A shell word that is typed out. One with `$` or a backquote takes its value from elsewhere.
_WORD = r"""(?:'([^']+)'|"((?:[^"$`\\]|\\.)+)"|([^\s'"`$;&|<>()]++)(?![^\s'";&|<>)]))"""
# Only for speed: in a long script, most names are given up before their value is looked at.
_PROMISING = r"(?i:(?=[\w.-]*?(?:secret|pa[st]|pw|cred|token|key|auth|cookie)))"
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
    rf"(?<![\w.$-])(?=({_PROMISING}[\w.-]+)={_WORD})",
    rf"(?<!\S)(?=(--[A-Za-z][\w-]*) +(?!-){_WORD})",
    r"""\\?"([\w-]+)\\?" *: *\\?"([^"$\\]+)\\?\"""",  # JSON
    r"""(?:-H|--header)[ =]*["']([\w-]+): *(?!(?i:bearer|basic|token) )([^\s"'$][^"'$]*)["']""",
)
# In a command, these values of an option such as --key are a file, or the fields that `sort` uses.
_PUBLIC_ARGUMENT = re.compile(
    r"(\.{0,2}|~)/[a-z0-9_./-]*|[\w./-]+\.(pem|key|crt|json|txt)|\d{1,2}[a-z]*([.,]\d{1,2}[a-z]*)*"
)


def is_secret(name: str, value: str) -> bool:
    """Whether a variable holds a secret, as all of its value or as a part of it."""
    has_login = privacy.hide_passwords(value) != value
    return is_named_as_secret(name, value) or has_login or any(spans(value))


def is_named_as_secret(name: str, value: str) -> bool:
    """Whether the name says so. A count, a size or a switch is no secret."""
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


def spans(text: str) -> Iterator[Span]:
    """Where the secrets are in a command or a value. The spans may overlap."""
    for form in _FORMS:
        yield from (found.span(found.lastindex or 0) for found in re.finditer(form, text))
    for form in _NAMED_FORMS:
        end = 0
        for found in re.finditer(form, text):
            group = found.lastindex or 0
            value = found[group]
            if found.end(group) <= end or _PUBLIC_ARGUMENT.fullmatch(value):
                continue
            if is_named_as_secret(found[1], value):
                end = found.end(group)
                yield found.span(group)
