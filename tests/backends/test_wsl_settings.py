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
from twinbench.backends.wsl import client
from twinbench.results import withholding

pytestmark = [pytest.mark.needs("namespaces"), pytest.mark.slow]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"ignore_wslconfig": True}, "memory: asked for 4GB, the guest has"),
        ({"host_memory": 2 << 30}, "did not boot as asked"),
        ({"inbox": True}, "wsl --update"),
        ({"absent": True}, "WSL is not installed"),
        ({"boot_error": "HCS/ERROR_FILE_NOT_FOUND"}, "msiexec /fvamus"),
        (
            {"boot_error": "HCS/HCS_E_HYPERV_NOT_INSTALLED"},
            client.REMEDIES["HCS_E_HYPERV_NOT_INSTALLED"],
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
    assert f"from {OLD} to {NEW} during the run" in cli.refuses(*BENCH)
    assert "during the run" in cli.refuses("compare")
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
    assert withholding._clock_speed(runs.saved()[0].boots[1]) > 1  # it is read from that sentence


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


def test_the_default_networking_may_fall_back_and_that_is_recorded(cli, wsl):
    wsl.broken_networks = ["nat"]
    assert "falling back to networkingMode virtioproxy" in cli(*ONCE).words
    found = runs.saved()[0].boots[1].fingerprint
    assert (found["wsl.networking"], found["vm.not_enforced"]) == ("virtioproxy", "networkingMode")


def test_nat_may_not_fall_back_where_it_is_compared_or_a_row_uses_it(cli, wsl):
    wsl.broken_networks, expected = ["nat"], "asked for nat, the guest has virtioproxy"
    assert expected in cli.refuses(*ONCE, "--sides", "nat-mirrored")
    write("s.yaml", "benchmarks: {a: {run: perf, unit: ops/s, uses: tcp}}")
    assert expected in cli.refuses(*ONCE, "--yes")


def test_a_newer_kernel_whose_modules_this_wsl_cannot_mount_is_not_measured(cli, wsl):
    wsl.upgrade(NEW)
    cli(*ONCE)
    wsl.upgrade(OLD)
    sides = write("x.yaml", f"sides: {{a: {{kernel: 'kept:{NEW}'}}}}")
    message = cli.refuses(*ONCE, "--sides", sides)
    assert f"WSL {OLD} cannot use the modules disk of kept:{NEW}" in message
    assert runs.samples_on_disk() == 1


@pytest.mark.parametrize(("version", "limit"), [("2.9.8.0", "99000 100000"), (NEW, "hidden")])
def test_limits_above_a_cgroup_namespace_are_hidden_and_not_absent(cli, wsl, version, limit):
    wsl.upgrade(version)
    cli(*ONCE)
    assert runs.saved()[0].boots[1].fingerprint["cgroup.cpu.max"] == limit


def test_a_vm_that_is_busy_by_itself_is_noted(cli, wsl):
    assert "something else in WSL's VM" not in cli(*ONCE).words
    wsl.background_load = 1
    assert "something else in WSL's VM" in cli(*ONCE).words


def test_a_disk_that_is_held_for_a_while_does_not_end_the_run(cli, wsl, tiny, monkeypatch):
    monkeypatch.setattr(client, "RETRY_SECONDS", (0, 0))
    tiny.manifest(more="vm: {processors: 1, isolateDistroCgroup: false}\n")
    cli(*BUILD)
    wsl.attach_errors = ["MountVhd/0x80070020"]  # while the distro is checked

    def hold_at_the_first_boot(line):
        if "--shutdown" in line:
            wsl.before_call, wsl.attach_errors = None, ["MountDisk/HCS/E_ACCESSDENIED"] * 2

    wsl.before_call = hold_at_the_first_boot
    assert cli(*ONCE).err.count("trying again") == 3
    assert runs.saved()[0].boots[1].fingerprint["vm.not_enforced"] == "isolateDistroCgroup"


@pytest.mark.parametrize(
    ("errors", "advice"),
    [
        (["MountDisk/HCS/E_ACCESSDENIED"] * 2, "Something holds the distro's disk"),
        (["MountDisk/HCS/ERROR_FILE_NOT_FOUND"], "Something removed the distro's disk"),
    ],
)
def test_the_advice_is_for_the_disk_that_wsl_names(cli, wsl, monkeypatch, errors, advice):
    monkeypatch.setattr(client, "RETRY_SECONDS", (0,))
    cli(*BUILD)
    wsl.locale, wsl.attach_errors = "zh-CN", errors
    assert advice in cli.refuses(*ONCE)


def test_a_renamed_networking_mode_is_the_same_mode(cli, wsl):
    wsl.upgrade(NEW)
    cli(*ONCE, "--sides", write("x.yaml", "sides: {a: {vm: {networkingMode: virtioproxy}}}"))
    assert runs.saved()[0].boots[1].fingerprint["wsl.networking"] == "consomme"


def test_a_firewall_that_windows_lacks_is_recorded_as_not_enforced(cli, wsl):
    wsl.hyper_v_firewall, wsl.locale = False, "zh-CN"
    assert "firewall" not in cli(*ONCE).words
    assert runs.saved()[0].boots[1].fingerprint["vm.not_enforced"] == "firewall"


def test_mitigations_are_read_back_and_a_kernel_without_any_is_refused(cli, wsl):
    words = cli(*ONCE, "--sides", "mitigations").words
    assert "mitigations=off, and the guest shows another state for spectre_v2. " in words
    assert [boot.get("wsl2.kernelcommandline") for boot in wsl.boots[-2:]] == [
        None,
        "mitigations=off",
    ]
    wsl.has_mitigations = False
    assert "mitigations=off changed nothing" in cli.refuses(*ONCE, "--sides", "mitigations")
    assert profile(wsl) == {}


def test_page_reporting_is_set_through_sysfs_since_old_wsl_overwrites_the_argument(cli, wsl):
    suite(f"busybox cat {ORDER}")
    cli(*ONCE, "--sides", "page-reporting")
    assert runs.values(runs.saved()[0], "a") == [5, 9]
    write("x.yaml", "sides: {a: {kernel_args: [page_reporting.page_reporting_order=9]}}")
    assert "set it with `sysfs`" in cli.refuses(*ONCE, "--sides", "x.yaml")
