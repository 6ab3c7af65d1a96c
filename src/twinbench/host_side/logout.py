"""Whether systemd will end a detached worker when its SSH session closes."""

import getpass
import os
import shlex

from twinbench.core import process

DANGER = "systemd ends this user's processes at logout, so a lost connection stops the measuring"
REMEDY = "Add the user to KillExcludeUsers in /etc/systemd/logind.conf there, and restart it."

_LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")


def ends_processes() -> bool:
    """By logind's own rule. Lingering does not save a process that is in the session's scope."""
    if "XDG_SESSION_ID" not in os.environ or not (busctl := process.find("busctl")):
        return False
    settings = ("KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers")
    done = process.attempt([busctl, "get-property", *_LOGIND, *settings], timeout=60)
    match [shlex.split(line) for line in done.stdout.decode(errors="replace").splitlines()]:
        case [["b", kills], ["as", _, *only], ["as", _, *spared]]:
            user = getpass.getuser()
            return user not in (spared or ["root"]) and (user in only if only else kills == "true")
    return False
