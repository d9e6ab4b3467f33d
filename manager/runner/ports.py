"""Connecting to a job's port, and never to another user's."""

import asyncio
import contextlib
import ipaddress
import socket
import struct

LISTENING = "0A"


async def connect(port: int, uid: int) -> socket.socket:
    """Raises ConnectionError unless `uid`, and nobody else, listens on `port` of this host."""
    listeners = _listeners(port)
    if not listeners or any(owner != uid for _, owner in listeners):
        raise ConnectionError(f"the job is not listening on port {port}")
    host = listeners[0][0]
    connection = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.get_running_loop().sock_connect(connection, (host, port))
        # The port could have changed hands since we looked. A server may close it on accepting.
        if any(owner != uid for _, owner in _listeners(port)):
            raise ConnectionError(f"the job is no longer listening on port {port}")
    except BaseException:
        connection.close()
        raise
    return connection


def _listeners(port: int) -> list[tuple[str, int]]:
    """The address at which to reach each listening socket, and its owner."""
    found = []
    for table, loopback in (("tcp", "127.0.0.1"), ("tcp6", "::1")):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}") as file:
            for fields in map(str.split, file):
                words, _, listed_port = fields[1].partition(":")
                if fields[3] == LISTENING and int(listed_port, 16) == port:
                    numbers = struct.unpack(f">{len(words) // 8}I", bytes.fromhex(words))
                    address = ipaddress.ip_address(struct.pack(f"={len(numbers)}I", *numbers))
                    host = loopback if address.is_unspecified else str(address)
                    found.append((host, int(fields[7])))
    return found
