"""The shared memory through which one training process tells its supervisor what it did.

A write is a few stores with no system call, and outlives the writer: a step that was recorded is never lost,
even to SIGKILL. Totals and facts each alternate between two checksummed slots, so a reader always finds a
whole one, without a lock that a hung writer could hold. The size is fixed, apart from the notes.
"""

from __future__ import annotations

import fcntl
import json
import mmap
import os
import struct
import zlib
from bisect import bisect_left
from typing import Any

VARIABLE = "DISTTRAIN_LEDGER"
BUCKET_ENDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
WARM_UP_STEPS = 3
CAPACITY = 2048
# Flags: since its last step, the process ran out of input, or left its training loop.
EXHAUSTED, ENDED = 1, 2

_UNKNOWN = -1
_TOTALS = struct.Struct(f"<qqqddqqd{len(BUCKET_ENDS) + 1}q")
_RECORD = struct.Struct("<ddqq")
_ACTIVITY = struct.Struct("<dB")
_SLOT_HEAD = struct.Struct("<qII")
_TOTALS_SLOT = _SLOT_HEAD.size + _TOTALS.size
_FACTS_SLOT = 64 * 1024
_FACTS_AT = 2 * _TOTALS_SLOT
_RECORDS_AT = _FACTS_AT + 2 * _FACTS_SLOT
_NOTES_LIMIT = 16 * 1024
_ACTIVITY_AT = _RECORDS_AT + CAPACITY * _RECORD.size
_FLAGS_AT = _ACTIVITY_AT + _ACTIVITY.size
SIZE = _FLAGS_AT + 1


class Totals:
    """What a process has done so far. Steady figures start where warm-up ends."""

    def __init__(self, packed: bytes = b"") -> None:
        values = _TOTALS.unpack(packed or bytes(_TOTALS.size))
        self.records: int = values[0]
        self.steps: int = values[1]
        self.examples: int | None = _optional(values[2])
        self.seconds: float = values[3]
        self.last_step_time: float = values[4]
        self.steady_steps: int = values[5]
        self.steady_examples: int = values[6]
        self.steady_seconds: float = values[7]
        self.buckets: list[int] = list(values[8:])

    def add(self, now: float, seconds: float, elapsed: float, steps: int, examples: int | None) -> None:
        """Add a call that took `seconds` and ended at `now`, `elapsed` after the one before."""
        if self.steps >= WARM_UP_STEPS:
            self.steady_steps += steps
            self.steady_examples += examples or 0
            self.steady_seconds += elapsed
        self.records += 1
        self.steps += steps
        self.examples = None if examples is None or self.examples is None else self.examples + examples
        self.seconds += seconds
        self.last_step_time = now
        self.buckets[bisect_left(BUCKET_ENDS, seconds / steps)] += steps

    def pack(self) -> bytes:
        return _TOTALS.pack(
            self.records,
            self.steps,
            _UNKNOWN if self.examples is None else self.examples,
            self.seconds,
            self.last_step_time,
            self.steady_steps,
            self.steady_examples,
            self.steady_seconds,
            *self.buckets,
        )


class Ledger:
    """One process's view of a ledger file. Any may read and add notes; the one that claimed it writes."""

    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_APPEND)
        self._memory = mmap.mmap(self._file, SIZE)
        self._totals = _Slots(self._memory, 0, _TOTALS_SLOT)
        self._facts = _Slots(self._memory, _FACTS_AT, _FACTS_SLOT)

    def claim(self) -> bool:
        """Become the only writer until this process ends. False if another is."""
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def close(self) -> None:
        self._memory.close()
        os.close(self._file)

    def write_step(self, totals: Totals, seconds: float, steps: int, examples: int | None) -> None:
        """Store the call that was last added to `totals`."""
        at = _RECORDS_AT + (totals.records - 1) % CAPACITY * _RECORD.size
        known = _UNKNOWN if examples is None else examples
        _RECORD.pack_into(self._memory, at, totals.last_step_time, seconds, steps, known)
        self._totals.write(totals.pack())

    def write_facts(self, facts: dict[str, Any]) -> None:
        self._facts.write(json.dumps(facts).encode())

    def write_activity(self, activity: int, since: float) -> None:
        """Store what the process has been doing `since` a time of `time.monotonic`."""
        _ACTIVITY.pack_into(self._memory, _ACTIVITY_AT, since, activity)

    def write_flags(self, flags: int) -> None:
        self._memory[_FLAGS_AT] = flags

    def add_note(self, text: str) -> None:
        if os.fstat(self._file).st_size < SIZE + _NOTES_LIMIT:
            os.write(self._file, " ".join(text.split()).encode(errors="replace") + b"\n")

    def totals(self) -> Totals:
        return Totals(self._totals.read())

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = json.loads(self._facts.read() or b"{}")
        return facts

    def activity(self) -> tuple[int, float, int]:
        """Return the activity, when it began (0 if there has been none), and the flags."""
        since, activity = _ACTIVITY.unpack_from(self._memory, _ACTIVITY_AT)
        return activity, since, self._memory[_FLAGS_AT]

    def notes(self) -> list[str]:
        return os.pread(self._file, _NOTES_LIMIT, SIZE).decode(errors="replace").split("\n")[:-1]

    def records(self, first: int, end: int) -> list[list[Any]]:
        """Return those of records `first` to `end` - 1 that have not been overwritten."""
        ring = self._memory[_RECORDS_AT:_ACTIVITY_AT]
        # The writer went on during the copy, and may be halfway through one more.
        oldest = self.totals().records + 1 - CAPACITY
        numbers = range(max(first, oldest, 0), end)
        rows = (_RECORD.unpack_from(ring, number % CAPACITY * _RECORD.size) for number in numbers)
        return [[time, seconds, steps, _optional(examples)] for time, seconds, steps, examples in rows]


class _Slots:
    """A value that is replaced whole: each write goes over the older of two copies."""

    def __init__(self, memory: mmap.mmap, offset: int, slot_size: int) -> None:
        self._memory = memory
        self._offsets = (offset, offset + slot_size)
        self._room = slot_size - _SLOT_HEAD.size
        self._version = 0
        self._value = b""

    def write(self, value: bytes) -> None:
        """Replace the value. A new writer must have read it first, to continue its versions."""
        if len(value) > self._room:
            raise ValueError(f"{len(value)} bytes do not fit in {self._room}")
        self._version = version = self._version + 1
        self._value = value
        slot = _SLOT_HEAD.pack(version, len(value), zlib.crc32(value, version & 0xFFFFFFFF)) + value
        at = self._offsets[version & 1]
        self._memory[at : at + len(slot)] = slot

    def read(self) -> bytes:
        """Return the newest whole value, never an older one than before."""
        for at in self._offsets:
            version, length, checksum = _SLOT_HEAD.unpack_from(self._memory, at)
            start = at + _SLOT_HEAD.size
            value = self._memory[start : start + min(length, self._room)]
            if version > self._version and zlib.crc32(value, version & 0xFFFFFFFF) == checksum:
                self._version, self._value = version, value
        return self._value


def _optional(count: int) -> int | None:
    return None if count == _UNKNOWN else count
