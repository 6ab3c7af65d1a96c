"""What the controller and a host's twinbench agree on.

The controller runs `twinbench --as-host VERB [WORD]`, where every word is twinbench's own and means
the same to sh, cmd.exe and PowerShell. All else goes as files, in a folder for each job. The host
answers with a `Message` on each line.
"""

import json
from typing import Annotated

import msgspec

FLAG = "--as-host"
RUN_ID = r"\d{8}-\d{6}-[0-9a-f]{4}"
MARK = b"twinbench: "  # tells our lines from whatever a login script prints
PULSE_SECONDS = 10  # a host that is at work says something at least this often

# The files in a job's folder.
ORDER = "order.json"
SENT_RUNS = "sent.tar"
INPUT = "input-"  # and its SHA-256
STOP = "stop"
MEASURED_RUN = "measured.tar"

RunId = Annotated[str, msgspec.Meta(pattern=rf"^{RUN_ID}\Z")]


class Greeting(msgspec.Struct, tag=True):
    version: str
    arch: str
    host_id: str
    jobs: str  # the folder that holds the jobs' folders, as SFTP names it


class Note(msgspec.Struct, tag=True):
    """For the user. An empty one only shows that the host is still there."""

    text: str = ""


class Findings(msgspec.Struct, tag=True):
    findings: list[tuple[str, str, str, bool]]  # those of `doctor`


class Ending(msgspec.Struct, tag=True):
    """How a job ended. With no field set, all is measured."""

    lacking: list[str] = []  # the hashes of the files to send before another try
    error: str = ""
    hint: str = ""


Message = Greeting | Note | Findings | Ending


def encode(message: Message) -> bytes:
    """In ASCII, which the code page of a Windows shell cannot spoil."""
    return MARK + json.dumps(msgspec.to_builtins(message)).encode() + b"\n"


def decode(line: bytes) -> Message | None:
    """None for a line that is not a message."""
    try:
        return msgspec.convert(json.loads(line.partition(MARK)[2]), Message)  # type: ignore[no-any-return]
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None
