"""A stand-in for CUDA's streams and PyTorch's allocator, by what PyTorch's documentation promises of them.

Queued work runs as late as the promises allow, so that each missing wait gives wrong values. It shows that
the advice keeps those rules, and not that a real GPU does.
"""

import contextlib
import types


class Stream:
    def __init__(self, _device=None):
        self.queue, self.done = [], 0

    def run_until(self, count):
        while self.done < count:
            self.done += 1
            self.queue[self.done - 1]()

    def synchronize(self):
        self.run_until(len(self.queue))

    def wait_stream(self, other):
        count = len(other.queue)
        self.queue.append(lambda: other.run_until(count))


class Gpu:
    """With `eager_copies`, a copy on a side stream runs at once, and so overtakes the kernels."""

    def __init__(self, eager_copies=False):
        self.main = self.current = Stream()
        self.eager_copies, self.freed = eager_copies, []
        cuda = types.SimpleNamespace(Stream=Stream, stream=self.using, current_stream=lambda *_: self.current)
        self.torch = types.SimpleNamespace(cuda=cuda)

    @contextlib.contextmanager
    def using(self, stream):
        before, self.current = self.current, stream
        yield
        self.current = before

    def allocate(self):
        """Freed memory goes to its own stream at once, unless work that was recorded on it is unfinished."""
        for position, (memory, stream, uses) in enumerate(self.freed):
            if stream is self.current and all(user.done >= count for user, count in uses):
                del self.freed[position]
                return memory
        return [None]


class Tensor:
    def __init__(self, gpu, value=None, device="cpu"):
        self.gpu, self.device, self.stream, self.users = gpu, device, gpu.current, []
        self.memory = [value] if device == "cpu" else gpu.allocate()

    def __del__(self):
        if self.device != "cpu":
            self.gpu.freed.append(
                (self.memory, self.stream, [(user, len(user.queue)) for user in self.users])
            )

    def pin_memory(self):
        return Tensor(self.gpu, self.memory[0])

    def record_stream(self, stream):
        self.users.append(stream)

    def to(self, device, non_blocking=False):
        copy, stream = Tensor(self.gpu, device=device), self.gpu.current
        source, target = self.memory, copy.memory
        stream.queue.append(lambda: target.__setitem__(0, source[0]))
        if not non_blocking or (self.gpu.eager_copies and stream is not self.gpu.main):
            stream.synchronize()
        return copy

    def launch(self, results):
        """Queues a kernel that adds this tensor's value to `results`."""
        memory = self.memory
        self.gpu.current.queue.append(lambda: results.append(memory[0]))
