"""Loaders and an optimizer that need no library. standin.toml names them."""

import random
import warnings


class Batches:
    def __init__(self, count):
        self.left = count

    def __iter__(self):
        return self

    def __next__(self):
        if self.left == 1:
            warnings.warn("the last batch", stacklevel=2)
        if not self.left:
            raise StopIteration
        self.left -= 1
        return [random.random() for _ in range(4)]


class Loader:
    def __init__(self, count):
        self.count, self.size = count, 4

    @property
    def workers(self):
        raise AssertionError("a rule reads this, and the job must not notice")

    def __iter__(self):
        return Batches(self.count)


class Echo(Loader):
    """A generator that is sent values, and has an inner loader."""

    def __iter__(self):
        try:
            for batch in super().__iter__():
                print("sent", (yield batch))
        except KeyError:
            yield "caught"
        finally:
            print("closed")


class Busy(Loader):
    def __iter__(self):
        for _ in range(self.count):
            yield [sum(range(500_000)) for _ in range(4)]


class Optimizer:
    def step(self):
        pass
