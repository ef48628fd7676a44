"""The ZeroMQ listener. A request is two frames, a token and a message; the reply is one."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

import zmq

from ranklog._base import RanklogError, suppress
from ranklog._contract import protocol
from ranklog._contract.protocol import Reply

from ...store import User
from ..service import Service

_LEAST_MESSAGE_LIMIT = 64 * 2**20


class ZmqServer:
    """Serves one address on a thread."""

    def __init__(
        self, service: Service, address: str, authenticate: Callable[[bytes], User], secret_key: bytes | None = None
    ) -> None:
        """With a secret key, peers must use CURVE."""
        self._service = service
        self._authenticate = authenticate
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.ROUTER)
        self._socket.setsockopt(zmq.LINGER, 0)
        self._socket.setsockopt(zmq.BACKLOG, 4096)
        self._socket.setsockopt(zmq.RCVHWM, 4)  # per peer, and a writer has one request in flight
        self._socket.setsockopt(zmq.IPV6, "[" in address)
        if secret_key:
            self._socket.setsockopt(zmq.CURVE_SECRETKEY, secret_key)
            self._socket.setsockopt(zmq.CURVE_SERVER, 1)
        # ZeroMQ hangs up on a larger message with no reply, so leave room for a clear refusal.
        self._socket.setsockopt(zmq.MAXMSGSIZE, max(4 * service.settings.limits.frame_bytes, _LEAST_MESSAGE_LIMIT))
        try:
            self._socket.bind(address)
        except zmq.ZMQError as error:
            self._socket.close()
            raise RanklogError(f"cannot listen on {address}: {os.strerror(error.errno or 0)}") from None
        self.address: str = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self._replies: deque[tuple[bytes, Reply]] = deque()
        self._wake_read, self._wake_write = os.pipe()
        os.set_blocking(self._wake_write, False)
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="zeromq", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self._wake()
        self._thread.join(1)

    def _run(self) -> None:
        poller = zmq.Poller()
        poller.register(self._wake_read, zmq.POLLIN)
        poller.register(self._socket, zmq.POLLIN)
        while not self._stopping:
            ready = dict(poller.poll())
            if self._wake_read in ready:
                os.read(self._wake_read, 65536)
            while self._replies:
                peer, reply = self._replies.popleft()
                self._socket.send_multipart([peer, protocol.encode(reply)])
            if self._socket in ready:
                self._receive()
        self._socket.close()

    def _receive(self) -> None:
        peer, *parts = self._socket.recv_multipart()
        token, frame = parts if len(parts) == 2 else (b"", b"")
        reply = self._service.submit(frame, lambda: self._authenticate(token))
        reply.add_done_callback(functools.partial(self._post, peer))

    def _post(self, peer: bytes, reply: Future[Reply]) -> None:
        """Runs on a worker's thread, which may not touch the socket."""
        self._replies.append((peer, reply.result()))
        self._wake()

    def _wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._wake_write, b".")
