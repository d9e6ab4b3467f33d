"""Where a manager keeps its files. Clients import this too, so it stays light."""

import os
import zlib
from pathlib import Path

from manager.errors import RidgeError

MAX_SOCKET_PATH = 100  # the kernel takes 107 bytes


def ridge_home() -> Path:
    if home := os.environ.get("RIDGE_HOME"):
        return Path(home).expanduser().absolute()
    state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return Path(state, "ridgeline").expanduser().absolute()


def socket_path(folder: Path, name: str = "manager.sock") -> Path:
    """A socket in `folder` or, if that path is too long, in a private folder under /tmp."""
    path = folder / name
    if len(bytes(path)) <= MAX_SOCKET_PATH:
        return path
    private = Path(f"/tmp/ridgeline-{os.getuid()}")
    private.mkdir(mode=0o700, exist_ok=True)
    status = private.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise RidgeError(f"{private} is not private to you. Set RIDGE_HOME to a shorter path.")
    whole = bytes(path.resolve())
    return private / f"{zlib.crc32(whole):08x}{zlib.adler32(whole):08x}.sock"
