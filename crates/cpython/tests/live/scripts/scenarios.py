"""Odd stacks. Each public function is one scenario, chosen on the command line."""

import _thread
import asyncio
import collections
import contextlib
import ctypes
import functools
import gc
import itertools
import json
import os
import sys
import threading
import time

from stops import stop


class Base:
    def __call__(self, **extra):
        return stop(**extra)


class Mixin:
    pass


class Light(Base):
    pass


class Heavy(Mixin, Base):
    pass


class Captures(Base):
    def __call__(self, other=None):
        return [(lambda: (stop(), other, self))() for _ in range(1)]


class Initialises:
    def __init__(self, now):
        if now:
            stop()

    @classmethod
    def make(cls):
        stop()


def takes(argument):
    stop()


def forgets(argument):
    del argument
    stop()


def deeper(depth, then=stop):
    return deeper(depth - 1, then) if depth else then()


def through_c(depth):
    return list(map(through_c, [depth - 1])) if depth else stop()


def receivers():
    for kind in [Light, Heavy, Light, Heavy, Captures]:
        kind()()
    crowded = type("Crowded", (), {f"name{n}": n for n in range(300)})
    for value in ["text", 3, None, collections.OrderedDict(), functools.partial(print), crowded()]:
        takes(value)
    forgets(Light())
    Initialises.make()
    # Often enough for the call to be specialised, which puts a hidden frame around __init__.
    for count in range(200):
        Initialises(count == 199)


def generators():
    def inner():
        yield stop()
        yield stop()

    def outer():
        yield from inner()

    async def task(depth):
        await asyncio.sleep(0)
        return await task(depth - 1) if depth else stop()

    @contextlib.contextmanager
    def guarded():
        try:
            yield
        except KeyError:
            stop()

    for _ in outer():
        stop()
    asyncio.run(task(3))
    with guarded():
        raise KeyError


def deep():
    sys.setrecursionlimit(5000)
    for depth in [3, 1500, 40, 700]:
        deeper(depth)


def native_calls():
    through_c(5)


def names():
    for name in ["größe", "размер", "大小", "\U00020000"]:
        for file in [f"/{name};\n.py", "/\udcff.py"]:
            space = {"stop": stop, "__name__": name}
            exec(compile(f"class {name}:\n def {name}(self): stop()\n{name}().{name}()", file, "exec"), space)


def lines():
    far = "\n" * 400
    long = "+".join(["x"] * 150)
    source = f"x = 1\nstop(){far}for _ in 'ab':\n y = {long}\n stop({far}){far} stop()\nstop()"
    exec(compile(source, "far.py", "exec"), {"stop": stop})


def recycled_code():
    """Frees each function before the next is made, with names of one length, so that all addresses return."""
    for file in ["<string>", "made.py"]:
        for number in range(10, 30):
            space = {"deeper": deeper}
            exec(compile(f"def step{number}(): deeper(8)", file, "exec"), space)
            space.pop(f"step{number}")()


def recycled_types():
    for number in range(10, 30):
        gc.collect()
        type(f"Step{number}", (Base,), {})()()
    for number in range(3):
        Light.calls = number
        Light()()
    Light.__name__ = "Renamed"
    Light()()
    Light.__module__ = "moved"
    Light()()


class Module:
    def __call__(self, **extra):
        return self._call_impl(extra)

    def _call_impl(self, extra):
        return self.forward(extra)

    def forward(self, extra):
        stop(**extra)


def apply(step, position):
    step(positions=[position])


def decorated(*arguments, **extra):
    Base.__call__(*arguments, **extra)


def positions():
    steps = [Light(), Heavy(), Light()]
    for _ in range(2):
        index = 0
        for step in steps:
            step(positions=[index])
            index += 1
        steps.reverse()
    for step in tuple(steps):
        apply(step, steps.index(step))
    for index, step in enumerate(steps):
        step(positions=[index])
    modules = {"first": Module(), "second": Module()}
    for index, module in enumerate(modules.values()):
        module(positions=[index, index])
    for _ in steps:
        Light()(positions=[None])
    decorated(Light(), positions=[None])


def run_thread(target, *arguments):
    thread = threading.Thread(target=target, args=arguments)
    thread.start()
    thread.join()


def threads():
    stop()
    for depth in range(4):
        run_thread(deeper, depth)
    # A thread that C made gets a new state for each call into Python.
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(takes)
    for _ in range(2):
        libc.pthread_create(ctypes.byref(thread), None, callback, None)
        libc.pthread_join(thread, None)
    stop()


