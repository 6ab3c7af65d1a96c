"""Reading back, on the model of wsl.exe, that a boot is the one that was asked for."""

import pytest

from tests.kit import runs, write
from tests.kit.wsl import (
    BENCH,
    BUILD,
    MINE,
    NEW,
    OLD,
    ONCE,
    ORDER,
    before_the_runner,
    profile,
    suite,
)
from twinbench.backends.wsl import output

pytestmark = pytest.mark.needs("namespaces")


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"ignore_wslconfig": True}, "memory: asked for 4GB, the guest has"),
        ({"host_memory": 2 << 30}, "did not boot as asked"),
        ({"inbox": True}, "wsl --update"),
        ({"absent": True}, "WSL is not installed"),
        ({"broken_networks": ["nat"]}, "networkingMode: asked for nat, the guest has virtioproxy"),
        ({"boot_error": "HCS/ERROR_FILE_NOT_FOUND"}, "msiexec /fvamus"),
        (
            {"boot_error": "HCS/HCS_E_HYPERV_NOT_INSTALLED"},
            output.REMEDIES["HCS_E_HYPERV_NOT_INSTALLED"],
        ),
    ],
)
def test_refuses_to_measure_and_gives_the_file_back(cli, wsl, fault, expected):
    cli(*BUILD)
    write(wsl.wslconfig, MINE)
    wsl.restart_vm()
    vars(wsl).update(fault)
    assert expected in cli.refuses(*ONCE)
    assert (profile(wsl), runs.samples_on_disk()) == ({".wslconfig": MINE}, 0)


def test_a_shutdown_that_did_nothing_is_noticed(cli, wsl):
    before_the_runner(wsl, lambda: setattr(wsl, "ignore_shutdown", True))
    assert "would not be a fresh boot" in cli.refuses(*BENCH)
    assert runs.samples_on_disk() == 1


def test_a_changed_boot_id_is_noticed(cli, wsl):
    before_the_runner(wsl, wsl.restart_vm)
    assert "boot id changed" in cli.refuses(*ONCE)


def test_an_update_in_mid_run_makes_the_run_invalid(cli, wsl):
    before_the_runner(wsl, lambda: wsl.upgrade(NEW) if runs.samples_on_disk() else None)
    assert f"from {OLD} to {NEW} in mid-run" in cli.refuses(*BENCH)
    assert "in mid-run" in cli.refuses("compare")
    assert "is invalid" in cli.refuses("bench", "--resume", runs.saved()[0].folder)


def test_resume_refuses_after_an_upgrade_but_keeps_the_run(cli, wsl):
    cli(*ONCE)
    wsl.upgrade(NEW)
    assert f"wsl.version was {OLD}" in cli.refuses(
        "bench", "--resume", runs.saved()[0].folder, "--rounds", 2
    )
    cli("compare")


def test_a_guest_clock_that_disagrees_is_reported(cli, wsl):
    wsl.clock_rate = 3
    suite("busybox sleep 1; echo 1")
    assert "the guest's monotonic clock counted" in cli(*ONCE).words


def test_a_key_that_this_version_ignores_is_recorded(cli, wsl, tiny):
    tiny.manifest(more="vm: {processors: 1, isolateDistroCgroup: false}\n")
    assert "did not enforce isolateDistroCgroup" in cli(*ONCE).words


def test_mirrored_networking_that_falls_back_is_not_measured(cli, wsl):
    sides = write("x.yaml", "sides: {a: {vm: {networkingMode: mirrored}}}")
    wsl.broken_networks = ["mirrored"]
    message = cli.refuses(*ONCE, "--sides", sides)
    assert "asked for mirrored, the guest has nat" in message
    assert "Mirrored networking mode is not supported" in message
    assert runs.samples_on_disk() == 0


def test_a_renamed_networking_mode_is_the_same_mode(cli, wsl):
    wsl.upgrade(NEW)
    cli(*ONCE, "--sides", write("x.yaml", "sides: {a: {vm: {networkingMode: virtioproxy}}}"))
    assert runs.saved()[0].boots[1].fingerprint["wsl.networking"] == "consomme"


def test_a_firewall_that_windows_lacks_is_recorded_as_not_enforced(cli, wsl):
    wsl.hyper_v_firewall, wsl.locale = False, "zh-CN"
    assert "firewall" not in cli(*ONCE).words
    assert runs.saved()[0].boots[1].fingerprint["vm.not_enforced"] == "firewall"


def test_page_reporting_is_set_through_sysfs_since_old_wsl_overwrites_the_argument(cli, wsl):
    suite(f"busybox cat {ORDER}")
    cli(*ONCE, "--sides", "page-reporting")
    assert runs.values(runs.saved()[0], "a") == [5, 9]
    write("x.yaml", "sides: {a: {kernel_args: [page_reporting.page_reporting_order=9]}}")
    assert "set it with `sysfs`" in cli.refuses(*ONCE, "--sides", "x.yaml")
