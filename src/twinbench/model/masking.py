"""Which of a side's variables are secret, and what stands for their values in all that is shared.

A mask follows from the name and the value alone. So on any machine, sides with one secret stay
equal, and sides with two secrets stay apart.
"""

import functools
import hashlib
import re
from collections.abc import Iterable, Mapping

from twinbench.core import privacy
from twinbench.core.errors import TwinbenchError

# `token` and `key` must end a word, or TOKENIZERS_PARALLELISM and KEYMAP would count.
_SECRET_NAME = re.compile(r"(?i)secret|passw(or)?d|passphrase|credential|(token|key)s?(?![a-z])")
_MASK = re.compile(r"<secret [0-9a-f]{6}>")
_SHORT = 8  # characters


def is_secret(name: str, value: str) -> bool:
    """The name says so, or the value is a URL with a login. A mask is no secret."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    says_so = _SECRET_NAME.search(words) or privacy.hide_passwords(value) != value
    return bool(value and says_so and not _MASK.fullmatch(value))


def masked(env: Mapping[str, str]) -> dict[str, str]:
    """Masking twice changes nothing."""
    return {name: _mask(name, v) if is_secret(name, v) else v for name, v in env.items()}


@functools.cache
def _mask(name: str, value: str) -> str:
    """The hash is slow and short, so that it is of little help in guessing a password."""
    data = value.encode(errors="replace")
    return f"<secret {hashlib.scrypt(data, salt=name.encode(), n=2**14, r=8, p=1).hex()[:6]}>"


def hidden_in(text: str, envs: Iterable[Mapping[str, str]]) -> str:
    """For what a guest printed. A short secret is hidden only where it stands as a word."""
    masks = {
        line.strip(): _mask(name, value)
        for env in envs
        for name, value in env.items()
        if is_secret(name, value)
        # A log may hold only some lines of a key, and has the user's name taken out already.
        for line in (*value.splitlines(), *privacy.hide_names(value).splitlines())
        if line.strip()
    }
    if not masks:
        return text
    patterns = [
        re.escape(secret) if len(secret) >= _SHORT else rf"(?<!\w){re.escape(secret)}(?!\w)"
        for secret in sorted(masks, key=len, reverse=True)
    ]
    return re.sub("|".join(patterns), lambda found: masks[found[0]], text)


def refuse_masks(side: str, env: Mapping[str, str]) -> None:
    """For a side that is about to boot.

    The host's variable of that name is never used instead: a stranger's bundle could name any.
    """
    if names := [name for name, value in env.items() if _MASK.fullmatch(value)]:
        raise TwinbenchError(
            f"side '{side}' needs {', '.join(names)}, which the run holds only as a mask",
            "Write the sides in a file with your own values under `env`, and give it as --sides.",
        )
