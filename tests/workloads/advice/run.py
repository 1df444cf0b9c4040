"""Applies every piece of advice to real loaders, and compares what the trainer gets before and after.

Usage: run.py [NAME]...    only the checks of these pieces
       run.py --reviewed   note the present wording in reviewed.json

A check runs the code that its advice holds, all of it, and then unsafe code that it must catch. Prose cannot
be run, so a check applies that as a reader would, and reviewed.json has a fingerprint of the prose that it
was written for.
"""

import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
import traceback
import warnings
from multiprocessing.connection import wait
from pathlib import Path

import kit  # noqa: F401
from pieces import PIECES, Piece

REVIEWED = Path(__file__).with_name("reviewed.json")
# These concern the machine, or only say where to look, or offer nothing but a change of the data.
NO_CHANGE_TO_APPLY = {
    *("raise_quota", "widen_affinity", "free_the_machine", "keep_gpu_memory"),
    *("no_cure", "find_the_wait", "record_the_source", "find_the_leak"),
    "unordered",
    # This changes only a log. `cargo xtask bench gpu` follows it.
    "frameworks_sync",
    # This has no code, and only a real GPU fails in a forked worker.
    "leave_the_gpu",
    # This has no code either.
    "leave_the_runtime",
}
# Seconds after which a check counts as hung.
PATIENCE = 240


def faults_of_texts(checks):
    reviewed = json.loads(REVIEWED.read_text())
    checked = {name for check in checks for name in check.names}
    for name in (checked | NO_CHANGE_TO_APPLY | set(reviewed)) - set(PIECES):
        yield f"{name}: there is no such advice"
    for name, piece in PIECES.items():
        yield from (f"{name}: {fault}" for fault in piece.faults())
        if name not in checked and (name not in NO_CHANGE_TO_APPLY or Piece.snippets(piece.safe)):
            yield f"{name}: no check applies this advice"
        if not piece.safe and name != "unordered":
            yield f"{name}: a cure that keeps the data must come first"
        if reviewed.get(name) != piece.fingerprint():
            yield f"{name}: the wording is new. Make its check do what it says, then run this with --reviewed"


def apply(check, replaced):
    import numpy as np
    import torch
    from checking import Changed, Code

    os.chdir(tempfile.mkdtemp())
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    code = Code(check.names, replaced)
    try:
        check.function(code)
    except Changed:
        if not replaced:
            raise
    else:
        assert not replaced, f"this unsafe code was not caught: {replaced}"
        assert not code.unused, f"this code was not applied: {code.unused}"


def child(check):
    from checking import Skipped

    signal.alarm(PATIENCE)
    start = time.monotonic()
    try:
        assert check.unsafe and all(check.unsafe), "a check must show that it can fail"
        for replaced in [{}, *check.unsafe]:
            apply(check, replaced)
    except Skipped as reason:
        print(f"SKIPPED {' '.join(check.names)}: {reason}", flush=True)
        return
    except Exception:
        sys.exit(f"{' '.join(check.names)}: {traceback.format_exc()}")
    print(f"ok {time.monotonic() - start:4.1f} s {' '.join(check.names)}", flush=True)


def failures(checks):
    """Runs each check in a fork of this process, two at a time."""
    waiting, running = list(checks), {}
    while waiting or running:
        while waiting and len(running) < 2:
            check = waiting.pop()
            process = multiprocessing.get_context("fork").Process(target=child, args=(check,))
            process.start()
            running[process.sentinel] = process, check
        for sentinel in wait(running):
            process, check = running.pop(sentinel)
            process.join()
            if process.exitcode:
                yield f"{' '.join(check.names)}: its check ended with status {process.exitcode}"


def main(names):
    if names == ["--reviewed"]:
        fingerprints = {name: piece.fingerprint() for name, piece in PIECES.items()}
        REVIEWED.write_text(json.dumps(fingerprints, indent=2) + "\n")
        return
    warnings.filterwarnings(
        "ignore", "This DataLoader will create|.*pin_memory|Creating a tensor from a list"
    )
    import on_files  # noqa: F401
    import on_gpu  # noqa: F401
    import on_items  # noqa: F401
    import on_loaders  # noqa: F401
    import on_needless  # noqa: F401
    import torch
    from checking import CHECKS

    torch.set_num_threads(1)
    chosen = [check for check in CHECKS if not names or set(names) & set(check.names)]
    faults = [f"{name}: there is no such advice" for name in names if name not in PIECES]
    faults += [*faults_of_texts(CHECKS), *failures(chosen)]
    unsafe = sum(len(check.unsafe) for check in chosen)
    print(f"{len(PIECES)} pieces, {len(chosen)} checks, {unsafe} unsafe forms, {len(faults)} faults")
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main(sys.argv[1:])
