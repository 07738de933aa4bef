"""A TCP balancer that does what a Service does: a new connection goes to a ready replica, and an open one stays."""

import http.client
import itertools
import selectors
import socket
import socketserver
import threading
from contextlib import suppress

from tests.support.waiting import eventually


class _Forward(socketserver.BaseRequestHandler):
    def handle(self):
        backend = self.server.dial()
        if backend is None:
            return
        self.server.connections.append(self.request)
        with backend, selectors.DefaultSelector() as selector, suppress(OSError):
            for source, sink in ((self.request, backend), (backend, self.request)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(source, selectors.EVENT_READ, sink)
            while True:
                for key, _ in selector.select():
                    if not (data := key.fileobj.recv(65536)):
                        return
                    key.data.sendall(data)


class Balancer(socketserver.ThreadingTCPServer):
    """`replicas` holds Proxy objects."""

    daemon_threads = True
    block_on_close = False
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.port = self.server_address[1]
        self.replicas = []
        self.connections = []
        self._turns = itertools.count()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def drop_connections(self):
        """Returns once the callers have closed their ends, so that none sends a call into a dead connection."""
        dropped, self.connections = self.connections, []
        for connection in dropped:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
        eventually(lambda: all(connection.fileno() < 0 for connection in dropped))

    def dial(self):
        replicas = [replica for replica in self.replicas if replica.process.poll() is None]
        turn = next(self._turns)
        for index in range(len(replicas)):
            replica = replicas[(turn + index) % len(replicas)]
            with suppress(OSError, http.client.HTTPException):
                if replica.ready:
                    return socket.create_connection(("127.0.0.1", replica.port))
        return None
