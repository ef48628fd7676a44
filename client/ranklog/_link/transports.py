"""One request and one reply, over ZeroMQ or HTTP."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Protocol, TypeVar
from urllib.parse import urlsplit

from msgspec import Struct

from .._base import RanklogError, RefusedError, UnreachableError, env
from .._contract import integers, protocol
from .._contract.protocol import Ack, Answer, Batch, Refusal, Request

if TYPE_CHECKING:
    import ssl

    import zmq

CONNECT_TIMEOUT = 1.0
REPLY_TIMEOUT = 30.0

T = TypeVar("T")


class Transport(Protocol):
    """For one thread at a time."""

    address: str

    def exchange(self, frame: bytes) -> bytes:
        """Return the reply, or raise UnreachableError."""

    def close(self) -> None: ...


def check_address(address: str) -> str:
    try:
        parts = urlsplit(address)
        valid = {
            "ipc": address.startswith("ipc:///"),
            "tcp": parts.hostname and parts.port and not parts.path,
            "http": parts.hostname and parts.port != 0,
            "https": parts.hostname and parts.port != 0,
        }.get(parts.scheme)
    except ValueError:
        valid = False
    if valid and parts.scheme != "ipc" and "@" in parts.netloc:
        raise RanklogError(f"the address of {parts.hostname} holds a password; give the token in RANKLOG_TOKEN")
    if not valid or (parts.scheme != "ipc" and " " in address):
        raise RanklogError(
            f"{address!r} is not a ranklog address; use ipc:///PATH, tcp://HOST:PORT or http(s)://HOST:PORT"
        )
    return address.rstrip("/")


def connect(address: str, token: str | None, timeout: float = CONNECT_TIMEOUT) -> Transport:
    """Make the transport that the address calls for.

    Imports happen here, on the caller's thread: a fork during a background import deadlocks the child.
    """
    if token and not (token.isascii() and token.isprintable()):
        raise RanklogError("the token holds characters that no ranklog token has; paste it again")
    kind = HttpTransport if address.startswith("http") else ZmqTransport
    return kind(address, token, timeout)


def send(transport: Transport, batch: Batch) -> Ack:
    return _call(transport, batch, Ack)


def ask(transport: Transport, request: Request, kind: type[T]) -> T:
    answer: T = integers.decoder(kind)(_call(transport, request, Answer).result)
    return answer


def _call(transport: Transport, request: Request, kind: type[T]) -> T:
    reply = protocol.decode_reply(transport.exchange(protocol.encode(request)))
    if isinstance(reply, Refusal):
        advice = ". After an upgrade, run `ranklog stop` where the daemon runs" if reply.code == "version" else ""
        raise RefusedError(f"the daemon at {transport.address} refused: {reply.message}{advice}", reply.code)
    if not isinstance(reply, kind):
        raise UnreachableError(f"what answers at {transport.address} is not a ranklog daemon")
    return reply


class _Sockets(Struct, frozen=True):
    """A connection, and the monitor that gets a message whenever the daemon hangs up."""

    requests: zmq.Socket[bytes]
    hangups: zmq.Socket[bytes]


class ZmqTransport:
    """For ipc:// and tcp:// addresses. Over TCP it encrypts with CURVE."""

    def __init__(self, address: str, token: str | None, timeout: float) -> None:
        import zmq

        self.address = address
        self._zmq = zmq
        self._timeout = timeout
        self._token = (token or "").encode()
        found = re.fullmatch("rl_([0-9a-f]{64})_.*", token or "")
        self._server_key = bytes.fromhex(found[1]) if found else None
        self._sockets: _Sockets | None = None

    def exchange(self, frame: bytes) -> bytes:
        zmq = self._zmq
        if self.address.startswith("tcp") and self._server_key is None:
            cause = "the token is wrong or cut short" if self._token else "a token is required"
            raise RefusedError(f"cannot use the daemon at {self.address}: {cause}; check RANKLOG_TOKEN", "unauthorized")
        try:
            sockets = self._sockets or self._open()
            sockets.requests.send_multipart([self._token, frame])
            ready, _, _ = zmq.select([sockets.requests, sockets.hangups], [], [], REPLY_TIMEOUT)
            if sockets.requests in ready:
                return sockets.requests.recv()
            cause = "it hung up" if ready else f"no reply in {REPLY_TIMEOUT:.0f} s"
        except zmq.Again:  # nothing was sent, and the socket goes on connecting
            if self._handshake_failed():
                message = "it fails the CURVE handshake, so it is not the daemon that made this RANKLOG_TOKEN"
                raise UnreachableError(f"cannot reach the daemon at {self.address}: {message}") from None
            raise UnreachableError(
                f"cannot reach the daemon at {self.address}: nothing accepts the connection"
            ) from None
        except zmq.ZMQError as error:
            cause = str(error)
        self.close()  # so that a late reply is never taken for the next request's
        raise UnreachableError(f"cannot reach the daemon at {self.address}: {cause}")

    def close(self) -> None:
        sockets = self._sockets
        self._sockets = None
        if sockets:
            sockets.requests.disable_monitor()
            sockets.requests.close(linger=0)
            sockets.hangups.close(linger=0)

    def _handshake_failed(self) -> bool:
        hangups = 0
        while self._sockets and self._sockets.hangups.poll(0):
            self._sockets.hangups.recv_multipart()
            hangups += 1
        return hangups > 1 and self.address.startswith("tcp")  # a single hangup is a daemon that has gone

    def _open(self) -> _Sockets:
        zmq = self._zmq
        socket = zmq.Context.instance().socket(zmq.DEALER)  # pyzmq makes a new instance after a fork
        socket.setsockopt(zmq.LINGER, 0)
        socket.setsockopt(zmq.IMMEDIATE, 1)
        socket.setsockopt(zmq.IPV6, "[" in self.address)
        socket.setsockopt(zmq.RECONNECT_IVL, 25)
        socket.setsockopt(zmq.SNDTIMEO, int(self._timeout * 1000))
        if self.address.startswith("tcp"):  # the token, and not the client's key, says who it is
            socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
            socket.setsockopt(zmq.CURVE_SERVERKEY, self._server_key or b"")
        hangups = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED, f"inproc://hangups-{os.urandom(8).hex()}")
        self._sockets = _Sockets(socket, hangups)
        socket.connect(self.address)
        return self._sockets


