import os

import pytest

from tests.kit import cli as commands
from tests.kit import runs, write
from tests.kit.archives import folder, program
from twinbench.core import user_ids
from twinbench.core.errors import TwinbenchError

pytestmark = pytest.mark.needs("namespaces")
BENCH = ("bench", "--env", "env.yaml", "--suite", "s.yaml", "--rounds", 1)


@pytest.fixture
def service(tiny):
    tiny.base |= {
        "./etc/passwd": "root:x:0:0::/root:/bin/sh\ndb:x:70:71::/:/bin/sh\n",
        "./var/lib/db": folder(0o700, uid=70, gid=71),
        "./var/lib/db/start": program("5", 0o2600, uid=70, gid=71),
    }
    tiny.publish()
    work = "id -u; stat -c %a /var/lib/db/start; mkdir -m 700 /var/lib/db/own $TMPDIR/own"
    write(
        "s.yaml",
        f"""benchmarks:
          a:
            prepare: busybox start-stop-daemon -S -c db -x /bin/sh -n no -- -ec '{work}' >seen
            run: test "$(echo $(cat seen))" = "70 2600" && cat /var/lib/db/start
            unit: n
            samples: 1
        """,
    )


@pytest.mark.needs("many-ids")
def test_a_local_guest_runs_a_service_under_its_account_and_leaves_nothing(service, home):
    assert "Only root" not in commands.run(*BENCH, umask=0o077).err
    assert runs.values(runs.saved()[0], "a") == [5]
    assert not list(home.glob("scratch/*"))


def test_a_local_guest_with_one_id_says_what_is_missing(service):
    one_id = ["unshare", "--map-root-user", *commands.COMMAND]
    said = commands.run(*BENCH, command=one_id, status=2).err
    assert said.count("Only root can run programs or own files in the guest") == 1
    assert "fewer than 65536 uids" in said
    assert "--backend qemu" in said
    assert not any(runs.values(runs.saved()[0], "a"))


def test_a_user_is_told_how_to_get_more_ids(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "geteuid", lambda: 4321)
    monkeypatch.setattr(user_ids, "_ETC", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(TwinbenchError, match="newuidmap is not installed") as missing:
        user_ids.multi_id_namespace_prefix()
    assert "uidmap" in missing.value.hint
    write(tmp_path / "newuidmap", "").chmod(0o755)
    write(tmp_path / "subuid", "other:100000:65536\n4321:200000:10\n")
    with pytest.raises(TwinbenchError, match="/etc/subuid gives you no range") as missing:
        user_ids.multi_id_namespace_prefix()
    assert "usermod --add-subuids 200010-265545" in missing.value.hint
