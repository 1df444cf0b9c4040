"""Measures for how much of a wait for a batch the GPU had nothing to do. docs/internals/gpu.md says how.

It calls the driver, not the runtime: those calls create no context and leave no error for the job to find.
"""

from __future__ import annotations

import os
import sys
from threading import get_ident
from time import monotonic_ns
from typing import Any

DRIVER = "libcuda.so.1"
CALLS = "cuCtxGetId", "cuEventElapsedTime", "cuThreadExchangeStreamCaptureMode"
SUCCESS, NOT_READY = 0, 600
CAPTURE_MODE_RELAXED = 2
# After each measurement it pauses this many times as long as that took, so it costs at most 0.25%.
PAUSE = 400
# How far that may be saved up for a burst of batches, and the longest pause.
CREDIT_NS, LONGEST_PAUSE_NS = 2_000_000_000, 5_000_000_000
# An idle stream passes an event within some microseconds. One that takes longer has work of the loader's.
PATIENCE_NS = 100_000

# The id of a context, and a stream in it.
Place = tuple[int, int]


class Timer:
    """Two events for each context, and the stream on which the job trains."""

    def __init__(self) -> None:
        import ctypes

        # Letting go of the GIL can cost milliseconds, so only the call that may block does.
        self.driver = ctypes.PyDLL(DRIVER, os.RTLD_NOLOAD)
        self.record = ctypes.CDLL(DRIVER, os.RTLD_NOLOAD).cuEventRecord
        self.record.argtypes = ctypes.c_void_p, ctypes.c_void_p
        self.driver.cuStreamIsCapturing.argtypes = ctypes.c_void_p, ctypes.c_void_p
        self.handle, self.to = ctypes.c_void_p, ctypes.byref
        self.u64, self.i32, self.f32 = ctypes.c_uint64, ctypes.c_int, ctypes.c_float
        # Looked up now, so that a driver without one of them is not used at all.
        for name in CALLS:
            getattr(self.driver, name)
        self.current_stream = sys.modules["torch._C"]._cuda_getCurrentRawStream
        self.events: dict[int, tuple[Any, Any]] = {}
        self.thread = self.due = 0
        self.trains_at: Place | None = None

    def place(self) -> Place | None:
        """Where this thread's next kernel would go. None if it has no context, or is capturing a graph."""
        driver, context, device, captures = self.driver, self.u64(), self.i32(), self.i32()
        if driver.cuCtxGetId(None, self.to(context)) or driver.cuCtxGetDevice(self.to(device)):
            return None
        stream = self.current_stream(device.value)
        if driver.cuStreamIsCapturing(stream, self.to(captures)) or captures.value:
            return None
        return context.value, stream

    def charge(self, began: int) -> None:
        now = monotonic_ns()
        self.due = min(max(self.due, now - CREDIT_NS) + PAUSE * (now - began), now + LONGEST_PAUSE_NS)

    def trained(self) -> None:
        began = monotonic_ns()
        if began >= self.due:
            self.thread, self.trains_at = get_ident(), self.place()
            if self.trains_at and self.trains_at[0] not in self.events:
                pair = self.handle(), self.handle()
                if any(self.driver.cuEventCreate(self.to(event), 0) for event in pair):
                    self.trains_at = None
                else:
                    self.events[self.trains_at[0]] = pair
            self.charge(began)

    def ask(self) -> Place | None:
        """Puts an event behind the work that is queued so far. Returns where, or None if it does not."""
        began = monotonic_ns()
        if began < self.due or self.thread != get_ident():
            return None
        place = self.place()
        if not place or place != self.trains_at or self.record(self.events[place[0]][0], place[1]):
            place = None
        self.charge(began)
        return place

    def arrive(self, place: Place) -> int | None:
        """The nanoseconds since the GPU passed the event of `ask`, or None if that cannot be told."""
        began, mode = monotonic_ns(), self.i32(CAPTURE_MODE_RELAXED)
        # Without this, asking about an event would spoil a graph that another thread or stream captures.
        if self.driver.cuThreadExchangeStreamCaptureMode(self.to(mode)):
            return None
        try:
            return self.since(*self.events[place[0]], place[1]) if self.place() == place else None
        finally:
            self.driver.cuThreadExchangeStreamCaptureMode(self.to(mode))
            self.charge(began)

    def since(self, asked: Any, arrived: Any, stream: int) -> int | None:
        status = self.driver.cuEventQuery(asked)
        if status == NOT_READY:
            return 0
        if status or self.record(arrived, stream):
            return None
        deadline, status, milliseconds = monotonic_ns() + PATIENCE_NS, NOT_READY, self.f32()
        while status == NOT_READY and monotonic_ns() < deadline:
            status = self.driver.cuEventElapsedTime(self.to(milliseconds), asked, arrived)
        return max(0, int(milliseconds.value * 1e6)) if status == SUCCESS else None


# Made at the first backward pass after the job has started CUDA.
timer: Timer | None = None
is_possible = True


def trained() -> None:
    """Notes that a backward pass has ended on this thread."""
    global timer, is_possible
    if not timer and is_possible and getattr(sys.modules.get("torch.cuda"), "_initialized", False):
        is_possible = False
        try:
            timer = Timer()
        except (OSError, AttributeError, ImportError):
            # ROCm has no such driver, and one before CUDA 12 gives its contexts no ids.
            return
    if timer:
        timer.trained()


def after_fork() -> None:
    """CUDA does not work in a forked child."""
    global timer
    timer = None


os.register_at_fork(after_in_child=after_fork)
