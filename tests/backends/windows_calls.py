"""Runs in Windows Python for test_windows.py, and prints what it saw as JSON."""

import ctypes
import json
import msvcrt
import os
import subprocess
import sys
import threading
import time
import winreg
from pathlib import Path

from twinbench.backends import host
from twinbench.backends.wsl import client
from twinbench.backends.wsl.backup import WslconfigBackup
from twinbench.core import process
from twinbench.core.home import Home
from twinbench.core.reporter import Reporter
from twinbench.measure.testbed import Testbed
from twinbench.model.base import Base
from twinbench.model.manifest import Manifest, host_arch
from twinbench.store.mirrors import Mirrors
from twinbench.store.workspace import Workspace

kernel32 = ctypes.windll.kernel32


def console_state():
    state = [kernel32.GetConsoleCP(), kernel32.GetConsoleOutputCP()]
    for name in ("CONIN$", "CONOUT$"):
        descriptor, mode = os.open(name, os.O_RDWR), ctypes.c_uint32()
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
        assert kernel32.GetConsoleMode(handle, ctypes.byref(mode))
        state.append(mode.value)
        os.close(descriptor)
    return state


def console():
    """The console before a guest runs, while it runs, and after wsl.exe has been killed."""
    kernel32.SetConsoleOutputCP(936)
    states, wsl = [console_state()], client.Client()
    with wsl.open_channel(wsl.distros()[0], b"echo @ up .; busybox sleep 99\n") as channel:
        channel.record(b"@", 120)
        states.append(console_state())
    return [*states, console_state()]


def ctrl_c():
    """Whether Ctrl-C ends the wait for a program that does not get it."""
    kernel32.SetConsoleCtrlHandler(None, False)
    waits = "import pathlib, time; pathlib.Path('up').touch(); time.sleep(60); open('late', 'w')"

    def press():
        while not Path("up").exists():
            time.sleep(0.05)
        kernel32.GenerateConsoleCtrlEvent(0, 0)

    threading.Thread(target=press, daemon=True).start()
    try:
        process.attempt([sys.executable, "-c", waits], timeout=120)
    except KeyboardInterrupt:
        return not Path("late").exists()
    return False


def restore_while_scanned():
    backup = WslconfigBackup(Reporter())
    backup.path.write_text("theirs")
    threading.Timer(0.2, backup.path.open().close).start()
    with backup.held():
        backup.write(b"ours")
        for path in backup.path.parent.glob(".wslconfig*"):
            if "lock" not in path.name:
                threading.Timer(0.2, path.open().close).start()
    return {path.name: path.read_text() for path in backup.path.parent.iterdir()}


def folder_modes():
    modes = set()
    sys.addaudithook(lambda event, details: modes.add(details[1]) if event == "os.mkdir" else None)
    with Home() as home:
        home.claim()
    return sorted(modes)


def wakefulness():
    def state():
        now = kernel32.SetThreadExecutionState(0)  # without ES_CONTINUOUS, this only reads
        return now & 3

    kernel32.SetThreadExecutionState(ctypes.c_uint32(0x80000000))
    manifest = Manifest(name="a", base=Base("debian", "bookworm"), vm={})
    with Home() as home:
        with Testbed(Workspace(home, Mirrors(home), Reporter()), manifest).holding(None, []):
            during = state()
        return [during, state()]


def throttling():
    """Wine accepts the call and keeps no state, so this shows what is asked of Windows."""
    asked, real = [], kernel32.SetProcessInformation

    def record(process, kind, state, size):
        asked.append([kind, *state, size])
        return real(process, kind, state, size)

    kernel32.SetProcessInformation = record
    with host.at_full_speed():
        asked.append("timed")
    return asked


def machines():
    """What Wine answers, and then what an emulated Python gets from Windows on Arm."""

    def on_arm(process, emulated, native):
        native._obj.value = 0xAA64
        return 1

    own = host_arch()
    kernel32.IsWow64Process2 = on_arm
    return [own, host_arch()]


def power():
    """Reads from a key of this process's own, so that the shared Wine prefix stays as it is."""
    scratch = rf"Software\twinbench-test-{time.time_ns()}"
    with winreg.CreateKey(winreg.HKEY_CURRENT_USER, scratch) as key:
        winreg.SetValueEx(key, "ActiveOverlayAcPowerScheme", 0, winreg.REG_SZ, "DED574B5-45A0")
        winreg.SetValueEx(key, "ActiveOverlayDcPowerScheme", 0, winreg.REG_SZ, "DED574B5-45A0")
    real = winreg.OpenKey
    winreg.OpenKey = lambda root, name: (
        real(winreg.HKEY_CURRENT_USER, scratch) if "PowerSchemes" in name else real(root, name)
    )
    try:
        with Home() as home:
            facts = host.facts(home)
    finally:
        winreg.OpenKey = real
        winreg.DeleteKey(winreg.HKEY_CURRENT_USER, scratch)
    return [facts["host.power_mode"], facts["host.battery_saver"]]


if sys.argv[1:]:
    checks = (console, ctrl_c, restore_while_scanned, folder_modes, wakefulness, power)
    checks += (throttling, machines)
    print(json.dumps({check.__name__: check() for check in checks}))
else:  # start again with a console, as in a terminal
    done = subprocess.run(
        [sys.executable, __file__, "inner"],
        input=b"",
        capture_output=True,
        creationflags=subprocess.CREATE_NO_WINDOW,
    )
    sys.stdout.buffer.write(done.stdout)
    sys.stderr.buffer.write(done.stderr)
    sys.exit(done.returncode)
