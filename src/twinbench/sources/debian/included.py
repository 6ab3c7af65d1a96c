"""The packages that a Debian or Ubuntu image holds even if its manifest names none."""

from collections.abc import Container, Iterable

BUSYBOXES = ("busybox", "busybox-static")  # they conflict, and either runs a suite
_FOR_THE_RUNNER = ("base-files", "dash", "coreutils")
# usr-is-merged keeps out usrmerge and its Perl. netbase has /etc/services and /etc/protocols.
_WHERE_OFFERED = ("usr-is-merged", "mawk", "netbase")


def always_included(
    composer: int, busybox: str, offered: Container[str], essential: Iterable[str]
) -> list[str]:
    """`offered` names the index's packages, and `essential` those marked `Essential: yes`.

    Every package may use the essential ones, such as grep and bash, without depending on them.
    """
    if composer == 1:
        return [*_FOR_THE_RUNNER, busybox]
    extras = [name for name in _WHERE_OFFERED if name in offered]
    return list(dict.fromkeys([*_FOR_THE_RUNNER, busybox, *extras, *sorted(essential)]))
