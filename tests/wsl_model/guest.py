"""Run one command in a distribution, in namespaces of its own, and relay its streams."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import threading
from pathlib import Path

from . import localhost
from .messages import Failure

_NAMESPACES = "--user --map-root-user --mount --net --pid --uts --ipc --cgroup --fork --kill-child"
_RESERVED = {67: "WSL_E_USER_NOT_FOUND", 87: "WSL_E_TTY_LIMIT"}


def run(machine, call, distro, *, argv=None, script="", login=False, user=None, folder="~"):
    """Run `argv`, or else `script` in the user's shell. Return wsl.exe's exit code."""
    with machine.lock:
        vm = machine.start_distro(distro, call.warn)
        status_out, status_in = os.pipe()
        job = {
            "name": distro.name,
            "tree": str(distro.tree),
            "boot": str(vm.folder),
            "release": vm.release,
            "perf": vm.perf,
            "modules_index": vm.modules_index,
            "background_load": machine.background_load + (machine.wslg_load if vm.has_wslg else 0),
            "wslg": vm.has_wslg,
            "network": vm.network,
            "drive": machine.drive and str(machine.drive),
            "drvfs": vm.drvfs,
            "mounted": machine.mounted,
            "started": vm.started,
            "clock_rate": machine.clock_rate,
            "status": status_in,
        }
        job |= {"argv": argv, "script": script, "login": login, "user": user, "folder": folder}
        process = _start(job, vm.processors)
        os.close(status_in)
        distro.processes.add(process)

    call.on_hang_up = lambda: kill(process)
    if call.gone:
        kill(process)
    if machine.has_localhost and vm.is_reachable:
        arguments = machine, process, vm.network
        threading.Thread(target=localhost.forward, args=arguments, daemon=True).start()
    feed = _feed_with_losses if machine.drops_partial_writes else _feed
    threading.Thread(target=feed, args=(call, process.stdin), daemon=True).start()
    errors = threading.Thread(target=_relay, args=(process.stderr, call, b"2"), daemon=True)
    errors.start()
    _relay(process.stdout, call, b"1")
    errors.join()
    process.wait()
    with machine.lock:
        distro.processes.discard(process)
    with open(status_out, "rb") as pipe:
        status = pipe.read()

    if not status:
        if process.returncode != -signal.SIGKILL:
            raise RuntimeError("the model could not start the guest; see the call's stderr")
        return 1
    status = int(status)
    code = os.WEXITSTATUS(status) if os.WIFEXITED(status) else status
    if code in _RESERVED:
        raise Failure(f"Wsl/{_RESERVED[code]}")
    return code


def kill(process):
    """End a command's init, which takes its whole PID namespace with it."""
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _start(job, processors):
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:processors]))
    wrappers = f"setpriv --pdeathsig KILL taskset -c {cpus} unshare {_NAMESPACES}"
    init = Path(__file__).with_name("guest_init.py")
    return subprocess.Popen(
        [*wrappers.split(), sys.executable, "-IS", "-Xutf8", init, json.dumps(job)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        pass_fds=[job["status"]],
        start_new_session=True,
        # The guest could read anything else from /proc/1/environ.
        env={name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ},
    )


def _feed(call, pipe):
    with contextlib.suppress(OSError), pipe:
        for data in call.stdin():
            pipe.write(data)
            pipe.flush()


def _feed_with_losses(call, pipe):
    """A fault: WSL 2.6.3 would forget the rest of a short write, if it wrote over 4 KiB at once."""
    with contextlib.suppress(OSError), pipe:
        os.set_blocking(pipe.fileno(), False)
        for data in call.stdin():
            select.select([], [pipe], [])
            os.write(pipe.fileno(), data)


def _relay(pipe, call, stream):
    with pipe:
        while data := pipe.read1(65536):
            call.send(stream, data)
