"""A company's proxy on loopback. It ends each tunnel itself, with TLS, and plays the provider that was asked for.

So an agent uses its providers' real names, and nothing is ever connected to.
"""

from __future__ import annotations

import json
import ssl
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tests.real.model import Handler, Json, ModelServer
from tests.real.world import World


class _Tunnel(Handler):
    server: Gateway
    host = ""

    def do_CONNECT(self) -> None:
        self.host = self.path.rpartition(":")[0]
        self.server.tunnels.append(self.host)
        self.send_response(self.server.status)
        self.end_headers()
        if self.server.status == 200:
            with suppress(OSError), self.server.context(self.host).wrap_socket(self.request, server_side=True) as tls:
                self.request = tls
                self.setup()
                self.handle_one_request()
        self.close_connection = True

    def do_GET(self) -> None:
        self.do_POST()

    def do_POST(self) -> None:
        if self.headers.get("Transfer-Encoding") == "chunked":
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        where = self.host + self.path.partition("?")[0]
        self.server.seen.append((where, self.headers.get("Authorization") or self.headers.get("x-api-key") or ""))
        if where in self.server.handlers:
            status, answer = self.server.handlers[where](body)
            return self.send(status, json.dumps(answer))
        if where in self.server.answers:
            return self.send(200, json.dumps(self.server.answers[where]))
        if self.headers.get("Upgrade"):
            return self.fail(426)
        try:
            request = json.loads(body)
        except ValueError:
            return self.fail(404)
        return self.reply_to(request)


class Gateway(ModelServer):
    def __init__(self, world: World) -> None:
        super().__init__(_Tunnel)
        self.scripts, self.requests = world.model.scripts, world.model.requests
        self.status = 200
        self.answers: dict[str, Json] = {}  # by host and path
        self.handlers: dict[str, Callable[[bytes], tuple[int, Json]]] = {}  # the same; from a body to a status too
        self.tunnels: list[str] = []
        self.seen: list[tuple[str, str]] = []  # the host and path of each request, and its credential
        self._folder, self._lock = world.outside, threading.Lock()
        self.authority = self._certificate("authority")
        world.env |= {"HTTPS_PROXY": self.url, "NO_PROXY": "127.0.0.1"}
        world.env |= dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(self.authority))
        world.env |= {"AWS_EC2_METADATA_DISABLED": "true", "METADATA_SERVER_DETECTION": "none"}

    def credentials_at(self, ending: str) -> set[str]:
        return {credential for where, credential in self.seen if where.endswith(ending)}

    def _certificate(self, name: str, *options: object) -> Path:
        file = self._folder / f"{name}.pem"
        new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{file}.key"]
        if not file.exists():
            usage = "digitalSignature" if options else "keyCertSign"
            command = ["openssl", "req", "-x509", *new_key, "-out", file, "-subj", f"/CN={name}", *options]
            subprocess.run([*map(str, command), "-addext", f"keyUsage={usage}"], check=True, capture_output=True)
        return file

    def context(self, host: str) -> ssl.SSLContext:
        signed = ["-CA", self.authority, "-CAkey", f"{self.authority}.key", "-addext", "basicConstraints=CA:FALSE"]
        with self._lock:
            file = self._certificate(host, *signed, "-addext", f"subjectAltName=DNS:{host}")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(file, f"{file}.key")
        return context
