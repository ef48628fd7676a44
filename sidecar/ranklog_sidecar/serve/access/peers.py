"""Asks the kernel which Unix user is at the other end of a TCP connection, as `ss` does. See sock_diag(7)."""

import socket
import struct

Endpoint = tuple[str, int]

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_IS_REQUEST = 1
_ESTABLISHED = 1
_ANY_INTERFACE = bytes(4)
_ANY_COOKIE = b"\xff" * 8

_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type and flags
_QUESTION = struct.Struct("=BB2xI")  # inet_diag_req_v2, up to the socket's id: family, protocol and states
_ENDS = struct.Struct("!HH16s16s")  # inet_diag_sockid: both ports, and both addresses
_ANSWER = struct.Struct("=xB62xII")  # inet_diag_msg: state, uid and inode


def unix_user(client: Endpoint, server: Endpoint) -> int | None:
    """The uid that opened the client's socket. None if it is on another machine or closed, or the kernel won't say."""
    try:
        question = _question(client, server)
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.sendto(question, (0, 0))
            answer = kernel.recv(4096, socket.MSG_DONTWAIT)
    except OSError:
        return None
    _, message_type, _ = _HEADER.unpack_from(answer)
    if message_type != _SOCK_DIAG_BY_FAMILY:  # an error: there is no such socket
        return None
    state, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # A socket that was closed right after its request belongs to nobody, and the kernel then names root.
    return int(uid) if state == _ESTABLISHED and inode else None


def _question(client: Endpoint, server: Endpoint) -> bytes:
    client_host, client_port = client
    server_host, server_port = server
    family = socket.AF_INET6 if ":" in client_host else socket.AF_INET
    addresses = socket.inet_pton(family, client_host), socket.inet_pton(family, server_host)
    ends = _ENDS.pack(client_port, server_port, *addresses)
    body = _QUESTION.pack(family, socket.IPPROTO_TCP, 1 << _ESTABLISHED) + ends + _ANY_INTERFACE + _ANY_COOKIE
    return _HEADER.pack(_HEADER.size + len(body), _SOCK_DIAG_BY_FAMILY, _IS_REQUEST) + body
