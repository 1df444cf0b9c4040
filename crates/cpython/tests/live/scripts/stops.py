"""Lets a scenario stand still while it is read, and says what the reader should find."""

import inspect
import json
import os
import platform
import sys
import sysconfig
import threading


def describe(frame):
    code = frame.f_code
    receiver = None
    if code.co_argcount and code.co_varnames[0] in frame.f_locals:
        kind = type(frame.f_locals[code.co_varnames[0]])
        bases = [f"{base.__module__}.{base.__name__}" for base in kind.__mro__[1:-1]]
        receiver = [kind.__module__, kind.__name__, bases]
    generator = bool(
        code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR)
    )
    file = code.co_filename.replace("\udcff", "\ufffd")
    return [
        getattr(code, "co_qualname", code.co_name),
        file,
        code.co_firstlineno,
        frame.f_lineno,
        receiver,
        generator,
    ]


def message(frame, extra):
    frames = []
    while frame:
        frames.insert(0, describe(frame))
        frame = frame.f_back
    version = platform.python_version() + "t" * bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    truth = dict(extra, pid=os.getpid(), tid=threading.get_native_id(), version=version, frames=frames)
    return json.dumps(truth).encode() + b"\n"


def stop(**extra):
    # One line, so that the line number is the same while it is described and while it waits.
    return os.write(1, message(sys._getframe(), extra)), os.read(0, 1) or os._exit(1)
