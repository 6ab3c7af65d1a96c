"""Sides: the variants that a run compares, such as two kernels, VM settings or folders of work.

`load` reads a sides file into `SideRequest`s, which hold only what the user typed. Before it is
measured, each request becomes a `Side`, which has every setting and names its files by hash.
"""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec

from twinbench.core import assets, limits
from twinbench.core.errors import BadValueError, TwinbenchError, suggest
from twinbench.model import masking, values, vm, yamlfile
from twinbench.model.lock import Sha256
from twinbench.model.work import Work
from twinbench.model.yamlfile import Field

# As for the kernel, a space ends an argument unless it is in double quotes, and there are no
# escapes.
_ONE_ARGUMENT = re.compile(r'(?:"[^"]*"?|[^\s"])+', re.ASCII)


_SECRETS_HINT = "Write it like [API_TOKEN, DB_PASS], and set the values in your environment."
_DOTS_AND_SLASHES = str.maketrans("./", "/.")
# Printable ASCII with no backslash or single quote. Only a whole value may be in double quotes.
_ARGUMENT = r'[A-Za-z0-9_.](?:[!#-&(-\[\]-~]*|[\w.-]*="[ !#-&(-\[\]-~]*")'
_kernel_argument = values.matching(
    _ARGUMENT,
    "a kernel argument",
    'Write it like pti=on or name="two words", in ASCII, with no other quotes or backslashes.',
)
_sysfs_path = values.matching(
    r"/sys(/\w[\w.:@+-]*)+", "a file under /sys", "Write the whole path, starting with /sys/."
)
_sysctl_name = values.matching(
    r"\w[\w-]*([./][\w@+-]+)+", "a sysctl's name", "Write it like vm.swappiness."
)
variable = values.matching(
    r"[A-Za-z_]\w*", "a variable's name", "Use letters, digits and '_', and start with a letter."
)


class BootFile(msgspec.Struct, frozen=True):
    """A kernel, initrd or modules disk. `name` holds no folder, since runs get shared."""

    name: str
    sha256: Sha256
    release: str = ""  # of a kernel, where it is known
    package: Sha256 | None = None  # the .deb that a kernel came from, which also holds its drivers


class Side(msgspec.Struct, frozen=True, kw_only=True):
    """A side as it is measured: every setting in force, and files by hash."""

    name: str
    backend: str
    vm: dict[str, bool | int | str] = {}
    # What the backend added for keys that `vm` may lack. They are apart from `vm` because the user
    # did not choose them: a run that follows a baseline has only those that the baseline had.
    vm_defaults: dict[str, bool | int | str] = {}
    vm_current: bool = False  # the user's own settings stay in force
    env: dict[str, str] = {}  # with a mask for each secret
    secrets: tuple[str, ...] = ()  # the names in `env` whose values are from the user's environment
    kernel: BootFile | None = None
    initrd: BootFile | None = None
    modules: BootFile | None = None
    kernel_args: tuple[str, ...] = ()
    sysfs: dict[str, str] = {}
    sysctl: dict[str, str] = {}  # by dotted name
    work: Work | None = None
    command: str = ""  # if set, it replaces the `run` script of the benchmarks

    def __post_init__(self) -> None:
        values.label(self.name)
        vm.check(self.vm)
        vm.check(self.vm_defaults)
        for check, words in (
            (_kernel_argument, self.kernel_args),
            (_sysfs_path, self.sysfs),
            (values.label, self.sysfs.values()),
            (_sysctl_name, self.sysctl),
            (values.label, self.sysctl.values()),
            (variable, (*self.env, *self.secrets)),
        ):
            for word in words:
                check(word)

    def vm_in_force(self) -> dict[str, bool | int | str]:
        """Returns the side's own VM settings, followed by the backend's defaults for others."""
        return self.vm | {key: v for key, v in self.vm_defaults.items() if key not in self.vm}

    def boot_files(self) -> dict[str, BootFile]:
        """Returns the files that this side boots from, by role: kernel, initrd or modules."""
        named = {"kernel": self.kernel, "initrd": self.initrd, "modules": self.modules}
        return {role: file for role, file in named.items() if file}

    def settings(self) -> bytes:
        """Returns a key that is equal for two sides if they differ in nothing but their names."""
        hashes = {role: file.sha256 for role, file in self.boot_files().items()}
        parts = self.backend, self.vm_in_force(), self.vm_current, self.env, self.kernel_args
        content = self.work.content if self.work else None
        more = self.sysfs, hashes, self.sysctl, content, self.command
        packages = self.work.packages if self.work else ()
        return msgspec.json.encode([*parts, *more, *packages], order="sorted")

    def guest_settings(self) -> bytes:
        """Returns a key that is equal for sides that can share a boot."""
        return msgspec.structs.replace(self, env={}, work=None, command="").settings()

    def kernel_files(self) -> dict[str, str]:
        """Returns the values to write into /sys and /proc/sys after the boot, by path."""
        return self.sysfs | {sysctl_path(name): value for name, value in self.sysctl.items()}

    def as_request(self, usual_vm: Mapping[str, object]) -> "SideRequest":
        """Returns a request to measure this side again, perhaps on another machine or backend.

        VM settings that equal those in `usual_vm` are left out.
        """
        return SideRequest(
            name=self.name,
            backend=self.backend,
            vm={key: value for key, value in self.vm.items() if usual_vm.get(key) != value},
            vm_defaults={self.backend: self.vm_defaults},
            vm_current=self.vm_current,
            env=self.env,
            secrets=self.secrets,
            kernel_args=self.kernel_args,
            sysfs=self.sysfs,
            sysctl=self.sysctl,
            work=self.work,
            command=self.command,
            pinned=self.boot_files(),
        )


