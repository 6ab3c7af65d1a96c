"""What composer 2 does in place of install scripts, on small made-up packages."""

import hashlib
import io
import json
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest

from tests.kit import write
from tests.kit.alpine import Apk
from tests.kit.archives import folder, program, read_tar, symlink
from tests.kit.debian import Deb
from twinbench.building.compose import compose
from twinbench.core import process
from twinbench.image import cache
from twinbench.image.rules import finishing
from twinbench.image.tree import Spool, Tree, from_bytes, members
from twinbench.model import manifest
from twinbench.model.lock import File, ImageDigest, ImportedBase, Input, Lock, Package
from twinbench.sources.debian import deb, install

BASE = Deb(
    "base",
    files={
        "./bin": folder(),
        "./var/run": folder(),
        "./bin/busybox": program(b"\x7fELF..\0ash\0awk\0grep\0ps\0rpm\0\0wget\0"),
        "./bin/grep": program("real grep"),
        "./usr/share/base-passwd/passwd.master": "root:*:0:0:root:/root:/bin/bash\n",
        "./usr/share/base-passwd/group.master": "root:*:0:\nadm:*:4:\nusers:*:100:\n",
        "./usr/share/pam/common-auth": "template",
    },
)
SERVICE = Deb(
    "zz-service",
    files={
        "./etc/service/available": "site",
        "./usr/share/service/default.conf": "default",
        "./usr/lib/sysusers.d/bus.conf": '# a comment\nu bus - "Message Bus"\nm bus adm\n',
        "./usr/lib/tmpfiles.d/service.conf": "d /var/run/service 2775 service service - -\n",
    },
    scripts={
        "./postinst": """#!/bin/sh
            NAME=service
            case "$1" in
            configure)
                if ! getent passwd $NAME >/dev/null; then
                    adduser --system $quiet --group --home /var/lib/$NAME --gecos "A service" $NAME
                fi
                adduser $NAME adm
                install -d -m 750 -o $NAME -g adm /var/log/$NAME
                [ -n "$2" ] || ln -s available /etc/$NAME/enabled
                ucf /usr/share/$NAME/default.conf /etc/$NAME/main.conf
                if dpkg --compare-versions "$2" lt-nl 1; then mkdir /upgraded; fi
                new=$(mktemp); cp /usr/share/$NAME/default.conf $new; ucf $new /etc/$NAME/2.conf
                echo a >/etc/$NAME/said; echo b >>/etc/$NAME/said; echo c >>/bin/grep
                echo a >/etc/$NAME/secret; uuidgen >>/etc/$NAME/secret; echo b >>/etc/$NAME/secret
                db_get service/setuid
                if [ "$RET" = true ]; then chmod u+s /bin/grep; fi
                rm /bin/grep; cp /etc/$NAME/available /bin/grep
                ;;
            abort-upgrade) useradd never ;;
            esac"""
    },
)
CLIENT = Deb(
    "aa-client",
    files={"./etc/client.conf": "x"},
    scripts={
        "./conffiles": "/etc/client.conf\n",
        "./postinst": "dpkg-statoverride --update --add service adm 640 /etc/client.conf",
    },
    Depends="zz-service",
)
CERTIFICATES = Deb(
    "ca-certificates",
    files={f"./usr/share/ca-certificates/{name}.crt": name for name in "ba"},
)


def compiler(name, priority):
    script = (
        f"update-alternatives --install /usr/bin/cc cc /usr/bin/{name} {priority} "
        f"--slave /usr/bin/c++ c++ /usr/bin/{name}++ --slave /usr/bin/x x /missing"
    )
    files = {f"./usr/bin/{name}": program(name), f"./usr/bin/{name}++": program(name)}
    return Deb(name, files=files, scripts={"./postinst": script})


EVERYTHING = [BASE, SERVICE, CLIENT, CERTIFICATES, compiler("gcc", 20), compiler("tcc", 10)]

PINNED = "4a3f8a86070899315e62eedc5162e898bf9e4d1c0d49d04dcb23292e2d980d92"


def locked(workspace, debs, **more):
    packages = []
    for item in debs:
        stored = Input("debian", item.path, *workspace.store.add([item.bytes]))
        packages.append(Package(item.control.split()[1], "1.0", stored, ""))
    more.setdefault("manifest", manifest.load(write("env.yaml", "base: {debian: bookworm}")))
    more.setdefault("composer", 2)
    return Lock(image=ImageDigest("0" * 64, 0), arch="x86_64", packages=tuple(packages), **more)


