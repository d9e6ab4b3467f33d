"""A local port whose connections go to a job, for this user alone."""

import contextlib
import os
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from cli.display import warn
from cli.link import Link
from cli.wire import BLOCK_BYTES
from manager.errors import RidgeError

HOST = "127.0.0.1"
_SOCKET_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))


def listen(preferred: int, demanded: int | None) -> socket.socket:
    try:
        return socket.create_server((HOST, preferred if demanded is None else demanded))
    except OSError as error:
        if demanded is None:
            return socket.create_server((HOST, 0))
        cause = os.strerror(error.errno or 0)
        raise RidgeError(f"cannot listen on port {demanded}: {cause}. Choose another.") from None


def serve(listener: socket.socket, open_link: Callable[[], Link]) -> None:
    while True:
        connection, _ = listener.accept()
        threading.Thread(target=_carry, args=(connection, open_link), daemon=True).start()


def _carry(connection: socket.socket, open_link: Callable[[], Link]) -> None:
    with connection, contextlib.suppress(OSError):
        if not _is_ours(connection):
            warn("turned away a connection from another user.")
            return
        try:
            with open_link() as link:
                threading.Thread(target=_upload, args=(connection, link), daemon=True).start()
                while piece := link.read():
                    connection.sendall(piece[1])
        except RidgeError as error:
            warn(str(error))
        finally:
            connection.shutdown(socket.SHUT_RDWR)  # wakes `_upload`


def _upload(connection: socket.socket, link: Link) -> None:
    with contextlib.suppress(OSError):
        while (data := connection.recv(BLOCK_BYTES)) and link.write(data):
            pass
    link.write(b"")


def _is_ours(connection: socket.socket) -> bool:
    """Everyone on a login node can connect to its loopback, but Linux knows whose socket it is."""
    if sys.platform != "linux":
        return True
    theirs, ours = _as_listed(*connection.getpeername()), _as_listed(*connection.getsockname())
    for table in filter(Path.exists, _SOCKET_TABLES):
        for row in table.read_text().splitlines()[1:]:
            _, local, remote, _, _, _, _, uid, _, inode, *_ = row.split()
            # A socket that its program has closed has no inode, and is listed as root's.
            if local.endswith(theirs) and remote.endswith(ours) and inode != "0":
                return int(uid) == os.getuid()
    return False


def _as_listed(host: str, port: int) -> str:
    return f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
