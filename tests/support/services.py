"""A loopback HTTP service that records what it gets, and a network that exists only on paper."""

import json
import socket
import ssl
import tempfile
import threading
from contextlib import suppress
from http.client import HTTPMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple


class Received(NamedTuple):
    method: str
    target: str
    headers: HTTPMessage
    body: bytes


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.service.connections += 1
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        self.body = self._read_body()
        service = self.server.service
        service.requests.append(Received(self.command, self.requestline.split()[1], self.headers, self.body))
        service.answer(self)

    do_POST = do_PUT = do_HEAD = do_CONNECT = do_GET

    def _read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while chunk := self.rfile.read(int(self.rfile.readline() or b"0", 16) + 2)[:-2]:
            chunks.append(chunk)
        return b"".join(chunks)

    def reply(self, body, status=200, headers=None):
        """A body that is not bytes is sent as JSON."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def hang(self):
        self.server.service.closed.wait()

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class Service:
    """`answer(call)` runs on a thread for each request, and may be replaced. With an authority it speaks HTTPS."""

    def __init__(self, answer=lambda call: call.reply({"ok": True}), *, authority=None, names=()):
        self.answer = answer
        self.requests = []
        self.connections = 0
        self.closed = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.service = self
        self.port = self._server.server_port
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if authority else 'http'}://{self.host}"
        if authority:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            with tempfile.TemporaryDirectory() as folder:
                context.load_cert_chain(*authority.write(Path(folder), *names)[1:])
            self._server.socket = context.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()


class PaperNetwork:
    """A resolver and a dialer for the guard. Whatever address is dialled, only `service` is ever connected to."""

    def __init__(self, service=None, names=None):
        self.service = service
        self.names = dict(names or {})
        self.resolved = []
        self.dialled = []

    async def resolve(self, name):
        self.resolved.append(name)
        answers = self.names.get(name, ["203.0.113.7"])
        if answers is None:
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return [ip_address(answer) for answer in (answers() if callable(answers) else answers)]

    async def dial(self, addresses, port):
        self.dialled.append(([str(address) for address in addresses], port))
        if self.service is None:
            raise ConnectionRefusedError
        connection = socket.create_connection(("127.0.0.1", self.service.port))
        connection.setblocking(False)
        return connection

    def guard(self, *allow, **settings):
        from proxy.egress.guard import EgressGuard
        from proxy.egress.settings import EgressSettings

        return EgressGuard(EgressSettings(allow_egress=allow, **settings), self.resolve, self.dial)
