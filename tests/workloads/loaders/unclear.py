"""Programs that allow no verdict from their stacks alone. Usage: unclear.py FUNCTION"""

import time

import numpy as np
from kit import Clock, dispatch, tell

NUMBERS = np.random.default_rng(0).random(1_000_000)


def prepare(numbers):
    return np.sort(numbers)


def advance(numbers):
    return np.sin(numbers).cumsum()


def two_lines():
    """Each line computes on what the other gave. Only the author knows that the first makes the batch."""
    state, clock = NUMBERS, Clock()
    while not clock.done:
        batch = prepare(state % 1)  # next-batch
        with clock:
            state = advance(batch)
    clock.tell(workers=0)


def no_loader():
    field, end = np.random.default_rng(0).random((600, 600)), time.monotonic() + Clock().seconds
    while time.monotonic() < end:
        field = (np.roll(field, 1, 0) + np.roll(field, 1, 1)) / 2
        field = np.tanh(field) + 0.1
    tell()


if __name__ == "__main__":
    dispatch(globals())
