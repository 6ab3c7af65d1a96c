"""Process 1 of a guest command: a script that enters the tree, runs the command and reaps.

Nothing can be imported once the host's files are unmounted.
"""

import ctypes
import json
import os
import signal
import sys
import time

HOST = "/run/host"
HOSTNAME = "DESKTOP-MODEL"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/games:/usr/local/games"
READ_ONLY, NO_SUID_DEV_EXEC, REMOUNT, BIND, RECURSIVE = 1, 14, 32, 4096, 16384
DETACH, NEW_USER_NAMESPACE = 2, 0x10000000


def libc(function, *args):
    raw = [os.fsencode(arg) if isinstance(arg, str) else arg for arg in args]
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*raw):
        raise OSError(ctypes.get_errno(), f"{function}{args} failed")


def mount(kind, target, flags=0):
    os.makedirs(target, exist_ok=True)
    libc("mount", kind, target, kind, ctypes.c_ulong(flags), None)


def bind(source, target, flags=RECURSIVE):
    libc("mount", source, target, None, ctypes.c_ulong(BIND | flags), None)


def write(path, text=""):
    with open(path, "w") as file:
        file.write(text)


def offer_drvfs(job):
    """In WSL, /sbin/mount.drvfs is a link to /init."""
    os.mkdir("/run/drive")
    bind(HOST + job["drive"], "/run/drive", flags=0)
    write("/run/drvfs", f"drive='{job['drive']}' kind={job['drvfs']}\n")
    with open(f"{HOST}{os.path.dirname(__file__)}/mount.drvfs") as program:
        write("/run/mount.drvfs", program.read())
    os.chmod("/run/mount.drvfs", 0o755)
    os.makedirs("/sbin", exist_ok=True)
    if not os.path.lexists("/sbin/mount.drvfs"):
        os.symlink("/run/mount.drvfs", "/sbin/mount.drvfs")


def mount_wslg():
    """WSLg shares a tmpfs with the distro, and a read-only part of it for X11's socket."""
    mount("tmpfs", "/mnt/wslg")
    os.mkdir("/mnt/wslg/.X11-unix")
    os.makedirs("/tmp/.X11-unix", exist_ok=True)
    bind("/mnt/wslg/.X11-unix", "/tmp/.X11-unix")
    bind("none", "/tmp/.X11-unix", REMOUNT | READ_ONLY)