class Built(dict):
    def text(self, path):
        return self[path][1].decode()

    def link(self, path):
        return self[path][0].linkname

    def access(self, path):
        return self[path][0].uid, self[path][0].gid, self[path][0].mode


def built(workspace, *debs, **more):
    return Built(read_tar(compose(locked(workspace, debs, **more), workspace).tar))


def test_the_bytes_never_change(workspace):
    """Windows Python runs this too."""
    assert compose(locked(workspace, EVERYTHING), workspace).image.sha256 == PINNED


def test_usr_is_merged_and_everyday_commands_are_there(workspace):
    image = built(workspace, BASE)
    assert [image.link(name) for name in ("bin", "lib", "var/run")] == [
        "usr/bin",
        "usr/lib",
        "/run",
    ]
    assert image.text("usr/bin/grep") == "real grep"
    assert image.link("usr/bin/ps") == image.link("usr/bin/awk") == "/usr/bin/busybox"
    assert not {"usr/bin/wget", "usr/bin/rpm", "lib64"} & image.keys()
    assert image.text("etc/hosts").startswith("127.0.0.1\tlocalhost\n")
    assert "pam_unix.so" in image.text("etc/pam.d/common-auth")


def test_a_service_gets_its_account_and_folders(workspace):
    image = built(workspace, BASE, SERVICE, CLIENT)
    assert image.text("etc/passwd").splitlines() == [
        "root:x:0:0:root:/root:/bin/bash",
        "bus:x:999:999:Message Bus:/:/sbin/nologin",
        "service:x:100:101:A service:/var/lib/service:/sbin/nologin",
    ]
    assert "adm:x:4:bus,service\n" in image.text("etc/group")
    assert image.text("etc/shadow").count(":*:") == 3
    assert image.access("var/lib/service") == (100, 101, 0o755)
    assert image.access("var/log/service") == (100, 4, 0o750)
    assert image.access("run/service") == (100, 101, 0o2775)
    assert image.access("etc/client.conf") == (100, 4, 0o640)
    assert image.link("etc/service/enabled") == "available"
    assert image.text("etc/service/main.conf") == "default"
    assert (image.text("etc/service/2.conf"), image.text("etc/service/said")) == (
        "default",
        "a\nb\n",
    )
    assert not [path for path in image if path.endswith(("upgraded", "secret", "temporary"))]
    assert (image.text("usr/bin/grep"), image.access("usr/bin/grep")) == (
        "real grep",
        (0, 0, 0o755),
    )


def test_the_alternative_with_the_highest_priority_wins(workspace):
    image = built(workspace, compiler("acc", 5), compiler("gcc", 20), compiler("tcc", 10))
    assert image.link("usr/bin/cc") == "/etc/alternatives/cc"
    assert image.link("etc/alternatives/cc") == "/usr/bin/gcc"
    assert image.link("etc/alternatives/c++") == "/usr/bin/gcc++"
    assert "usr/bin/x" not in image


def test_the_users_certificate_joins_the_bundle_and_their_hosts_file_stays(workspace):
    der = b"\x30\x82" + bytes(range(200))
    binary = Input("own", "x.crt", *workspace.store.add([der]))
    files = (
        File.embedding(
            "/usr/local/share/ca-certificates/mine.crt", 0o644, "\ufeffmine\r\n", own=True
        ),
        File("/usr/local/share/ca-certificates/x.crt", 0o644, input=binary, own=True),
        File.embedding("/etc/hosts", 0o644, "10.0.0.1 db\n", own=True),
    )
    image = built(workspace, CERTIFICATES, files=files)
    assert image.text(
        "etc/ssl/certs/ca-certificates.crt"
    ) == "a\nb\nmine\n" + ssl.DER_cert_to_PEM_cert(der)
    assert image.text("etc/hosts") == "10.0.0.1 db\n"


@pytest.mark.parametrize(("composer", "text"), [(1, "mine"), (2, "mine"), (2, "x")])
def test_the_users_file_replaces_that_of_a_package(workspace, composer, text):
    files = (File.embedding("/etc/client.conf", 0o600, text, own=True),)
    image = built(workspace, CLIENT, files=files, composer=composer)
    assert (image.text("etc/client.conf"), image.access("etc/client.conf")) == (text, (0, 0, 0o600))


