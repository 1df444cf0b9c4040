"""Counts the items in a batch without running any of the job's code.

A batch can have any shape. So we look for an array or list in it that is as long as the loader's batch size,
and measure the same part of later batches, which tells a last, shorter one.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .ring import MISFIT

ARRAY_LIBRARIES = ("torch", "numpy", "jax", "jaxlib", "tensorflow")
MAX_DEPTH = 5
# How many parts of each container are looked at, and of a whole batch.
MAX_WIDTH = 12
MAX_PARTS = 100

# From a batch to one of its parts. Each step has the expected class, how to take a part of it, and the key.
Route = list[tuple[type, Any, Any]]


def is_array(kind: type) -> bool:
    """Of other libraries' subclasses only NumPy's count: PyTorch's may run their code to give a shape."""
    owner = next((base for base in kind.__mro__ if "shape" in vars(base)), None)
    library = kind.__module__.partition(".")[0]
    return owner is not None and (owner.__module__ == "numpy" or library in ARRAY_LIBRARIES)


def array_length(array: Any, _: None) -> Any:
    return array.shape[0]


def list_length(items: Any, _: None) -> int:
    return len(items)


def attribute(holder: Any, name: str) -> Any:
    return object.__getattribute__(holder, "__dict__")[name]


def parts(value: Any) -> Iterator[tuple[Any, Any]]:
    """How to take each of the first parts of a container, and with which key."""
    kind = type(value)
    if issubclass(kind, dict):
        return ((dict.__getitem__, key) for key, _ in zip(dict.keys(value), range(MAX_WIDTH)))
    if issubclass(kind, (list, tuple)):
        base: Any = list if issubclass(kind, list) else tuple
        return ((base.__getitem__, index) for index in range(min(base.__len__(value), MAX_WIDTH)))
    try:
        names = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return iter(())
    return ((attribute, name) for name, _ in zip(names, range(MAX_WIDTH)))


def measure(batch: Any, route: Route) -> int:
    """The length at the end of `route`, or zero."""
    try:
        for kind, take, key in route:
            if type(batch) is not kind:
                return 0
            batch = take(batch, key)
    # PyTorch's nested tensors have no shape.
    except (*MISFIT, RuntimeError):
        return 0
    return batch if type(batch) is int else 0


def find(batch: Any, size: int) -> Route | None:
    """The route to the outermost array in `batch` of `size` items, or else to such a list."""
    queue: list[tuple[Any, Route]] = [(batch, [])]
    lists: list[Route] = []
    for value, route in queue:
        kind = type(value)
        if is_array(kind):
            if measure(value, [(kind, array_length, None)]) == size:
                return [*route, (kind, array_length, None)]
            continue
        # A pair may be an input and its label.
        if kind in (list, tuple) and len(value) == size > 2:
            lists.append([*route, (kind, list_length, None)])
        if len(route) < MAX_DEPTH and len(queue) < MAX_PARTS:
            queue += [(take(value, key), [*route, (kind, take, key)]) for take, key in parts(value)]
    return lists[0] if lists else None