def fork_and_stop():
    stop()
    child = os.fork()
    if not child:
        Heavy()()
        run_thread(Light())
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    Light()()


def forks():
    fork_and_stop()
    run_thread(fork_and_stop)


def park():
    lock = _thread.allocate_lock()
    lock.acquire()
    threading.Thread(target=lock.acquire, daemon=True).start()


def crowd():
    libc = ctypes.CDLL(None)
    libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
    (plain,) = {int(tid) for tid in os.listdir("/proc/self/task")} - {os.getpid()}
    for parked in [0, 200]:
        for _ in range(parked):
            park()
        for step in [Light()]:
            deeper(30, functools.partial(step, plain=plain))


def collections_of_garbage():
    """Stands still with the GIL held, which calls through `PyDLL` keep, inside a collection and outside."""
    libc = ctypes.PyDLL(None)

    def hold(**extra):
        extra.update(pid=os.getpid(), tid=threading.get_native_id())
        line = json.dumps(extra).encode() + b"\n"
        libc.write(1, line, len(line))
        if libc.read(0, ctypes.create_string_buffer(1), 1) != 1:
            os._exit(1)

    class Cycle:
        def __del__(self):
            hold(collecting=True, bystander=bystander)

    for bystander in [None, True]:
        if bystander:
            thread = threading.Thread(target=time.sleep, args=[1000], daemon=True)
            thread.start()
            bystander = thread.native_id
            time.sleep(0.05)
        hold(collecting=False, bystander=bystander)
        cycle = Cycle()
        cycle.itself = cycle
        del cycle
        gc.collect()


class Feed:
    def __init__(self, source, spare=0):
        # Past some thirty attributes an instance's values move into a dictionary of its own.
        for index in range(spare):
            setattr(self, f"spare{index}", index)
        self.source, self.count, self.huge, self.nothing = source, 0, -(2**62) - 5, None
        self.flags, self.parts, self.join = [True, False, True], (Light(), Light()), takes
        self.parts[0].size, self.parts[1].size = 7, 2**40

    def __iter__(self):
        return self

    def __next__(self):
        self.count += 1
        return self.count

    def inside(self, **extra):
        stop(**extra)


def counted():
    def relay(items):
        yield from items

    first, second = Light(), Heavy()
    for source, spare in [(first, 0), (second, 0), (first, 40)]:
        wrapped = enumerate(zip(relay(itertools.islice(Feed(source, spare), 301)), itertools.repeat(0)))
        for step, _ in wrapped:
            if step in (0, 300):
                stop(count=step + 1, found=step == 0, instance=int(source is second))
        del wrapped
        stop()
    for collect in (lambda: [0, Feed(first)], lambda: {"task": Feed(first)}):
        tasks = collect()
        stop(count=0, found=True, instance=0)
        del tasks
        stop()
    feed = Feed(second)
    vars(feed)
    feed.inside(count=0, found=True, instance=1)
    del feed
    feed = Feed(first)
    feed.inside(count=0, found=True, instance=0)


def epoch(source):
    count = 0
    for batch in source():
        yield batch
        count += 1  # noqa: SIM113


def passing(batches):
    yield from batches


def splitting(batches):
    for batch in batches:
        yield from batch


def batching(size, *news):
    for text in news:
        stop(news=text)
        yield [0] * size


class Stage:
    def __init__(self, *sources, **numbers):
        self.sources = sources
        vars(self).update(numbers)


def pipelines():
    differing, foreign = Stage(Stage(size=4), Stage(size=8)), Stage(Stage(size=4), Light())
    return differing, foreign, Stage(Stage(Stage(Stage(size=2), size=8)), Stage(size=8))


def staged():
    # Found from inside, behind another of its kind. It stays alive once it has finished.
    outer = epoch(lambda: epoch(lambda: passing(batching(4, "batches=0 batch_size=4", ""))))
    for number, _ in enumerate(outer, 1):
        stop(news=f"batches={number}")
    stop(news="")
    del outer
    stop(news="")
    for _ in epoch(lambda: splitting(batching(2, ""))):
        stop(news="")
    # Built in another frame, so that this one's stale slots lead to no inner stage.
    differing, foreign, alike = pipelines()
    stop(news="", worker=True)
    stop(news="batch_size=8")
    return differing, foreign, alike


globals()[sys.argv[1]]()
