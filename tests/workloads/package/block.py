"""Uses the Python package as its users do: block.py SCENARIO. Each prints what it found as JSON."""

import json
import multiprocessing
import os
import signal
import sys
import threading
import time

import feedscope


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))


def before():
    burn(0.3)


def inside():
    burn(0.5)


def after():
    burn(0.3)


def old_worker(go):
    go.wait()
    burn(0.5)


def seconds(recording):
    rows = recording.rows("function")
    return {row["name"]: row["inclusive_seconds"] for row in rows}


def tell(**found):
    print(json.dumps(found), flush=True)


def block():
    context = multiprocessing.get_context("fork")
    go = context.Event()
    worker = context.Process(target=old_worker, args=[go])
    worker.start()
    before()
    with feedscope.record("run dir", frequency=499) as recording:
        go.set()
        inside()
        worker.join()
        if os.fork() == 0:
            return
        os.wait()
    after()
    tell(
        seconds=seconds(recording),
        files=sorted(os.listdir(recording.path)),
        same=recording.diff(feedscope.open("run dir"), all=True)["total"]["delta"],
        graph=recording.flame(view="calls").count("old_worker"),
        children=children(),
    )


def children():
    with open(f"/proc/self/task/{os.getpid()}/children") as listed:
        return listed.read().split()


def endings():
    kept = {}
    for kind, end in [
        (ValueError, lambda: int("x")),
        (KeyboardInterrupt, lambda: os.killpg(0, signal.SIGINT)),
    ]:
        try:
            with feedscope.record(quiet=True) as recording:
                inside()
                end()
                time.sleep(60)
        except kind:
            kept[recording.path.name] = seconds(recording)["inside"]
    tell(**kept)


def refusals():
    def refusal(action):
        try:
            action()
        except feedscope.Error as error:
            return str(error)

    def run(*path, **options):
        with feedscope.record(*path, quiet=True, **options) as recording:
            inside()
        return recording

    first = run("once")
    tell(
        twice=refusal(lambda: run("once")),
        overwritten=refusal(lambda: run("once", overwrite=True)),
        option=refusal(lambda: run(speed=3)),
        row=refusal(lambda: first.report(transform="Nothing")),
        predict=refusal(lambda: first.predict(workers=2, scale={"Resize": 0.5})),
        missing=refusal(lambda: feedscope.open("nowhere")),
    )


def killed():
    """Starts the recorder from a thread that ends, and dies while a child lives on."""
    if os.fork() == 0:
        time.sleep(120)
        os._exit(0)
    recorder = feedscope.record("killed")
    thread = threading.Thread(target=recorder.__enter__)
    thread.start()
    thread.join()
    inside()
    os.kill(os.getpid(), signal.SIGKILL)


os.setpgid(0, 0)
signal.signal(signal.SIGINT, signal.default_int_handler)
globals()[sys.argv[1]]()