def enter(job):
    """Make the tree the root. That comes first, so that its symlinks cannot lead to the host."""
    tree, boot = job["tree"], HOST + job["boot"]
    bind(tree, tree)
    mount("tmpfs", tree + "/run")
    os.mkdir(tree + HOST)
    libc("pivot_root", tree, tree + HOST)
    os.chdir("/")

    mount("proc", "/proc", NO_SUID_DEV_EXEC)
    # When the tests run as root, a write to these would change the host's kernel.
    for path in filter(os.path.exists, ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq")):
        bind(path, path)
        bind(path, path, REMOUNT | READ_ONLY | NO_SUID_DEV_EXEC)
    for folder, _, names in os.walk(boot + "/proc"):
        for name in names:
            if os.path.exists(target := f"{folder.removeprefix(boot)}/{name}"):
                bind(f"{folder}/{name}", target)
    os.makedirs("/sys", exist_ok=True)
    bind(boot + "/sys", "/sys")

    mount("tmpfs", "/dev")
    mount("tmpfs", "/dev/shm")
    for name in ("null", "zero", "full", "random", "urandom"):
        write(f"/dev/{name}")
        bind(f"{HOST}/dev/{name}", f"/dev/{name}")
    for name, target in {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}.items():
        os.symlink("/proc/self/fd" + target, f"/dev/{name}")

    if job["modules_index"]:
        modules = f"/lib/modules/{job['release']}"
        mount("tmpfs", modules)
        os.makedirs(os.path.dirname(index := f"{modules}/{job['modules_index']}"), exist_ok=True)
        write(index)
    if job["perf"]:
        tools = f"/usr/lib/linux-tools/{job['release']}"
        mount("tmpfs", tools)
        write(tools + "/perf")
        for target in filter(os.path.exists, (tools + "/perf", "/usr/bin/perf")):
            bind(boot + "/perf", target)
    if job["drive"]:
        offer_drvfs(job)
    libc("umount2", HOST, DETACH)
    os.rmdir(HOST)

    for name in job["mounted"]:
        os.makedirs(f"/mnt/wsl/{name}", exist_ok=True)
        libc("mount", "/dev/sdd", f"/mnt/wsl/{name}", "tmpfs", ctypes.c_ulong(0), None)
    if job["wslg"]:
        mount_wslg()
    # In WSL this is a link to /init.
    write("/run/wslinfo", f"#!/bin/sh\necho {job['network']}\n")
    os.chmod("/run/wslinfo", 0o755)
    if os.path.isdir("/bin") and not os.path.lexists("/bin/wslinfo"):
        os.symlink("/run/wslinfo", "/bin/wslinfo")

    libc("sethostname", HOSTNAME, len(HOSTNAME))
    os.makedirs("/etc", exist_ok=True)
    write("/etc/hostname", HOSTNAME + "\n")


def log(message):
    os.write(2, f"<3>WSL ({os.getpid()} - Relay) ERROR: CreateProcessCommon: {message}\n".encode())


def find_account(user):
    """Return the fields of a line of /etc/passwd."""
    if os.path.exists("/etc/passwd"):
        with open("/etc/passwd") as file:
            for fields in (line.rstrip("\n").split(":") for line in file):
                if len(fields) == 7 and (fields[0] == user if user else fields[2] == "0"):
                    return fields
    log(f"getpwnam({user}) failed" if user else "getpwuid(0) failed")
    if user:
        os._exit(67)
    return ["root", "x", "0", "0", "", "/", "/bin/sh"]


def execute(job):
    os.setsid()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    name, _, uid, gid, _, home, shell = find_account(job["user"])
    if uid != "0":
        libc("unshare", NEW_USER_NAMESPACE)
        write("/proc/self/uid_map", f"{uid} 0 1")
        write("/proc/self/gid_map", f"{gid} 0 1")
    for folder in (home, home + job["folder"][1:] if job["folder"][0] == "~" else job["folder"]):
        if os.path.isdir(folder):
            os.chdir(folder)

    path = f"{PATH}:/usr/lib/wsl/lib:/mnt/c/Windows/system32"
    environment = {
        "PATH": f"{path}:/usr/lib/linux-tools/{job['release']}" if job["perf"] else path,
        "HOSTTYPE": "x86_64",
        "LANG": "en_US.UTF-8",
        "TERM": "xterm-256color",
        "HOME": home,
        "USER": name,
        "LOGNAME": name,
        "SHELL": shell,
        "NAME": HOSTNAME,
        "WSL_DISTRO_NAME": job["name"],
        "WSL_INTEROP": "/run/WSL/1_interop",
        "WSLENV": "",
    }
    program, argv = shell, ["-" * job["login"] + os.path.basename(shell)]
    if job["argv"]:
        program, argv = job["argv"][0], job["argv"]
    elif job["script"]:
        argv += ["-c", job["script"]]
    # A bare name is looked up in init's PATH, not in the command's.
    places = [program] if "/" in program else [f"/bin/{program}", f"/usr/bin/{program}"]
    try:
        os.execve(next(filter(os.path.exists, places), places[0]), argv, environment)
    except OSError as error:
        log(f"execvpe({program}) failed: {error.strerror}")
    os._exit(1)


def reap(command, job):
    """Return the command's wait status, and meanwhile keep the made-up counters and logs going."""
    skewed = job["clock_rate"] != 1 or job["background_load"]
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG if skewed or job["wslg"] else 0)
        if pid == command:
            return status
        if skewed:
            tick(job)
        if job["wslg"]:  # the real one writes these for some seconds, so only some commands notice
            write("/mnt/wslg/weston.log", f"{time.monotonic()}\n")
            write("/mnt/wslg/.X11-unix/X0", f"{time.monotonic()}\n")
        if not pid:
            time.sleep(0.005)


def tick(job):
    seconds = (time.monotonic() - job["started"]) * job["clock_rate"]
    with open("/run/uptime", "r+") as file:  # never truncated, so never read empty
        file.write(f"{seconds:.2f} 0.00\n")
    with open("/run/stat", "r+") as file:  # Hyper-V never tells a guest of stolen time
        busy, idle = int(seconds * job["background_load"] * 100), int(seconds * 100)
        file.write(f"cpu  {busy} 0 0 {idle} 0 0 0 0 0 0\n")


def main():
    if os.getpid() != 1:
        sys.exit("refusing to run outside a new PID namespace")
    job = json.loads(sys.argv[1])
    os.set_inheritable(job["status"], False)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.umask(0o022)
    enter(job)
    write("/run/uptime")
    write("/run/stat")
    tick(job)
    bind("/run/stat", "/proc/stat")
    if job["clock_rate"] != 1:
        bind("/run/uptime", "/proc/uptime")
    if not (command := os.fork()):
        execute(job)
    os.write(job["status"], b"%d" % reap(command, job))
    os._exit(0)


if __name__ == "__main__":
    main()
