"""Puts wrappers in the place of the job's functions, and takes them out again."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from types import FunctionType
from typing import Any

from . import HERE, compiler

Function = Callable[..., Any]

# `warnings` passes over frames with such a file name when it looks for the line to blame.
UNBLAMED = os.path.join(HERE, "<importlib._bootstrap>")

# What takes each hook out again, in the order in which they were put in.
undo: list[Callable[[], object]] = []
# The same for those that stay in a worker.
lasting: list[Callable[[], object]] = []
wrappers: set[Function] = set()


def unblamed(function: Any) -> None:
    function.__code__ = function.__code__.replace(co_filename=UNBLAMED)
    compiler.skip_code(function.__code__)


def is_pickled_by_value(kind: type) -> bool:
    """Whether cloudpickle and dill would pickle the methods of `kind`, and so our wrappers among them."""
    return kind.__module__ in ("__main__", "__mp_main__") or "<locals>" in kind.__qualname__


def definition(owner: Any, name: str) -> Any:
    """What a module has under `name`, or a class or one of its bases."""
    holders = owner.__mro__ if isinstance(owner, type) else [owner]
    return next((vars(holder)[name] for holder in holders if name in vars(holder)), None)


def replace(owner: Any, name: str, replacement: Any) -> None:
    original = vars(owner).get(name)
    setattr(owner, name, replacement)

    def restore() -> None:
        if vars(owner).get(name) is not replacement:
            return
        if original is None:
            delattr(owner, name)
        else:
            setattr(owner, name, original)

    undo.append(restore)


def wrap(owner: Any, name: str, make: Callable[[Function], Function]) -> bool:
    """Wraps a function of a module or class, unless that is done. False if it is no Python function."""
    original = definition(owner, name)
    if type(original) is not FunctionType:
        return False
    if original not in wrappers:
        wrapper = functools.wraps(original)(make(original))
        if isinstance(owner, type):
            # Pickled by this name, also where it wraps an inherited method.
            wrapper.__module__, wrapper.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
        unblamed(wrapper)
        wrappers.add(wrapper)
        replace(owner, name, wrapper)
    return True


def remove(hooks: list[Callable[[], object]]) -> None:
    while hooks:
        hooks.pop()()
