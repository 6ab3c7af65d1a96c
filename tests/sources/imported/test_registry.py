"""Images from a registry, and the ways in which people log in to one."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest

from tests.kit import write
from tests.kit.archives import entry, tar
from tests.kit.oci import SMALL, Registry, basic, built, manifest
from tests.kit.server import certified
from twinbench.model.base import Login
from twinbench.sources.imported import registry as saved_settings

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
    monkeypatch.setattr("twinbench.store.http.is_loopback", lambda url: False)
    registry.login = LOGIN
    docker_settings(auths={registry.host: {"auth": basic(*LOGIN)}})
    write(os.environ["NETRC"], "machine 127.0.0.1 login {} password {}\n".format(*LOGIN))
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
        monkeypatch.setattr("twinbench.store.http.is_loopback", lambda url: False)
        registry.realm = f"{server.url}/token"
        assert "token service that has no TLS" in cli.refuses(*LOCK, "--update")
        assert server.requests == []


@pytest.mark.parametrize(
    "name", ["app", "library/app", "docker.io/app", "index.docker.io/library/app"]
)
def test_a_name_means_what_it_means_to_docker(cli, hub, name):
    hub.images.add(SMALL)
    write("app/main.py", "a folder that is no layout")
    manifest(f"oci: '{name}:1'")
    cli(*LOCK)
    assert "/v2/library/app/manifests/1" in hub.paths
    cli("build-env", "--env", "env.yaml")


def test_a_missing_file_or_layout_is_not_asked_of_docker_hub(cli, hub, new_home):
    hub.images.add(SMALL)
    hub.images.save("app")
    manifest("oci: app")
    cli(*LOCK)
    shutil.rmtree("app")
    new_home()
    assert "which is gone" in cli.refuses("build-env", "--env", "env.yaml")
    manifest("oci: app.tar")
    assert "does not exist" in cli.refuses(*LOCK)
    assert not hub.paths


@pytest.mark.parametrize("way", ["browser", "podman", "variable", "desktop"])
def test_the_saved_login_for_docker_hub_is_found(cli, hub, tmp_path, monkeypatch, way):
    hub.images.add(SMALL)
    hub.login, key = LOGIN, "https://index.docker.io/v1/"
    right, wrong = {"auth": basic(*LOGIN)}, {"auth": basic("ann", "not for the registry")}
    manifest("oci: 'app:1'")
    assert "run `docker login`" in cli.refuses(*LOCK)
    if way == "browser":
        docker_settings(
            auths={key: right, f"{key}access-token": wrong, f"{key}refresh-token": wrong}
        )
    elif way == "podman":
        docker_settings(auths={"docker.io": right})
    elif way == "variable":
        docker_settings(auths={key: wrong})
        monkeypatch.setenv("DOCKER_AUTH_CONFIG", "{no json")
        assert "DOCKER_AUTH_CONFIG cannot be read" in cli.refuses(*LOCK)
        monkeypatch.setenv("DOCKER_AUTH_CONFIG", json.dumps({"auths": {key: right}}))
    else:
        docker_settings(auths={f"{key}refresh-token": {}}, credsStore="desktop")
        logins = {("desktop", key): Login(*LOGIN)}
        monkeypatch.setattr(saved_settings, "_from_helper", lambda *asked: logins.get(asked))
    cli(*LOCK)


def test_a_mirror_comes_before_docker_hub_and_does_not_get_its_login(cli, registry, hub, tmp_path):
    registry.name, hub.login = hub.name, LOGIN
    hub.images.add(SMALL)
    docker_settings(auths={"docker.io": {"auth": basic(*LOGIN)}})
    manifest("oci: 'docker.io/app:1'")
    first = cli(*LOCK, "--mirror", f"oci={registry.host}").last
    write(tmp_path / "daemon.json", json.dumps({"registry-mirrors": [f"http://{registry.host}/"]}))
    assert cli(*LOCK, "--update").last == first
    registry.login = LOGIN
    assert "needs a login" in cli.refuses(*LOCK, "--update", "--mirror", f"oci={registry.host}")
    assert not hub.paths
    from_the_hub = cli(*LOCK, "--update")
    assert f"trying {hub.host}" in from_the_hub.err and from_the_hub.last != first


def test_the_pull_limit_is_named_and_not_tried_again(cli, hub, monkeypatch):
    monkeypatch.setattr("twinbench.store.mirrors.PAUSES", (0, 0))
    hub.images.add(SMALL)
    hub.kind, hub.is_over_limit = "open", True
    manifest("oci: 'app:1'")
    message = cli.refuses(*LOCK)
    assert all(words in message for words in ("limit", "some hours", "`docker login`"))
    assert hub.paths.count("/v2/library/app/manifests/1") == 1


@pytest.mark.parametrize("header", ['Basic realm="a, Bearer", {}', '{}, Basic realm="other"'])
def test_a_token_is_preferred_among_several_challenges(cli, registry, header):
    registry.challenges = header
    manifest(f"oci: '{registry.host}/team/app:1'")
    cli(*LOCK)


def test_a_long_pull_outlasts_many_tokens_and_loses_no_byte(cli, registry, monkeypatch):
    monkeypatch.setattr("twinbench.sources.imported.origins.DOWNLOADS", 1)
    content = random.Random(0).randbytes(50_000)
    layer = registry.images.add(SMALL | {"big": content})
    registry.uses_of_a_token, registry.cuts_after = 1, 10_000
    manifest(f"oci: '{registry.host}/team/app@{layer['digest']}'")
    assert built(cli)["big"][1] == content
    assert len(registry.tokens) == 8  # the manifest, the config, and six pieces


def test_a_challenge_from_where_the_registry_redirects_is_not_answered(cli, registry, server):
    registry.storage, registry.login = server, LOGIN
    challenge = {"WWW-Authenticate": f'Bearer realm="{server.url}/token"'}
    server.faults = [lambda handler, _: handler.reply(401, headers=challenge)]
    manifest(f"oci: '{IN_A_URL}{registry.host}/team/app:1'")
    assert "HTTP 401" in cli.refuses(*LOCK)
    assert len(server.requests) == 1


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
