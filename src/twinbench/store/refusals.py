"""What it means when a server answers with something else than the file."""

import re
import time
from collections.abc import Mapping

from twinbench.core.errors import NotOnMirrorError, TwinbenchError
from twinbench.store import pace


class PassingError(Exception):
    """A fault that another try may get past."""

    def __init__(self, cause: str, *, is_busy: bool = False, wait: float = 0.0) -> None:
        super().__init__(cause)
        self.is_busy = is_busy
        self.wait = wait


class LimitError(TwinbenchError):
    """The server takes no more requests from this user for a long time."""


class RefusedError(TwinbenchError):
    """The server wants a login, or does not accept the one that it got."""

    def __init__(self, message: str, status: int) -> None:
        hint = "It may need a user name and password: in its address, or with TLS in .netrc."
        super().__init__(message, hint)
        self.status = status


class BucketRefusedError(RefusedError):
    """S3 and its likes also refuse a file that they lack, unless anyone may list the bucket."""


def explain(name: str, status: int, headers: Mapping[str, str], body: bytes) -> Exception:
    """`body` is the start of the answer."""
    if status in (404, 410):
        return NotOnMirrorError(f"{name} is not on the mirror (HTTP {status})")
    after = headers.get("Retry-After", "")
    wait = int(after) if re.fullmatch(r"[0-9]{1,9}", after) else 0
    if status in (403, 429) and (when := _end_of_limit(headers, body, wait)):
        message = f"cannot download {name}: the server's limit on requests is used up"
        return LimitError(message, f"Try again {when}.")
    if status in (408, 429) or status >= 500 or (status == 403 and after):
        return PassingError(f"HTTP {status}", is_busy=status in (429, 503) and not after, wait=wait)
    message = f"cannot download {name}: HTTP {status}"
    if status == 403 and b"<Code>AccessDenied</Code>" in body:
        return BucketRefusedError(f"{message} (the bucket lacks it, or forbids it)", status)
    return RefusedError(message, status) if status in (401, 403) else TwinbenchError(message)


def _end_of_limit(headers: Mapping[str, str], body: bytes, wait: float) -> str:
    """Empty if the server is only busy for a moment."""
    is_used_up = headers.get("X-RateLimit-Remaining") == "0"
    if is_used_up and re.fullmatch(r"[0-9]{1,10}", reset := headers.get("X-RateLimit-Reset", "")):
        return _in_minutes(int(reset) - time.time())  # GitHub's way
    if wait > pace.GIVE_UP_SECONDS:
        return _in_minutes(wait)
    if b"pull rate limit" in body:  # only these words tell it from Docker Hub's brief limit
        return "in some hours"
    return "later" if is_used_up else ""


def _in_minutes(seconds: float) -> str:
    return f"in {max(int(seconds / 60), 0) + 1} min"
