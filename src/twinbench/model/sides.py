"""Sides: what differs."""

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

# --------------------------------------------------------------------------------------------------
# A kernel command line, read as the kernel reads it.


# A space ends an argument unless it is in double quotes. Nothing can escape a quote.
_ONE_ARGUMENT = re.compile(r'(?:"[^"]*"?|[^\s"])+', re.ASCII)


def split(line: str) -> list[str]:
    """The arguments, each spelt one way: `"a=b c"` becomes `a="b c"`, and `a="b"` becomes `a=b`."""
    return [_respelt(word) for word in _ONE_ARGUMENT.findall(line)]


def _respelt(word: str) -> str:
    if match := re.fullmatch(r'"([^\s"=]+)=([^"]*)"|([^\s"=]+)="([^"]*)"', word):
        key, text = match[1] or match[3], match[2] or match[4] or ""
        return f'{key}="{text}"' if re.search(r"\s", text) else f"{key}={text}"
    return re.sub(r'^"([^\s"]+)"$', r"\1", word)


def value(argument: str) -> str:
    """What follows the `=`, without the quotes around it."""
    return re.sub(r'^"(.*)"$', r"\1", argument.partition("=")[2])


# --------------------------------------------------------------------------------------------------
# Sides: what differs.


_SECRETS_HINT = "Write it like [API_TOKEN, DB_PASS], and set the values in your environment."
_DOTS_AND_SLASHES = str.maketrans("./", "/.")
# Printable ASCII with no backslash or single quote. Only a whole value may be in double quotes.
_ARGUMENT = r'[A-Za-z0-9_.](?:[!#-&(-\[\]-~]*|[\w.-]*="[ !#-&(-\[\]-~]*")'
kernel_argument = values.matching(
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


def is_kernel_argument(text: str) -> bool:
    return bool(re.fullmatch(_ARGUMENT, text, re.ASCII))


def argument_name(argument: str) -> str:
    """To the kernel, `-` and `_` are the same in a name."""
    return argument.partition("=")[0].replace("-", "_")


def sysctl_path(name: str) -> str:
    """In a dotted name, a slash stands for a dot in the file's name, as in eth0/100."""
    return f"/proc/sys/{name.translate(_DOTS_AND_SLASHES)}"


def _dotted(name: str) -> str:
    """Like sysctl(8), this also takes a name that is written with slashes."""
    name = _sysctl_name(name.removeprefix("/proc/sys/"))
    return name.translate(_DOTS_AND_SLASHES) if re.match(r"[\w-]+/", name) else name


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
    command: str = ""  # it stands for the `run` of the benchmarks

    def __post_init__(self) -> None:
        values.label(self.name)
        vm.check(self.vm)
        for check, words in (
            (kernel_argument, self.kernel_args),
            (_sysfs_path, self.sysfs),
            (values.label, self.sysfs.values()),
            (_sysctl_name, self.sysctl),
            (values.label, self.sysctl.values()),
            (variable, (*self.env, *self.secrets)),
        ):
            for word in words:
                check(word)

    def boot_files(self) -> dict[str, BootFile]:
        named = {"kernel": self.kernel, "initrd": self.initrd, "modules": self.modules}
        return {role: file for role, file in named.items() if file}

    def settings(self) -> bytes:
        """Equal for two sides exactly when all but their names is."""
        hashes = {role: file.sha256 for role, file in self.boot_files().items()}
        parts = self.backend, self.vm, self.vm_current, self.env, self.kernel_args, self.sysfs
        content = self.work.content if self.work else None
        more = hashes, self.sysctl, content, self.command
        return msgspec.json.encode([*parts, *more], order="sorted")

    def guest_settings(self) -> bytes:
        """Equal for sides that need no reboot between them."""
        return msgspec.structs.replace(self, env={}, work=None, command="").settings()

    def kernel_files(self) -> dict[str, str]:
        """What to write into /sys and /proc/sys after the boot, by path."""
        return self.sysfs | {sysctl_path(name): value for name, value in self.sysctl.items()}

    def as_request(self, usual_vm: Mapping[str, object]) -> "SideRequest":
        """For measuring it again, perhaps on another machine or backend."""
        return SideRequest(
            name=self.name,
            backend=self.backend,
            vm={key: value for key, value in self.vm.items() if usual_vm.get(key) != value},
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

    def variables(self) -> dict[str, str]:
        """`env`, and a mask for each of the `secrets`, which are read from the environment now."""
        return self.env | {name: masking.declared(name) for name in self.secrets}


def secret_names(field: Field) -> tuple[str, ...]:
    """Reads the key `secrets`. A message never quotes it, since it may hold a value by mistake."""

    def name(text: str) -> str:
        if re.fullmatch(r"[A-Za-z_]\w*", text, re.ASCII) and not any(masking.secret_spans(text)):
            return text
        raise BadValueError("expected only the names of variables", _SECRETS_HINT)

    if not all(item.is_text for item in field.items()):
        field.fail("expected only the names of variables", _SECRETS_HINT)
    return tuple(sorted(set(field.words(name))))


def load(name: str, backends: Collection[str]) -> list[SideRequest]:
    path = assets.find(name, "sides file", "sides")
    top = yamlfile.load(path)
    listed = top.document(["sides"]).get("sides")
    named = listed.entries() if listed else {}
    if not 0 < len(named) <= limits.SIDES:
        top.fail(
            f"needs from 1 to {limits.SIDES} sides",
            "List them under `sides:`, each as `NAME: {settings}`.",
        )
    sides = [_read(key, field, path, backends) for key, field in named.items()]
    if len({side.name for side in sides}) < len(sides):
        top.fail("two sides' names differ only in spaces", "Rename one of them.")
    return sides


def pick(sides: str | None, name: str | None, backends: Collection[str]) -> SideRequest:
    """One side of a sides file, or the installed system where no file is named."""
    if name and not sides:
        raise TwinbenchError("--side needs --sides", "Name the sides file too.")
    named = {
        side.name: side for side in (load(sides, backends) if sides else [SideRequest(name="")])
    }
    if name is None and len(named) == 1:
        return named.popitem()[1]
    if name not in named:
        cause = f"there is no side '{name}'" if name else "--side must say which side"
        raise TwinbenchError(cause, suggest(name or "", named))
    return named[name]


def _file_name(text: str) -> str:
    if re.search(r"[\x00-\x1f]", text):
        raise BadValueError(
            f"{text!r} holds a control character",
            "In double quotes a backslash is an escape: put a Windows path in single quotes.",
        )
    return text


def _read(name: str, field: Field, path: Path, backends: Collection[str]) -> SideRequest:
    boot_keys = ["backend", "kernel", "initrd", "kernel_args", "sysfs", "sysctl", "vm"]
    keys = field.entries([*boot_keys, "env", "secrets", "work"])
    sysfs = keys["sysfs"].entries() if "sysfs" in keys else {}
    env = keys["env"].entries() if "env" in keys else {}
    secrets = secret_names(keys["secrets"]) if "secrets" in keys else ()
    if twice := [key for key in env if key in secrets]:
        env[twice[0]].fail("it is also under `secrets`", "Keep one of them.")
    arguments = [
        item.check(kernel_argument, word)
        for item in (keys["kernel_args"].items() if "kernel_args" in keys else ())
        for word in split(item.text())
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
        sysctl=_sysctl(keys["sysctl"]) if "sysctl" in keys else {},
        work=_folder(keys["work"], path.parent) if "work" in keys else None,
        folder=path.parent,
    )


def read_variables(fields: Mapping[str, Field]) -> dict[str, str]:
    return {
        item.check(variable, name): masking.masked_variable(name, item.text())
        for name, item in fields.items()
    }


def _sysctl(field: Field) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, item in field.entries().items():
        name = item.check(_dotted, key)
        if name in found:
            item.fail(f"{name} is given twice", "Keep one of them.")
        found[name] = item.parse(values.label)
    return found


def _folder(field: Field, start: Path) -> Path:
    """A file that was written on Windows names the same folder on Linux."""
    return start / os.path.expanduser(field.parse(_file_name).replace("\\", "/"))