class SideRequest(msgspec.Struct, frozen=True, kw_only=True):
    """A side as it was typed: only its own keys, and files by path."""

    name: str
    backend: str | None = None
    vm: dict[str, bool | int | str] = {}
    # By backend: the `Side.vm_defaults` that a run has recorded, to use in place of today's. While
    # it is unset, it is left out of the JSON that a host receives.
    vm_defaults: dict[str, dict[str, bool | int | str]] | msgspec.UnsetType = msgspec.UNSET
    vm_current: bool = False
    env: dict[str, str] = {}
    secrets: tuple[str, ...] = ()
    kernel: str = ""
    initrd: str = ""
    kernel_args: tuple[str, ...] = ()
    sysfs: dict[str, str] = {}
    sysctl: dict[str, str] = {}
    work: Path | Work | None = None  # a folder, or one that is already in the store
    command: str = ""
    pinned: dict[str, BootFile] = {}  # by role: files that a run has recorded by hash
    folder: Path = Path()  # what relative paths start from

    def defaults_on(
        self, backend: str, todays: dict[str, bool | int | str]
    ) -> dict[str, bool | int | str]:
        """Returns the side's `vm_defaults` on a backend that gives a new side `todays`."""
        recorded = {} if self.vm_defaults is msgspec.UNSET else self.vm_defaults
        return {} if self.vm_current else recorded.get(backend, todays)

    def variables(self) -> dict[str, str]:
        """Returns `env` plus a mask for each of the `secrets`, read from the environment now."""
        return self.env | {name: masking.declared(name) for name in self.secrets}


def load(name: str, backends: Collection[str]) -> list[SideRequest]:
    """Reads a sides file. `name` is its path, or the name of a built-in one."""
    path = assets.find(name, "sides file", "sides")
    top = yamlfile.load(path)
    listed = top.document(["sides"]).get("sides")
    named = listed.entries() if listed else {}
    if not 0 < len(named) <= limits.SIDES:
        top.fail(
            f"needs from 1 to {limits.SIDES} sides",
            "List them under `sides:`, each as `NAME: {settings}`.",
        )
    sides = [_read_side(key, field, path, backends) for key, field in named.items()]
    if len({side.name for side in sides}) < len(sides):
        top.fail("two sides' names differ only in spaces", "Rename one of them.")
    return sides


def pick(sides: str | None, name: str | None, backends: Collection[str]) -> SideRequest:
    """Returns the side `name` of the file `sides`, or the installed system if there is no file."""
    if name and not sides:
        raise TwinbenchError("--side needs --sides", "Name the sides file too.")
    named = {
        side.name: side for side in (load(sides, backends) if sides else [SideRequest(name="")])
    }
    if name is None and len(named) == 1:
        return named.popitem()[1]
    if name not in named:
        cause = (
            f"there is no side '{name}'"
            if name
            else "there are several sides, so --side must name one"
        )
        raise TwinbenchError(cause, suggest(name or "", named))
    return named[name]


def secret_names(field: Field) -> tuple[str, ...]:
    """Reads the key `secrets`. A message never quotes it, since it may hold a value by mistake."""

    def name(text: str) -> str:
        if re.fullmatch(r"[A-Za-z_]\w*", text, re.ASCII) and not any(masking.secret_spans(text)):
            return text
        raise BadValueError("expected only the names of variables", _SECRETS_HINT)

    if not all(item.is_text for item in field.items()):
        field.fail("expected only the names of variables", _SECRETS_HINT)
    return tuple(sorted(set(field.words(name))))


