"""A TCP relay on loopback that can lose a reply after the daemon has acted on the request."""

import contextlib
import select
import socket
import socketserver
import threading

from tests.support.serving import InBackground


class Relay(InBackground, socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Handler)
        scheme, _, place = target.partition("://")
        self.target = "127.0.0.1", int(place.rpartition(":")[2])
        self.address = f"{scheme}://127.0.0.1:{self.server_address[1]}"
        self.lost = 0
        self.seen = bytearray()
        self.to_lose = threading.Semaphore(0)

    def lose_a_reply(self):
        self.to_lose.release()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        with contextlib.suppress(OSError), socket.create_connection(self.server.target) as daemon:
            while True:
                for source in select.select([client, daemon], [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    self.server.seen += data
                    is_reply = b"\xa3ack" in data or b"\x07MESSAGE" in data  # plain, or under CURVE
                    if source is daemon and is_reply and self.server.to_lose.acquire(blocking=False):
                        self.server.lost += 1
                        return
                    (client if source is daemon else daemon).sendall(data)