def _trusted() -> ssl.SSLContext:
    import ssl

    file = env.text("RANKLOG_CA_FILE")
    try:
        return ssl.create_default_context(cafile=file)
    except OSError as error:
        raise RanklogError(f"RANKLOG_CA_FILE, {file}, is not a readable PEM certificate: {error.strerror}") from None


class HttpTransport:
    """For http:// and https:// addresses."""

    def __init__(self, address: str, token: str | None, timeout: float) -> None:
        import ssl

        import httpx

        self.address = address
        self._errors = (httpx.HTTPError, httpx.InvalidURL)
        headers = {"Content-Type": "application/octet-stream"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        self._client = httpx.Client(
            headers=headers,
            timeout=httpx.Timeout(REPLY_TIMEOUT, connect=5 * timeout),
            # Loading certificates takes tens of milliseconds, and plain HTTP needs none.
            verify=_trusted() if address.startswith("https") else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            trust_env=False,  # a cluster's proxy is for the internet, not for the sidecar
        )

    def exchange(self, frame: bytes) -> bytes:
        try:
            response = self._client.post(f"{self.address}/v1/batch", content=frame)
        except self._errors as error:
            hint = "; name its authority in RANKLOG_CA_FILE" if "CERTIFICATE_VERIFY" in str(error) else ""
            raise UnreachableError(
                f"cannot reach the daemon at {self.address}: {str(error) or type(error).__name__}{hint}"
            ) from None
        if not response.content.startswith(b"RL"):
            raise UnreachableError(f"{self.address} answered HTTP {response.status_code}, not as a ranklog daemon")
        return response.content

    def close(self) -> None:
        self._client.close()
