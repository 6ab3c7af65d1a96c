"""A loopback web server with ranges, a log, and faults on request."""

import hashlib
import http.server
import re
import select
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
import time
from urllib.parse import unquote, unquote_plus, urlsplit


class _Handler(http.server.BaseHTTPRequestHandler):
    usual = {}  # noqa: RUF012 (headers)

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, cut_at=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **self.usual, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:cut_at])

    def do_GET(self):
        owner = self.server.owner
        owner.requests.append((self.path, dict(self.headers)))
        decode = unquote_plus if owner.is_bucket else unquote
        path = owner.root / decode(urlsplit(self.path).path).lstrip("/")
        body = path.read_bytes() if path.is_file() else None
        self.usual = {"ETag": f'"{hashlib.sha256(body).hexdigest()}"'} if body else {}
        if fault := owner.broken.get(path.name):
            fault(self, body)
        elif owner.faults:
            owner.faults.pop(0)(self, body)
        elif body is None and owner.is_bucket:
            self.reply(403, b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>')
        elif body is None:
            self.reply(404)
        elif wanted := re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", "")):
            start = int(wanted[1])
            self.reply(
                206, body[start:], {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"}
            )
        else:
            self.reply(200, body)


def stall(handler, body):
    """Says nothing until the client hangs up."""
    handler.rfile.read()


def drip(size, pause):
    """A fault that sends the file `size` bytes at a time."""

    def fault(handler, body):
        handler.reply(200, body, cut_at=0)
        for start in range(0, len(body), size):
            handler.wfile.write(body[start : start + size])
            time.sleep(pause)

    return fault


class Server:
    """Each of `faults`, called with the handler and the file's content, answers one request.

    `broken` maps a file's name to the fault that answers every request for it.
    With `is_bucket` it reads + as a space and refuses a file that it lacks, as S3 does.
    """

    def __init__(self, root, tls=None):
        self.root = root
        root.mkdir(exist_ok=True)
        self.requests, self.faults, self.broken = [], [], {}
        self.is_bucket = False
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self._server.handle_error = lambda *_: None  # a client that hangs up
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def paths(self):
        return [path for path, _ in self.requests]


class InBackground:
    """Makes a socketserver serve for as long as its `with` block lasts."""

    def handle_error(self, *_):
        pass  # a client that hangs up

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relaying(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        relay.connections += 1
        if relay.drops:
            client.recv(65536)
            if relay.drops.pop(0) == "reset":
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.close()
            return
        if relay.socks:
            client.recv(257)  # the greeting
            client.sendall(b"\5\0")
            client.recv(262)  # the address, which changes nothing here
            client.sendall(b"\5\0\0\1" + bytes(6))
        with socket.create_connection(("127.0.0.1", relay.port_behind)) as behind:
            while True:
                for ready in select.select([client, behind], [], [])[0]:
                    if not (data := ready.recv(65536)):
                        return
                    (behind if ready is client else client).sendall(data)


class Relay(InBackground, socketserver.ThreadingTCPServer):
    """Passes connections on to a `Server`, plainly or as a SOCKS 5 proxy.

    Each of `drops`, "reset" or "close", ends one connection after the client's first words.
    """

    daemon_threads = True

    def __init__(self, server, drops=(), socks=False):
        super().__init__(("127.0.0.1", 0), _Relaying)
        self.port_behind = urlsplit(server.url).port
        self.drops, self.socks, self.connections = list(drops), socks, 0
        self.address = f"127.0.0.1:{self.server_address[1]}"


def certified(folder):
    """A server's TLS context for 127.0.0.1, whose certificate is left in `folder/cert`."""
    make = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=tests -addext"
    command = [*make.split(), "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, check=True, capture_output=True, cwd=folder)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "cert", folder / "key")
    return tls
