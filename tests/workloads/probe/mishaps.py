"""What can go wrong around the probe."""

import os
import signal
import sys
import threading
import time

import standin
from expect import drain, expect, run


def flood():
    """Marks far more than a ring holds while our parent, the recorder, is stopped."""
    os.kill(os.getppid(), signal.SIGSTOP)
    try:
        print(sum(1 for _ in standin.Loader(50_000)))
    finally:
        os.kill(os.getppid(), signal.SIGCONT)


def orphan():
    """Goes on after the recorder is killed, on this thread and on a new one."""
    drain(standin.Loader(2))
    print("ready", flush=True)
    sys.stdin.readline()
    thread = threading.Thread(target=drain, args=[standin.Loader(2)])
    thread.start()
    thread.join()
    print(sum(1 for _ in standin.Loader(50_000)))
    sys.exit(7)


def killed():
    """A child dies while it waits for its second batch."""

    class Fatal:
        def __eq__(self, _):
            os.kill(os.getpid(), signal.SIGKILL)

    if not os.fork():
        batches = iter(standin.Loader(3))
        next(batches)
        batches.left = Fatal()
        next(batches)
    os.wait()
    expect("Standin <4 !")


def steady():
    drain(standin.Loader(2))
    expect("Standin <4 4>")


def busy():
    for _ in standin.Busy(20):
        time.sleep(0.01)


def block():
    """Uses the Python package, with one iterator from before the block and a child that starts in it."""
    import subprocess

    import feedscope

    def state():
        classes = [dict(vars(kind)) for kind in (standin.Loader, standin.Echo, standin.Batches)]
        return classes, list(sys.meta_path), dict(os.environ), os.listdir("/proc/self/fd")

    early = iter(standin.Loader(3))
    next(early)
    for name in ("first", "second"):
        before = state()
        with feedscope.record(name, rules="probe/standin.toml", quiet=True):
            if name == "second":
                drain(early)
                subprocess.run([sys.executable, __file__, "steady"], check=True)
            drain(standin.Loader(1))
        assert state() == before, (state(), before)
        drain(standin.Loader(5))
    expect("Standin ? ?>")
    expect("Standin <4>")


run(globals())
