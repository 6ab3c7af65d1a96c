"""`python enter.py COMMAND...` runs a command with a throw-away copy of ./tree as its root.

This is the start of every `local` guest. `local.py` runs it in the boot's scratch folder, as root
of new user, mount, PID and network namespaces.

It is written in Python and not in shell, because an image may come from a stranger. None of the
image's programs may run until the host's files are out of reach, and after `pivot_root` a shell
script would have only the image's programs to call. It imports little, because every boot waits for
its imports.
"""

import ctypes
import os
import sys

_READ_ONLY, _INERT, _REMOUNT, _BIND = 0x1, 0xE, 0x20, 0x1000  # inert: nosuid, nodev and noexec
_DETACH = 2
_NEW_USER_MOUNT_AND_NETWORK = 0x10000000 | 0x20000 | 0x40000000
_SIGPIPE, _SIGXFSZ = 13, 25
_LIBC = ctypes.CDLL(None, use_errno=True)
_SCRATCH = "var/twinbench"


def _call(function: str, *arguments: bytes | int | None) -> None:
    """Calls a function of the C library, and raises OSError if it fails."""
    if getattr(_LIBC, function)(*arguments):
        error = ctypes.get_errno()
        raise OSError(error, f"{function}{arguments}: {os.strerror(error)}")


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    _call("mount", source.encode(), target.encode(), kind.encode(), flags, options.encode() or None)


def _make_root() -> None:
    """Makes ./root a writable overlay on ./tree, or a copy where overlays fail, and enters it."""
    for folder in ("upper", "work", "root"):
        os.mkdir(folder)
    try:
        _mount(
            "overlay", "root", "overlay", 0, "lowerdir=tree,upperdir=upper,workdir=work,userxattr"
        )
    except OSError:
        if os.spawnlp(os.P_WAIT, "cp", "cp", "-a", "tree/.", "root"):
            raise
        _mount("root", "root", flags=_BIND)
    os.chdir("root")
    for folder in ("proc", "sys", "dev", "var", _SCRATCH):
        if os.path.islink(folder) or os.path.isfile(folder):  # a link would lead a mount outside
            os.unlink(folder)
        os.makedirs(folder, exist_ok=True)
    _mount("../scratch", _SCRATCH, flags=_BIND)


def _mount_kernel_folders() -> None:
    """Mounts /proc, /sys and a small /dev, with the kernel's settings read-only."""
    _mount("proc", "proc", "proc", _INERT)
    # Some containers forbid this one, and the fingerprint then says less.
    _LIBC.mount(b"sysfs", b"sys", b"sysfs", _READ_ONLY | _INERT, None)
    for entry in os.scandir("proc"):  # for the real root, these hold the host's own settings
        is_settings = entry.is_dir(follow_symlinks=False) and not entry.name.isdigit()
        if is_settings or entry.name == "sysrq-trigger":
            _mount(entry.path, entry.path, flags=_BIND)
            _mount("", entry.path, flags=_REMOUNT | _BIND | _READ_ONLY | _INERT)
    _mount("dev", "dev", "tmpfs", options="mode=755")
    os.mkdir("dev/shm")
    os.chmod("dev/shm", 0o1777)
    for device in ("null", "zero", "full", "random", "urandom"):
        os.close(os.open(f"dev/{device}", os.O_CREAT))
        _mount(f"/dev/{device}", f"dev/{device}", flags=_BIND)
    os.symlink("/proc/self/fd", "dev/fd")
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.symlink(f"fd/{number}", f"dev/{name}")


def _mount_archives() -> None:
    """Shows each archive of work that this boot needs in /dev/archives, read-only."""
    os.mkdir("dev/archives")
    for name in os.listdir("../archives"):
        target = f"dev/archives/{name}"
        os.close(os.open(target, os.O_CREAT))
        _mount(f"../archives/{name}", target, flags=_BIND)
        _mount("", target, flags=_REMOUNT | _BIND | _READ_ONLY | _INERT)


def _mount_plain_root() -> None:
    """Shows the root folder without the mounts below it, if several sides share this boot.

    Each of those sides gets its own overlay on the root, and the kernel refuses an overlay on a
    folder that has locked mounts below it.
    """
    if os.path.isdir("../shared-boot"):
        os.mkdir("dev/plain-root")
        _mount(".", "dev/plain-root", flags=_BIND)


def _leave_the_host() -> None:
    _call("sethostname", b"twinbench", len("twinbench"))
    sys.path.clear()  # from here on, an import would load the image's files
    _call("pivot_root", b".", b".")
    _call("umount2", b".", _DETACH)
    os.chdir("/")


def _give_owners(listing: bytes) -> None:
    """Gives files the owners that they have in the image.

    Each line of `listing` has a uid, a gid, a mode and a path. The mode is set again because
    changing an owner clears the set-uid bit.
    """
    for line in listing.split(b"\n")[:-1]:
        uid, gid, mode, path = line.split(b" ", 3)
        if os.path.lexists(path) and not path.startswith((b"/proc/", b"/sys/", b"/dev/")):
            os.lchown(path, int(uid), int(gid))
            if not os.path.islink(path):
                os.chmod(path, int(mode))


def _write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)


def _lock_the_mounts() -> None:
    """Enters a nested user namespace, where the mounts cannot be removed or made writable."""
    with open("/proc/self/uid_map", "rb") as file:
        ranges = [line.split() for line in file]
    same_ids = b"".join(b"%b %b %b\n" % (first, first, count) for first, _, count in ranges)
    if len(ranges) == 1:
        _call("unshare", _NEW_USER_MOUNT_AND_NETWORK)
        for name, text in (("setgroups", b"deny"), ("uid_map", same_ids), ("gid_map", same_ids)):
            _write(f"/proc/self/{name}", text)
        return
    # Only a process that stays outside the new namespace may map more than one id.
    process, (waiting, signalling) = os.getpid(), os.pipe()
    if not (helper := os.fork()):
        os.read(waiting, 1)
        for name in ("uid_map", "gid_map"):
            _write(f"/proc/{process}/{name}", same_ids)
        os._exit(0)
    _call("unshare", _NEW_USER_MOUNT_AND_NETWORK)
    os.write(signalling, b"!")
    if os.waitpid(helper, 0)[1]:
        sys.exit(1)


if __name__ == "__main__":
    os.umask(0o022)  # every account of the guest must get into the folders made here
    try:
        with open("owners", "rb") as listing:
            owners = listing.read()
        _make_root()
        _mount_kernel_folders()
        _mount_archives()
        _mount_plain_root()
        _leave_the_host()
        _give_owners(owners)
        _lock_the_mounts()
        for ignored in (_SIGPIPE, _SIGXFSZ):  # Python ignores these, and the guest must not
            _LIBC.signal(ignored, None)
        os.execv(sys.argv[1], sys.argv[1:])
    except OSError as failure:
        sys.exit(f"cannot enter the image: {failure}")