def read_variables(fields: Mapping[str, Field]) -> dict[str, str]:
    """Reads a map of environment variables, with a mask in place of each secret."""
    return {
        item.check(variable, name): masking.masked_variable(name, item.text())
        for name, item in fields.items()
    }


def split_kernel_args(line: str) -> list[str]:
    """Returns the arguments of a kernel command line, each in one standard spelling.

    For example, `"a=b c"` becomes `a="b c"`, and `a="b"` becomes `a=b`.
    """
    return [_normalised_argument(word) for word in _ONE_ARGUMENT.findall(line)]


def argument_value(argument: str) -> str:
    """Returns what follows the `=` of a kernel argument, without the quotes around it."""
    return re.sub(r'^"(.*)"$', r"\1", argument.partition("=")[2])


def argument_name(argument: str) -> str:
    """Returns the name of a kernel argument, with `_` for `-`. The kernel treats them alike."""
    return argument.partition("=")[0].replace("-", "_")


def is_kernel_argument(text: str) -> bool:
    return bool(re.fullmatch(_ARGUMENT, text, re.ASCII))


def sysctl_path(name: str) -> str:
    """Returns the file of a sysctl. A slash in its name, as in eth0/100, is a dot in the path."""
    return f"/proc/sys/{name.translate(_DOTS_AND_SLASHES)}"


def _read_side(name: str, field: Field, path: Path, backends: Collection[str]) -> SideRequest:
    boot_keys = ["backend", "kernel", "initrd", "kernel_args", "sysfs", "sysctl", "vm"]
    keys = field.entries([*boot_keys, "env", "secrets", "work"])
    sysfs = keys["sysfs"].entries() if "sysfs" in keys else {}
    env = keys["env"].entries() if "env" in keys else {}
    secrets = secret_names(keys["secrets"]) if "secrets" in keys else ()
    if twice := [key for key in env if key in secrets]:
        env[twice[0]].fail("it is also under `secrets`", "Keep one of them.")
    arguments = [
        item.check(_kernel_argument, word)
        for item in (keys["kernel_args"].items() if "kernel_args" in keys else ())
        for word in split_kernel_args(item.text())
    ]
    return SideRequest(
        name=field.check(values.label, name),
        backend=keys["backend"].choice(backends) if "backend" in keys else None,
        vm=vm.read(keys["vm"]) if "vm" in keys else {},
        env=read_variables(env),
        secrets=secrets,
        kernel=keys["kernel"].parse(_file_name) if "kernel" in keys else "",
        initrd=keys["initrd"].parse(_file_name) if "initrd" in keys else "",
        kernel_args=tuple(arguments),
        sysfs={
            item.check(_sysfs_path, key): item.parse(values.label) for key, item in sysfs.items()
        },
        sysctl=_read_sysctl(keys["sysctl"]) if "sysctl" in keys else {},
        work=_read_folder(keys["work"], path.parent) if "work" in keys else None,
        folder=path.parent,
    )


def _read_sysctl(field: Field) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, item in field.entries().items():
        name = item.check(_dotted_sysctl_name, key)
        if name in found:
            item.fail(f"{name} is given twice", "Keep one of them.")
        found[name] = item.parse(values.label)
    return found


def _read_folder(field: Field, start: Path) -> Path:
    """Reads a folder's path. Backslashes become slashes, so a file from Windows works on Linux."""
    return start / os.path.expanduser(field.parse(_file_name).replace("\\", "/"))


def _file_name(text: str) -> str:
    if re.search(r"[\x00-\x1f]", text):
        raise BadValueError(
            f"{text!r} holds a control character",
            "In double quotes a backslash is an escape: put a Windows path in single quotes.",
        )
    return text


def _dotted_sysctl_name(name: str) -> str:
    """Returns a sysctl's dotted name. Like sysctl(8), it also accepts a name with slashes."""
    name = _sysctl_name(name.removeprefix("/proc/sys/"))
    return name.translate(_DOTS_AND_SLASHES) if re.match(r"[\w-]+/", name) else name


def _normalised_argument(word: str) -> str:
    if match := re.fullmatch(r'"([^\s"=]+)=([^"]*)"|([^\s"=]+)="([^"]*)"', word):
        key, text = match[1] or match[3], match[2] or match[4] or ""
        return f'{key}="{text}"' if re.search(r"\s", text) else f"{key}={text}"
    return re.sub(r'^"([^\s"]+)"$', r"\1", word)
