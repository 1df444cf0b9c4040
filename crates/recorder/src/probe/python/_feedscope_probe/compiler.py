"""Keeps the probe out of what torch.compile makes.

The compiler traces through a wrapper as if that only called the function inside. Where it has to break its
graph, the wrapper runs as plain Python, and marks.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any


def never() -> bool:
    return False


def ignore(code: CodeType) -> None:
    pass


# Rules replace these by the compiler's own functions, once that is imported.
is_tracing: Callable[[], bool] = never
skip_code: Callable[[CodeType], None] = ignore


def skip_probe(wrappers: list[Any]) -> None:
    """Tells the compiler to start no graph in any of the probe's functions."""
    package = __name__.partition(".")[0]
    found = wrappers
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == package:
            found += [value for value in vars(module).values() if type(value) in (type, FunctionType)]
    for value in found:
        if type(value) is CodeType:
            skip_code(value)
            found += [constant for constant in value.co_consts if type(constant) is CodeType]
        elif type(value) is FunctionType and value.__globals__.get("__name__", "").startswith(package):
            found.append(value.__code__)
        elif type(value) is type and value.__module__.startswith(package):
            found += [getattr(member, "__func__", member) for member in vars(value).values()]
