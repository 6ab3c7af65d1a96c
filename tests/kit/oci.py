"""OCI images made by hand, and a registry that asks for tokens as the public ones do."""

import base64
import hashlib
import http.server
import json
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from tests.kit import write
from tests.kit.archives import folder, gz, program, read_tar, symlink, tar
from tests.kit.server import InBackground

OCI = "application/vnd.oci.image."
DOCKER_TYPES = {
    "manifest.v1+json": "application/vnd.docker.distribution.manifest.v2+json",
    "index.v1+json": "application/vnd.docker.distribution.manifest.list.v2+json",
    "config.v1+json": "application/vnd.docker.container.image.v1+json",
    "layer.v1.tar+gzip": "application/vnd.docker.image.rootfs.diff.tar.gzip",
}
# A base that needs nothing from a mirror. It does not boot.
SMALL = {"bin": folder(), "bin/busybox": program("box"), "bin/sh": symlink("busybox")}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def manifest(base, more=""):
    return write("env.yaml", f"arch: x86_64\nbase: {{{base}}}\n{more}")


def built(cli, *flags, env="env.yaml"):
    """Each name's header and content in the image."""
    cli("build-env", "--env", env, "--output", "image.tar", *flags)
    return read_tar("image.tar")


class Images:
    """A repository. A layer is the entries of a tar, or the bytes of one."""

    def __init__(self, docker_types=False):
        self.blobs, self.tags = {}, {}
        self._types = DOCKER_TYPES if docker_types else {}

    def _blob(self, kind, content):
        media_type = self._types.get(kind, OCI + kind)
        if isinstance(content, dict):
            content = json.dumps({"mediaType": media_type, **content}).encode()
        digest = f"sha256:{sha256(content)}"
        self.blobs[digest] = content
        return {"mediaType": media_type, "digest": digest, "size": len(content)}

    def add(self, *layers, tag="1", platform="linux/amd64", **settings):
        stated = dict(zip(("os", "architecture", "variant"), platform.split("/"), strict=False))
        tars = [layer if isinstance(layer, bytes) else tar(layer) for layer in layers]
        rootfs = {"type": "layers", "diff_ids": [f"sha256:{sha256(data)}" for data in tars]}
        packed = [layer if isinstance(layer, bytes) else gz(tar(layer)) for layer in layers]
        image = {
            "schemaVersion": 2,
            "config": self._blob("config.v1+json", stated | {"config": settings, "rootfs": rootfs}),
            "layers": [self._blob("layer.v1.tar+gzip", data) for data in packed],
        }
        described = self._blob("manifest.v1+json", image)
        if tag:
            self.tags[tag] = described
        return described | {"platform": stated}

    def add_index(self, *images, tag="1"):
        self.tags[tag] = self._blob("index.v1+json", {"schemaVersion": 2, "manifests": images})
        return self.tags[tag]

    def save(self, top="layout", more=()):
        """`more` are further entries of its index."""
        for digest, content in self.blobs.items():
            write(Path(top, "blobs", *digest.split(":")), content)
        named = [
            image | {"annotations": {"org.opencontainers.image.ref.name": tag}}
            for tag, image in self.tags.items()
        ]
        write(
            Path(top, "index.json"), json.dumps({"schemaVersion": 2, "manifests": [*named, *more]})
        )
        write(Path(top, "oci-layout"), '{"imageLayoutVersion": "1.0.0"}')


def as_docker_saves(image, name):
    names = {"io.containerd.image.name": name}
    names["org.opencontainers.image.ref.name"] = name.rpartition(":")[2]
    return {key: image[key] for key in ("mediaType", "digest", "size")} | {"annotations": names}


def basic(user, password):
    return base64.b64encode(f"{user}:{password}".encode()).decode()


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _reply(self, status, body=b"", most=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body[:most])

    def _give_token(self, is_allowed, asked, field):
        if not is_allowed:
            return self._reply(401)
        assert asked["service"] == ["the registry"]
        token = f"t0ken{len(self.server.tokens)}"
        self.server.tokens[token] = self.server.uses_of_a_token
        return self._reply(200, json.dumps({field: token}).encode())

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self._give_token(form["refresh_token"] == [self.server.refresh_token], form, "access_token")

    def do_GET(self):
        registry, given = self.server, self.headers.get("Authorization", "")
        address = urlsplit(self.path)
        registry.paths.append(address.path)
        has_login = not registry.login or given == f"Basic {basic(*registry.login)}"
        if address.path == "/token":
            return self._give_token(has_login, parse_qs(address.query), "token")
        if registry.kind == "basic" and not has_login:
            return self._reply(401, WWW_Authenticate='Basic realm="tests"')
        if registry.kind == "bearer":
            token = given.removeprefix("Bearer ")
            if not registry.tokens.get(token):
                realm = registry.realm or f"{registry.scheme}://{registry.host}/token"
                challenge = f'Bearer realm="{realm}",service="the registry"'
                challenge = registry.challenges.format(challenge)
                return self._reply(401, WWW_Authenticate=challenge)
            registry.tokens[token] -= 1
        *_, kind, version = address.path.split("/")
        digest = registry.images.tags.get(version, {}).get("digest", version)
        if (
            not address.path.startswith(f"/v2/{registry.name}/")
            or digest not in registry.images.blobs
        ):
            return self._reply(404)
        if kind == "manifests" and registry.is_over_limit:
            error = {"code": "TOOMANYREQUESTS", "message": "You have reached your pull rate limit."}
            return self._reply(429, json.dumps({"errors": [error]}).encode())
        if kind == "blobs" and registry.storage:
            write(registry.storage.root / digest[7:], registry.images.blobs[digest])
            return self._reply(307, Location=f"{registry.storage.url}/{digest[7:]}?signature=x")
        body, most = registry.images.blobs[digest], registry.cuts_after if kind == "blobs" else None
        if start := int(self.headers.get("Range", "bytes=0-")[6:-1]):
            stated = f"bytes {start}-{len(body) - 1}/{len(body)}"
            return self._reply(206, body[start:], most, Content_Range=stated)
        return self._reply(200, body, most)


class Registry(InBackground, http.server.ThreadingHTTPServer):
    """`kind` is "basic", "bearer" or "open". Blobs are redirected to `storage`, if that is set."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.scheme, self.host = "https" if tls else "http", f"127.0.0.1:{self.server_port}"
        self.name, self.images, self.paths = "team/app", Images(), []
        self.kind, self.login, self.refresh_token = "bearer", None, None
        self.tokens, self.uses_of_a_token = {}, 1000
        self.storage = self.realm = None
        self.challenges = "{}"  # the WWW-Authenticate header, around Bearer's challenge
        self.cuts_after = None  # bytes of a blob in one answer
        self.is_over_limit = False
