"""Images from a registry, and the ways in which people log in to one."""

import json
import os
from pathlib import Path

import pytest

from tests.kit import write
from tests.kit.archives import entry, tar
from tests.kit.oci import SMALL, Registry, basic, built, manifest
from tests.kit.server import certified

LOCK = ("lock", "--env", "env.yaml")
LOGIN = ("ann", "s3cret:/@")
IN_A_URL = "ann:s3cret%3A%2F%40@"


def docker_settings(**settings):
    write(Path(os.environ["DOCKER_CONFIG"], "config.json"), json.dumps(settings))


def test_a_tag_is_locked_by_its_digest(cli, registry, new_home):
    manifest(f"oci: '{registry.host}/team/app:1'")
    first = cli(*LOCK).last
    registry.images.add(SMALL, {"etc/version": "two"})
    manifest(f"oci: '{registry.host}/team/app:1'", "files: [note]")
    write("note", "an edit that needs a new lock")
    new_home()
    cli(*LOCK)
    new_home()
    assert built(cli, env="env.lock.json")["etc/version"][1] == b"one"
    assert cli(*LOCK, "--update").last != first
    assert built(cli)["etc/version"][1] == b"two"


def test_a_digest_is_checked_and_needs_no_network_once_stored(cli, registry):
    digest = registry.images.tags["1"]["digest"]
    manifest(f"oci: 'docker://{registry.host}/team/app:ignored@{digest}'")
    for altered, content in list(registry.images.blobs.items()):
        registry.images.blobs[altered] = content[:-1] + b" "
        assert "wrong hash" in cli.refuses(*LOCK, "--mirror", f"oci=http://{registry.host}")
        registry.images.blobs[altered] = content
        for stored in Path(os.environ["TWINBENCH_HOME"]).glob("store/*"):
            stored.unlink()
    assert cli(*LOCK).last == cli(*LOCK, "--update", "--offline").last


@pytest.mark.parametrize("kind", ["basic", "bearer"])
@pytest.mark.parametrize("way", ["docker", "old docker", "podman", "netrc", "address", "mirror"])
def test_a_login_is_found_and_never_shown_or_locked(cli, registry, new_home, kind, way):
    registry.kind, registry.login = kind, LOGIN
    host, flags, saved = registry.host, [], {"auth": basic(*LOGIN)}
    manifest(f"oci: '{host}/team/app:1'")
    assert f"docker login {host}" in cli.refuses(*LOCK)
    if way == "docker":
        docker_settings(auths={"127.0.0.1:1": {"auth": basic("x", "y")}, host: saved})
    elif way == "old docker":
        docker_settings(auths={f"https://{host}/v1/": saved}, credsStore="absent")
    elif way == "podman":
        logins = {host: {"auth": basic("x", "y")}, f"{host}/team": saved}
        path = Path(os.environ["XDG_RUNTIME_DIR"], "containers/auth.json")
        write(path, json.dumps({"auths": logins}))
    elif way == "netrc":
        write(os.environ["NETRC"], "machine 127.0.0.1 login {} password {}\n".format(*LOGIN))
    elif way == "address":
        manifest(f"oci: '{IN_A_URL}{host}/team/app:1'")
    else:
        flags = ["--mirror", f"oci=http://{IN_A_URL}{host}"]
    said = cli(*LOCK, *flags).err
    new_home()
    said += cli("build-env", "--env", "env.yaml", *flags).err
    said += Path("env.lock.json").read_text("utf-8")
    assert not [word for word in ("s3cret", basic(*LOGIN), "t0ken") if word in said]


