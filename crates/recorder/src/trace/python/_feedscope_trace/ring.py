"""One thread's ring of spans, in a file that the recorder reads. ring.rs describes the format."""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import struct
import threading
import weakref
from array import array
from time import monotonic_ns

DIRECTORY = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

# The header's words. The recorder writes only TAIL, which has a cache line of its own.
PID, TID, NAMESPACE, CREATED, HEAD, LOST, OPEN = range(7)
TAIL = 8
HEADER = 16
CAPACITY = 1 << 16

# Kinds of record.
NAME, STEP, ITEM, PREPROCESS, WAIT = range(5)
MAX_NAMES = 1 << 16
MAX_NAME_BYTES = 1024

pack_span = struct.Struct("3Q").pack_into
rings: weakref.WeakSet[Ring] = weakref.WeakSet()
warned: set[str] = set()


def warn(message: str) -> None:
    """Leaves a warning for the recorder's summary. The job's own streams are not ours to write on."""
    if message not in warned and len(warned) < 16:
        warned.add(message)
        path = os.path.join(DIRECTORY, f"{os.getpid()}-{monotonic_ns()}")
        with contextlib.suppress(OSError):
            with open(path, "wb") as file:
                file.write(message.encode(errors="replace"))
            os.rename(path, path + ".warning")


class Ring:
    """Has one writer, and never waits for its reader: a span that does not fit is counted."""

    def __init__(self) -> None:
        tid, now, size = threading.get_native_id(), monotonic_ns(), 8 * (HEADER + CAPACITY)
        path = os.path.join(DIRECTORY, f"{tid}-{now}")
        with open(path, "x+b") as file:
            # Reserved now, since a write to a mapping of a full file system kills the writer.
            os.posix_fallocate(file.fileno(), 0, size)
            # The lock lasts as long as the mapping, which tells the recorder when we are gone.
            fcntl.flock(file, fcntl.LOCK_EX)
            self.memory = mmap.mmap(file.fileno(), size)
        self.words = memoryview(self.memory).cast("Q")
        self.words[PID], self.words[TID], self.words[CREATED] = os.getpid(), tid, now
        with contextlib.suppress(OSError):
            self.words[NAMESPACE] = os.stat("/proc/self/ns/pid").st_ino
        self.names: dict[str, int] = {}
        rings.add(self)
        os.rename(path, path + ".ring")

    def span(self, kind: int, name: str, start: int, end: int) -> None:
        """Logs a span that is about no batch."""
        words = self.words
        number = self.names.get(name) or self.define(name)
        head = words[HEAD]
        at = head % CAPACITY
        if number and at + 3 <= CAPACITY and head + 3 - words[TAIL] <= CAPACITY:
            pack_span(self.memory, 8 * (HEADER + at), kind | number << 8, start, end)
            words[HEAD] = head + 3
        elif not (number and self.write(kind, number, start, end, array("Q"))):
            words[LOST] += 1

    def batch(self, kind: int, start: int, end: int, details: array[int]) -> None:
        """Logs a span about a batch."""
        if not self.write(kind, 0, start, end, details):
            self.words[LOST] += 1

    def define(self, name: str) -> int:
        """Gives `name` a number, or zero if there is no room to say so."""
        number, text = len(self.names) + 1, name.encode(errors="replace")[:MAX_NAME_BYTES]
        padded = array("Q", text + bytes(-len(text) % 8))
        if number < MAX_NAMES and self.write(NAME, number, len(text), 0, padded):
            self.names[name] = number
            return number
        return 0

    def write(self, kind: int, number: int, start: int, end: int, extra: array[int]) -> bool:
        record = array("Q", (kind | number << 8 | len(extra) << 32, start, end)) + extra
        words = self.words
        head = words[HEAD]
        if head + len(record) - words[TAIL] > CAPACITY:
            return False
        at = head % CAPACITY
        first, wrapped = record[: CAPACITY - at], record[CAPACITY - at :]
        words[HEADER + at : HEADER + at + len(first)] = first
        words[HEADER : HEADER + len(wrapped)] = wrapped
        words[HEAD] = head + len(record)
        return True

    def disown(self) -> None:
        """Lets go of the file in a forked child. Calls under way end in a ring that nobody reads."""
        self.words.release()
        self.memory.close()
        self.memory = mmap.mmap(-1, 8 * (HEADER + CAPACITY), flags=mmap.MAP_PRIVATE)
        self.words = memoryview(self.memory).cast("Q")
        self.words[OPEN] = CAPACITY


def disown_all() -> None:
    for ring in list(rings):
        ring.disown()
    rings.clear()


os.register_at_fork(after_in_child=disown_all)
