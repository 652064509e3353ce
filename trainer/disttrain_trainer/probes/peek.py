"""Reads an int64 variable straight from memory, because an operation to read it costs 2% of a 10 ms step.

TensorFlow updates a variable in place only while nothing else holds its buffer, so the buffer cannot be kept,
only its address. That may go stale, so it is read through /proc, where a bad address is only an error,
and the caller must check what it gets.
"""

from __future__ import annotations

import os
import struct
from contextlib import suppress
from typing import Any

import numpy as np


class Peephole:
    def __init__(self, length: int) -> None:
        self._layout = struct.Struct(f"{length}q")
        self._address = 0
        self._memory = -1
        with suppress(OSError):
            self._memory = os.open("/proc/self/mem", os.O_RDONLY)

    def aim(self, tensor: Any) -> list[int]:
        """Remember where a variable's value lies, and return it."""
        array = np.asarray(memoryview(tensor))
        self._address = array.ctypes.data
        return list(map(int, array))

    def look(self) -> tuple[int, ...] | None:
        """Return what lies there now, if it can be read."""
        try:
            return self._layout.unpack(os.pread(self._memory, self._layout.size, self._address))
        except (OSError, struct.error):
            return None
