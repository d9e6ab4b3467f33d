"""Samples of one thread that the kernel takes by that thread's own CPU clock.

They do not depend on when we get to run, so they stay fair however busy the machine is.
"""

import ctypes
import mmap
import os
import struct

PERIOD_S = 0.00025

_PERF_EVENT_OPEN, _CLOSE_ON_EXEC = 298, 8
_SOFTWARE, _TASK_CLOCK, _SAMPLE_ADDRESS, _USER_MODE_ONLY = 1, 1, 1, 0x60
_ATTRIBUTES = struct.Struct("IIQQQQQ16x")
_HEAD, _TAIL = 1024, 1032
_RECORD = struct.Struct("IHHQ")
_SAMPLE_RECORD = 9
_RING_BYTES = 16 * mmap.PAGESIZE  # a second of samples

_libc = ctypes.CDLL(None)


class Ticker:
    def __init__(self, ring: mmap.mmap) -> None:
        self._ring = ring
        self._tail = 0

    @classmethod
    def open(cls, tid: int) -> "Ticker | None":
        """None where perf events are forbidden, as in most containers."""
        attributes = _ATTRIBUTES.pack(
            _SOFTWARE, _ATTRIBUTES.size, _TASK_CLOCK, round(PERIOD_S * 1e9), _SAMPLE_ADDRESS, 0,
            _USER_MODE_ONLY,
        )  # fmt: skip
        buffer = ctypes.create_string_buffer(attributes)
        numbers = map(ctypes.c_long, (tid, -1, -1, _CLOSE_ON_EXEC))
        if (event := _libc.syscall(ctypes.c_long(_PERF_EVENT_OPEN), buffer, *numbers)) < 0:
            return None
        try:
            return cls(mmap.mmap(event, mmap.PAGESIZE + _RING_BYTES))
        except OSError:  # too much memory is locked already
            return None
        finally:
            os.close(event)

    def take(self) -> list[int]:
        """The address that the thread was at, for each period in user mode since the last call."""
        (head,) = struct.unpack_from("Q", self._ring, _HEAD)
        addresses = []
        while self._tail < head:
            start = mmap.PAGESIZE + self._tail % _RING_BYTES
            record = self._ring[start : start + _RECORD.size]
            record += self._ring[mmap.PAGESIZE : mmap.PAGESIZE + _RECORD.size - len(record)]
            kind, _, size, address = _RECORD.unpack(record)
            if kind == _SAMPLE_RECORD:
                addresses.append(address)
            self._tail += size
        struct.pack_into("Q", self._ring, _TAIL, self._tail)
        return addresses
