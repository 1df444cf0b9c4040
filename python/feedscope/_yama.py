"""Lets the recorder read this process where Yama allows that to ancestors only.

With `kernel.yama.ptrace_scope=1` a process may name one other that can read it. That holds for no child, so
each one that is forked meanwhile names the recorder too. Children that exist already, or are spawned,
cannot be made to: the recording has their native frames only, and a warning.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

PR_SET_PTRACER = 0x59616D61

_readers: list[int] = []


def _name(pid: int) -> None:
    import ctypes

    # Without Yama the call fails, and is not needed.
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, *map(ctypes.c_ulong, (pid, 0, 0, 0)))


def _after_fork() -> None:
    if _readers:
        _name(_readers[-1])


os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def readable_by(pid: int) -> Iterator[None]:
    """For the time of the block, `pid` and its descendants may read this process."""
    _readers.append(pid)
    _name(pid)
    try:
        yield
    finally:
        _readers.remove(pid)
        _name(_readers[-1] if _readers else 0)