def test_the_modules_of_apache_and_php_are_turned_on(workspace):
    files = {
        "./etc/apache2/mods-available/ssl.load": "# Depends: mime\n",
        "./etc/apache2/mods-available/mime.load": "",
        "./etc/apache2/mods-available/cgi.load": "",
        "./etc/php/8.2/cli/conf.d": folder(),
        "./etc/php/8.2/mods-available/pdo.ini": "; priority=10\n",
    }
    image = built(workspace, Deb("php", files=files, scripts={"./postinst": "a2enmod -q ssl"}))
    assert {path: image.link(path) for path in image if "enabled/" in path or ".d/" in path} == {
        "etc/apache2/mods-enabled/mime.load": "../mods-available/mime.load",
        "etc/apache2/mods-enabled/ssl.load": "../mods-available/ssl.load",
        "etc/php/8.2/cli/conf.d/10-pdo.ini": "/etc/php/8.2/mods-available/pdo.ini",
    }


def test_a_diverted_file_moves_aside(workspace):
    script = 'for f in /usr/bin/tool; do dpkg-divert --rename --divert "$f.real" --add $f; done'
    wrapper = Deb("aa", files={"./usr/bin/tool": "wrapper"}, scripts={"./preinst": script})
    image = built(workspace, wrapper, Deb("zz", files={"./usr/bin/tool": "real"}))
    assert (image.text("usr/bin/tool"), image.text("usr/bin/tool.real")) == ("wrapper", "real")
    assert image.text("var/lib/dpkg/diversions") == "/usr/bin/tool\n/usr/bin/tool.real\naa\n"


def test_ubuntus_perf_takes_the_place_of_its_wrapper(workspace):
    files = {
        "./bin": symlink("usr/bin"),
        "./usr/bin/perf": program("#!/bin/bash\n"),
        "./usr/lib/linux-tools-6.8.0-9/perf": program("old"),
        "./usr/lib/linux-tools-6.8.0-31/perf": program("new"),
        "./usr/lib/linux-tools/6.8.0-31-generic/perf": symlink("../../linux-tools-6.8.0-31/perf"),
    }
    image = built(workspace, Deb("linux-tools", files=files))
    assert image.text("opt/twinbench/bin/perf") == "new"
    assert image.link("usr/bin/perf") == "opt/twinbench/bin/perf"


def on_top(workspace, tree, *debs, **more):
    """Installs into a tree that earlier packages have filled, as an imported base has."""
    layer = Input("rootfs", "base.tar", "0" * 64, 0)
    more["imported_base"] = ImportedBase(layers=(layer,), distro="debian")
    more["manifest"] = manifest.load(write("env.yaml", "base: {rootfs: base.tar}"))
    return install_into(workspace, tree, debs, **more)


def install_into(workspace, tree, debs, **more):
    lock, out = locked(workspace, debs, **more), io.BytesIO()
    with Spool(workspace.home.claim()) as spool:
        paths = {item.name: workspace.store.path(item.input.sha256) for item in lock.packages}
        install.install(tree, lock, {name: deb.unpack(path, spool) for name, path in paths.items()})
        cache.write(tree.nodes, out.write)
    return out.getvalue()


def as_tree(data):
    tree = Tree()
    tree.overlay({path: node for path, node, _ in members(io.BytesIO(data), 0, len(data))})
    return tree


