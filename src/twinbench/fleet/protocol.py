"""What the controller and a host's twinbench agree on.

The controller runs `twinbench --as-host greet` over SSH, and the host's shell sees nothing else.
The host sends its `Greeting`. It then answers each request on its standard input with one message,
until that input ends. Every message is one line, and any request may get an `Ending` with an error.
"""

import json
import re
from typing import Annotated

import msgspec

from twinbench.model.masking import Secrets

FLAG = "--as-host"
RUN_ID = r"\d{8}-\d{6}-[0-9a-f]{4}"
_MARK = b"twinbench: "
START = _MARK + b'{"type"'  # tells our lines from whatever a shell or a login script prints
PIECE_BYTES = 256 * 1024  # of a file, in one message

# The files in a job's folder.
ORDER = "order.json"
SENT_RUNS = "sent.tar"
INPUT = "input-"  # and its SHA-256
STOP = "stop"
MEASURED_RUN = "measured.tar"

RunId = Annotated[str, msgspec.Meta(pattern=rf"^{RUN_ID}\Z")]
_NAMES = "|".join(map(re.escape, (ORDER, SENT_RUNS, STOP, MEASURED_RUN)))
FileName = Annotated[str, msgspec.Meta(pattern=rf"^({_NAMES}|{INPUT}[0-9a-f]{{64}})\Z")]


class Verb(msgspec.Struct, tag=True):
    words: list[str]  # `host_side` has the list


class Confide(msgspec.Struct, tag=True):
    """Gets an empty `Note`. The host keeps the secrets only in memory, for the jobs that follow."""

    secrets: Secrets


class Write(msgspec.Struct, tag=True):
    """Gets an empty `Note`. The offset 0 begins a file anew."""

    job: RunId
    name: FileName
    offset: int
    data: bytes


class Read(msgspec.Struct, tag=True):
    job: RunId
    name: FileName
    offset: int


class Piece(msgspec.Struct, tag=True):
    """Answers `Read`. It is empty at the file's end, and None if there is no such file."""

    data: bytes | None


class Greeting(msgspec.Struct, tag=True):
    version: str
    arch: str
    host_id: str


class Note(msgspec.Struct, tag=True):
    text: str = ""  # for the user


class Progress(msgspec.Struct, tag=True):
    """The job is still under way. The verb `follow` asks for more."""

    notes: list[str]


class Findings(msgspec.Struct, tag=True):
    findings: list[tuple[str, str, str, bool]]  # those of `doctor`


class Ending(msgspec.Struct, tag=True):
    """How a job ended. With no field set, all is measured."""

    lacking: list[str] = []  # the hashes of the files to send before another try
    error: str = ""
    hint: str = ""


Message = Verb | Confide | Write | Read | Piece | Greeting | Note | Progress | Findings | Ending


def encode(message: Message) -> bytes:
    """In ASCII, which the code page of a Windows shell cannot spoil."""
    return _MARK + json.dumps(msgspec.to_builtins(message)).encode() + b"\n"


def decode(line: bytes) -> Message | None:
    """None for a line that is not a message."""
    text = line[line.find(START) :].removeprefix(_MARK)
    try:
        return msgspec.convert(json.loads(text), Message)  # type: ignore[no-any-return]
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None