@pytest.mark.needs("linux")
@pytest.mark.parametrize("answer", [LOGIN, ("<token>", "refresh me")])
def test_a_credential_helper_is_asked(cli, registry, tmp_path, monkeypatch, answer):
    registry.login, registry.refresh_token = LOGIN, "refresh me"
    printed = json.dumps({"Username": answer[0], "Secret": answer[1]})
    script = f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {registry.host}' ] && echo '{printed}'\n"
    write(tmp_path / "bin/docker-credential-desktop", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    docker_settings(auths={registry.host: {}}, credsStore="desktop")
    manifest(f"oci: '{registry.host}/team/app:1'")
    assert built(cli)["etc/version"][1] == b"one"


@pytest.mark.parametrize("kind", ["basic", "bearer"])
def test_a_wrong_login_is_named_as_such(cli, registry, kind):
    registry.kind, registry.login = kind, LOGIN
    manifest(f"oci: 'ann:wr0ng@{registry.host}/team/app:1'")
    message = cli.refuses(*LOCK)
    assert "the login is wrong" in message and "wr0ng" not in message


def test_a_token_is_renewed_and_does_not_follow_a_redirect(cli, registry, server, monkeypatch):
    monkeypatch.setattr("twinbench.sources.imported.origins.DOWNLOADS", 1)
    registry.storage, registry.uses_of_a_token = server, 1
    manifest(f"oci: '{registry.host}/team/app:1'")
    assert built(cli)["etc/version"][1] == b"one"
    assert (len(registry.tokens), len(server.requests)) == (4, 3)
    assert not [headers for _, headers in server.requests if "Authorization" in headers]


def test_a_saved_login_is_not_sent_over_a_network_without_tls(cli, registry, monkeypatch):
    monkeypatch.setattr("twinbench.sources.imported.registry._is_loopback", lambda host: False)
    registry.login = LOGIN
    docker_settings(auths={registry.host: {"auth": basic(*LOGIN)}})
    manifest(f"oci: 'http://{registry.host}/team/app:1'")
    assert "never sent without TLS" in cli.refuses(*LOCK)
    manifest(f"oci: 'http://{IN_A_URL}{registry.host}/team/app:1'")
    cli(*LOCK)


@pytest.mark.needs("openssl")
def test_a_registry_with_tls(cli, tmp_path, monkeypatch, server):
    with Registry(certified(tmp_path)) as registry:
        registry.images.add(SMALL)
        manifest(f"oci: '{registry.host}/team/app:1'")
        assert "certificate" in cli.refuses(*LOCK)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "cert"))
        cli(*LOCK)
        monkeypatch.setattr("twinbench.sources.imported.registry._is_loopback", lambda host: False)
        registry.realm = f"{server.url}/token"
        assert "token service that has no TLS" in cli.refuses(*LOCK, "--update")
        assert server.requests == []


def test_a_short_name_goes_to_the_users_or_dockers_mirror(cli, registry, tmp_path):
    registry.name = "library/app"
    manifest("oci: 'app:1'")
    assert "names no registry" in cli.refuses(*LOCK)
    first = cli(*LOCK, "--mirror", f"oci={registry.host}").last
    write(tmp_path / "daemon.json", json.dumps({"registry-mirrors": [f"http://{registry.host}/"]}))
    assert cli(*LOCK, "--update").last == first


def test_what_is_not_there_is_named(cli, registry):
    manifest(f"oci: '{registry.host}/team/app'")
    assert "has no latest in team/app" in cli.refuses(*LOCK)
    manifest(f"oci: 'ann:s3cret@{registry.host}/Team/App'")
    message = cli.refuses(*LOCK)
    assert "lower case" in message and "s3cret" not in message


@pytest.mark.parametrize("tag", ["merger-7", "merger-8"], ids=["there", "absent"])
def test_the_report_for_a_bug_tracker_does_not_name_the_base(cli, memory, registry, tag):
    registry.name, registry.login = "acme/plans", LOGIN
    digest = registry.images.add(SMALL, tag="merger-7", Env=["HOME=/x"])["digest"]
    manifest(f"oci: '{IN_A_URL}{registry.host}/acme/plans:{tag}'")
    result = cli("doctor", "--boot", "--env", "env.yaml", status=None)
    assert ("an OCI image, x86_64" in result.words) == (tag == "merger-7")
    said = "".join((result.out + result.err).split())
    private = ("acme", "plans", "merger", "127.0.0.1", "s3cret", digest[7:19])
    assert [word for word in private if word in said] == []


def test_that_report_names_no_file_of_the_base_either(cli, memory):
    write("acme plans.tar", tar(SMALL | {"etc/merger": entry(b"3")}))
    manifest("rootfs: acme plans.tar")
    result = cli("doctor", "--boot", "--env", "env.yaml", status=None)
    assert "a root file system, x86_64" in result.words and "mirror" not in result.words
    assert not [word for word in ("acme", "merger") if word in result.out + result.err]