def test_an_upgrade_replaces_the_old_files_and_keeps_what_the_base_made(workspace):
    def tool(version, *names):
        files = {"./bin": folder(), "./etc/edited": version, "./etc/untouched": version}
        files |= {f"./bin/{name}": version for name in names}
        return Deb("tool", version, files, {"./conffiles": "/etc/edited\n/etc/untouched\n"})

    old = [tool("1", "kept", "dropped"), Deb("lib", files={"./lib/a": "1", "./lib/b": "1"})]
    tree = as_tree(install_into(workspace, Tree(), [*EVERYTHING, *old]))
    tree.overlay({"etc/edited": from_bytes(b"mine")})
    passwd = tree.read("etc/passwd").decode()
    taker = Deb("taker", files={"./lib/b": "2"}, Replaces="lib (<< 2)")
    image = Built(read_tar(on_top(workspace, tree, tool("2", "kept"), taker, removed=("gcc",))))
    texts = [image.text(path) for path in ("usr/bin/kept", "etc/untouched", "etc/edited")]
    assert texts == ["2", "2", "mine"]
    assert not {"usr/bin/dropped", "usr/bin/gcc", "var/lib/dpkg/info/gcc.postinst"} & image.keys()
    assert (image.link("bin"), image.link("etc/alternatives/cc")) == ("usr/bin", "/usr/bin/tcc")
    assert (image.text("usr/lib/b"), image.text("etc/passwd")) == ("2", passwd)
    assert image.text("var/lib/dpkg/info/lib.list") == "/.\n/lib/a\n"
    status = image.text("var/lib/dpkg/status")
    assert "Package: tool\nStatus: install ok installed\nVersion: 2\n" in status
    assert f" /etc/edited {hashlib.md5(b'2').hexdigest()}\n" in status
    assert (status.count("Package: tool\n"), status.count("Package: gcc\n")) == (1, 0)


@pytest.mark.needs("gcc", "ldconfig")
def test_the_library_cache_lists_what_ldconfig_would(tmp_path):
    write(tmp_path / "root/etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n")
    write(tmp_path / "root/etc/ld.so.conf.d/a.conf", "# a comment\n/opt/lib\n")
    write(tmp_path / "root/opt/lib/libscript.so", "GROUP ( libx.so.9 )")
    for soname in ("libx.so.9", "libx.so.10", "libx-y.so.1", "libx2.so.1"):
        flags = ["-shared", "-nostdlib", f"-Wl,-soname,{soname}", "-xc", "/dev/null"]
        subprocess.run(["gcc", *flags, "-o", tmp_path / f"root/opt/lib/{soname}.0"], check=True)
    (tmp_path / "root/opt/lib/libx.so").symlink_to("libx.so.10.0")
    tree = as_tree(Path(shutil.make_archive("root", "tar", tmp_path / "root")).read_bytes())
    finishing._write_library_cache(tree)
    write(tmp_path / "ours", tree.read("etc/ld.so.cache"))
    ldconfig = process.find("ldconfig")
    subprocess.run([ldconfig, "-r", tmp_path / "root"], check=True)

    def listed(cache):
        text = subprocess.check_output([ldconfig, "-p", "-C", cache], text=True)
        return [line for line in text.splitlines() if "=>" in line]

    assert len(listed(tmp_path / "ours")) == 5
    assert listed(tmp_path / "ours") == listed(tmp_path / "root/etc/ld.so.cache")
    assert tree.nodes["opt/lib/libx.so.9"].link == "libx.so.9.0"


def test_an_alpine_service_gets_its_account_before_its_files_get_their_owner(cli, alpine):
    script = (
        "#!/bin/sh\naddgroup -S -g 70 db 2>/dev/null\n"
        "adduser -S -D -H -h /var/lib/db -s /bin/sh -G db -g DB -u 70 db 2>/dev/null\nexit 0\n"
    )
    files = {"var/lib/db": folder(0o750, uname="db", gname="db", uid=1000, gid=1000)}
    alpine.main.append(Apk("db", files=files, scripts={"pre-install": script}))
    alpine.publish()
    alpine.manifest("db")
    cli("build-env", "--env", "env.yaml", "--output", "image.tar")
    image = Built(read_tar("image.tar"))
    assert image.text("etc/passwd").endswith("\ndb:x:70:70:DB:/var/lib/db:/bin/sh\n")
    assert image.access("var/lib/db") == (70, 70, 0o750)
    assert image.access("etc/shadow") == (0, 42, 0o640)


def test_lock_keeps_an_old_locks_composer_and_update_takes_the_new_one(cli, alpine, monkeypatch):
    def composer_and_hosts(*flags):
        cli("lock", "--env", "env.yaml", *flags)
        cli("build-env", "--env", "env.yaml", "--output", "image.tar")
        composer = json.loads(Path("env.lock.json").read_bytes())["composer"]
        return composer, "etc/hosts" in read_tar("image.tar")

    with monkeypatch.context() as released:
        released.setattr("twinbench.model.lock.COMPOSER", 1)
        assert composer_and_hosts() == (1, False)
    alpine.manifest("zlib")
    assert composer_and_hosts() == (1, False)
    assert composer_and_hosts("--update") == (2, True)
