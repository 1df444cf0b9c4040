"""Lets a job say which marks it should have. tests/live/probe/mod.rs describes how they are written."""

import json
import sys


def expect(marks, **settings):
    # In one write, since ranks share their output.
    print(f"expect {json.dumps({'marks': marks, 'settings': settings})}\n", end="", flush=True)


def drain(loader, epochs=1):
    for _ in range(epochs):
        for _ in loader:
            pass


def run(functions):
    for name in sys.argv[1:]:
        functions[name]()
