"""The messages that the controller and a host's twinbench exchange.

The controller runs `twinbench --as-host greet` over SSH. That is the only command that the host's
shell sees, so nothing needs quoting for an unknown shell. The host sends its `Greeting`. It then
answers each request on its standard input with one message, until that input ends. Every message is
one line of JSON, and any request may get an `Ending` with an error.

A job is the folder on a host that holds the files of one run. It is named by the run's id.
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
# The most bytes of a file in one message. Larger pieces need fewer round trips, and more memory for
# each host. The value was chosen by judgement.
PIECE_BYTES = 256 * 1024

# The files in a job's folder.
ORDER = "order.json"  # what to measure
SENT_RUNS = "sent.tar"  # runs from the controller, to compare with or to resume
INPUT = "input-"  # followed by a SHA-256: a file for the host's store
STOP = "stop"  # the worker stops when this file appears
MEASURED_RUN = "measured.tar"  # the run for the controller to collect

RunId = Annotated[str, msgspec.Meta(pattern=rf"^{RUN_ID}\Z")]
_NAMES = "|".join(map(re.escape, (ORDER, SENT_RUNS, STOP, MEASURED_RUN)))
FileName = Annotated[str, msgspec.Meta(pattern=rf"^({_NAMES}|{INPUT}[0-9a-f]{{64}})\Z")]


class Verb(msgspec.Struct, tag=True):
    """A command for the host: `doctor [BACKEND]`, `measure RUN`, `follow` or `forget RUN`."""

    words: list[str]


class Confide(msgspec.Struct, tag=True):
    """Gives the host the secrets for later jobs, which it keeps only in memory.

    The answer is an empty `Note`.
    """

    secrets: Secrets


class Write(msgspec.Struct, tag=True):
    """Writes to a file of a job. Offset 0 starts a new file. The answer is an empty `Note`."""

    job: RunId
    name: FileName
    offset: int
    data: bytes


class Read(msgspec.Struct, tag=True):
    """Asks for the `Piece` of a job's file that starts at `offset`."""

    job: RunId
    name: FileName
    offset: int


class Piece(msgspec.Struct, tag=True):
    """Answers `Read`. It is empty at the file's end, and None if there is no such file."""

    data: bytes | None


class Greeting(msgspec.Struct, tag=True):
    """The host's first message: its version of twinbench, its architecture and its id."""

    version: str
    arch: str
    host_id: str


class Note(msgspec.Struct, tag=True):
    """A message for the user. With no text, it only confirms a request."""

    text: str = ""


class Progress(msgspec.Struct, tag=True):
    """The job is still under way. The verb `follow` asks for more."""

    notes: list[str]


class Findings(msgspec.Struct, tag=True):
    """Answers the verb `doctor`. Each tuple has the fields of a `doctor.Finding`."""

    findings: list[tuple[str, str, str, bool]]


class Ending(msgspec.Struct, tag=True):
    """How a job or a failed request ended. If no field is set, everything was measured."""

    lacking: list[str] = []  # the hashes of the files to send before another try
    error: str = ""
    hint: str = ""


Message = Verb | Confide | Write | Read | Piece | Greeting | Note | Progress | Findings | Ending


def encode(message: Message) -> bytes:
    """Returns a message as one line of ASCII, which no code page of a Windows shell can spoil."""
    return _MARK + json.dumps(msgspec.to_builtins(message)).encode() + b"\n"


def decode(line: bytes) -> Message | None:
    """Returns the message in a line, or None if it holds none."""
    text = line[line.find(START) :].removeprefix(_MARK)
    try:
        return msgspec.convert(json.loads(text), Message)  # type: ignore[no-any-return]
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None
