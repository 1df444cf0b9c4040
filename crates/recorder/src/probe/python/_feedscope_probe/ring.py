"""One thread's ring of records, in a file that the recorder reads. ring.rs describes the format."""

from __future__ import annotations

import contextlib
import fcntl
import json
import mmap
import os
import struct
import threading
from array import array
from time import monotonic_ns
from typing import Any

from . import RINGS

# The header's words. The recorder writes only TAIL, which has a cache line of its own.
PID, TID, NAMESPACE, CREATED, HEAD, LOST_SPANS, OPEN, LOST_MARKS = range(8)
TAIL = 8
CALL = 16
HEADER = 24
CAPACITY = 1 << 16
# How full spans and marks may make the ring. The rest is kept for the rarer records, which matter more.
SPAN_ROOM = CAPACITY * 7 // 8
MARK_ROOM = CAPACITY - 1024

# Kinds of record.
NAME, STEP, ITEM, PREPROCESS, TAKEN, FACTS, GAP = range(7)
EPOCH_START, BATCH, EPOCH_END, FAILURE, OPTIMIZER, BACKWARD = range(8, 14)
MAX_NAMES = 1 << 16
# A recorder takes a new ring far sooner than this.
UNREAD_NS = 10_000_000_000

# What an object that is not as we expect raises. Code that runs for each batch or item catches nothing wider,
# since a signal handler of the job may raise anywhere.
MISFIT = (AttributeError, LookupError, TypeError, ValueError)

pack_span = struct.Struct("3Q").pack_into
pack_call = struct.Struct("4Q").pack_into
pack_mark = struct.Struct("6Q").pack_into
# By thread id. A thread that C code has started loses its thread-local variables whenever it leaves Python.
rings: dict[int, Ring] = {}
warned: set[str] = set()


def warn(message: str) -> None:
    """Leaves a warning for the recorder's summary. The job's own streams are not ours to write on."""
    if message not in warned and len(warned) < 16:
        warned.add(message)
        path = os.path.join(RINGS, f"{os.getpid()}-{monotonic_ns()}")
        with contextlib.suppress(OSError):
            with open(path, "xb") as file:
                file.write(message.encode(errors="replace")[:1024])
            os.rename(path, path + ".warning")


def remove_unread() -> None:
    """Removes old rings whose threads have ended. They pile up while no recorder collects, as after `-d`."""
    for name in os.listdir(RINGS):
        if name.endswith(".ring") and int(name.split("-")[0]) < monotonic_ns() - UNREAD_NS:
            with contextlib.suppress(OSError), open(os.path.join(RINGS, name), "r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.unlink(file.name)


class Ring:
    """Has one writer, and never waits for its reader: a record that does not fit is counted."""

    memory: Any

    def __init__(self) -> None:
        self.names: dict[str, int] = {}
        try:
            self.share()
        except OSError as error:
            warn(
                f"The probe left out a thread: there is no room for its marks in {RINGS} ({error.strerror})."
            )
            self.keep_private()

    def share(self) -> None:
        tid, now, size = threading.get_native_id(), monotonic_ns(), 8 * (HEADER + CAPACITY)
        path = os.path.join(RINGS, f"{now}-{tid}")
        remove_unread()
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
        os.rename(path, path + ".ring")

    def keep_private(self) -> None:
        """Lets go of any file. From now on records go to memory that nobody reads."""
        self.memory = bytearray(8 * (HEADER + CAPACITY))
        self.words = memoryview(self.memory).cast("Q")
        self.words[OPEN] = CAPACITY

    def begin(self, source: str, start: int, epoch: int, failures: int) -> None:
        """Notes a loader's call, so that the recorder can mark it as failed if this process ends in it."""
        pack_call(
            self.memory, 8 * CALL, self.names.get(source) or self.define(source), start, epoch, failures
        )

    def mark(self, kind: int, source: str, start: int, end: int, epoch: int, number: int, items: int) -> None:
        words = self.words
        name = self.names.get(source) or self.define(source)
        head = words[HEAD]
        at = head % CAPACITY
        if not name or head + 6 - words[TAIL] > MARK_ROOM:
            words[LOST_MARKS] += 1
        elif at + 6 <= CAPACITY:
            pack_mark(
                self.memory, 8 * (HEADER + at), kind | name << 8 | 3 << 32, start, end, epoch, number, items
            )
            words[HEAD] = head + 6
        else:
            self.write(kind, name, start, end, array("Q", (epoch, number, items)), MARK_ROOM)

    def span(self, kind: int, name: str, start: int, end: int) -> None:
        """Logs a span that is about no batch."""
        words = self.words
        number = self.names.get(name) or self.define(name)
        head = words[HEAD]
        at = head % CAPACITY
        if number and at + 3 <= CAPACITY and head + 3 - words[TAIL] <= SPAN_ROOM:
            pack_span(self.memory, 8 * (HEADER + at), kind | number << 8, start, end)
            words[HEAD] = head + 3
        elif not (number and self.write(kind, number, start, end, array("Q"), SPAN_ROOM)):
            words[LOST_SPANS] += 1

    def gap(self, start: int, idle: int) -> None:
        """Says for how long the GPU idled in the call that began at `start`, whose mark comes next."""
        self.write(GAP, 0, start, idle, array("Q"), MARK_ROOM)

    def batch(self, kind: int, start: int, end: int, details: array[int]) -> None:
        """Logs a span about a batch."""
        if not self.write(kind, 0, start, end, details, SPAN_ROOM):
            self.words[LOST_SPANS] += 1

    def define(self, name: str) -> int:
        """Gives `name` a number, or zero if there is no room to say so."""
        number, text = len(self.names) + 1, name.encode(errors="replace")
        padded = array("Q", text + bytes(-len(text) % 8))
        if number < MAX_NAMES and self.write(NAME, number, len(text), 0, padded, CAPACITY):
            self.names[name] = number
            return number
        return 0

    def write(self, kind: int, number: int, start: int, end: int, extra: array[int], room: int) -> bool:
        record = array("Q", (kind | number << 8 | len(extra) << 32, start, end)) + extra
        words = self.words
        head = words[HEAD]
        if head + len(record) - words[TAIL] > room:
            return False
        at = head % CAPACITY
        first, wrapped = record[: CAPACITY - at], record[CAPACITY - at :]
        words[HEADER + at : HEADER + at + len(first)] = first
        words[HEADER : HEADER + len(wrapped)] = wrapped
        words[HEAD] = head + len(record)
        return True


class Own(threading.local):
    """This thread's ring, which is made when it is first needed."""

    ring: Ring | None = None


own = Own()


def forget_ended_threads() -> None:
    for tid in list(rings):
        try:
            os.sched_getscheduler(tid)
        except OSError:
            rings.pop(tid, None)


def own_ring() -> Ring:
    if own.ring is None:
        tid = threading.get_native_id()
        if tid not in rings:
            forget_ended_threads()
            rings[tid] = Ring()
        own.ring = rings[tid]
    return own.ring


def tell(**facts: object) -> None:
    """Reports facts about this process."""
    ring, text = own_ring(), json.dumps({key: str(value) for key, value in facts.items()})
    name = ring.names.get(text) or ring.define(text)
    if name:
        ring.write(FACTS, name, 0, 0, array("Q"), CAPACITY)


def close_all() -> None:
    """Lets go of the files, in a forked child or when the probe is taken out."""
    for ring in list(rings.values()):
        ring.keep_private()
    rings.clear()
    own.ring = None


os.register_at_fork(after_in_child=close_all)
