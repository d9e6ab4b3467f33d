"""A job's private folder, which holds its script and goes when the job ends."""

import asyncio
import contextlib
import os
import shutil

_SCRIPT = "script"


def make(folder: str, user: tuple[int, int, list[int]] | None) -> None:
    os.mkdir(folder, 0o700)
    if user:
        os.chown(folder, *user[:2])


def write_script(folder: str, text: str) -> str:
    path = f"{folder}/{_SCRIPT}"
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), "wb") as file:
        file.write(text.encode(errors="surrogateescape"))
    return path


async def remove(folder: str) -> None:
    """No link is followed: the folder is its user's, and we may be root."""
    with contextlib.suppress(OSError):
        fd = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            os.unlink(_SCRIPT, dir_fd=fd)
        finally:
            os.close(fd)
    try:
        os.rmdir(folder)
    except OSError:
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
