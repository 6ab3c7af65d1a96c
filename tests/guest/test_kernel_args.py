import pytest

from twinbench.guest import fingerprint
from twinbench.model.sides import Side

FOUND = fingerprint.parse(
    "/proc/sys/vm/swappiness:60\n/proc/sys/net/ipv4/ping_group_range:0\t5000\n"
    "/sys/module/zswap/parameters/enabled:N\n/sys/module/nvme_core/parameters/size:4096\n"
    "/sys/module/pcie_aspm/parameters/policy:default [performance]\n"
)


def mismatches(*arguments, require_shown=True):
    side = Side(name="a", backend="qemu", kernel_args=arguments)
    return " ".join(fingerprint.mismatches(side, FOUND, require_shown=require_shown))


def test_an_argument_may_be_spelt_otherwise_than_the_kernel_shows_it():
    for argument in [
        *("sysctl.vm.swappiness=60", "sysctl/vm/swappiness=0x3c", "pti=on", "random.trust_cpu=1"),
        *('sysctl.net.ipv4.ping_group_range="0 5000"', "pcie_aspm.policy=performance"),
        *("zswap.enabled=0", "zswap.enabled=off", "nvme-core.size=4K", "nvme_core.size=-1"),
    ]:
        assert not mismatches(argument)
    assert not mismatches("zswap.enabled=1", "zswap.enabled=0")


@pytest.mark.parametrize(
    ("argument", "said"),
    [
        ("sysctl.vm.swappiness=999", "the guest has 60"),
        ("sysctl.vm.swapiness=60", "has no /proc/sys/vm/swapiness"),
        ("zswap.enabled", "the guest has N"),
        ("pcie_aspm.policy=default", "the guest has performance"),
        ("zswap.enable=0", "has no /sys/module/zswap/parameters/enable"),
    ],
)
def test_an_argument_without_effect_is_a_mismatch(argument, said):
    assert said in mismatches(argument)


def test_a_parameter_with_no_file_can_be_let_through(monkeypatch):
    assert not mismatches("m.hidden=1", require_shown=False)
    monkeypatch.setenv("TWINBENCH_UNCHECKED_ARGS", "x.y,m.hidden")
    assert not mismatches("m.hidden=1")
