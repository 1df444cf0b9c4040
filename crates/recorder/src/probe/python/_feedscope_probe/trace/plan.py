"""Finds the steps that a dataset may call: in its attributes, and under the names that its code uses.

The search runs none of the job's code, and does not go through large collections, whose pages a forked
worker would have to copy.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Hashable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from . import patches, roles
from .calls import timed_method
from .patches import Patch, StandIn, original_of

MAX_DEPTH = 12
MAX_OBJECTS = 4096
# Of a longer collection only the first item is looked at, unless that is a dataset or can be called.
MAX_ITEMS = 64

DATASET_METHODS = ("__getitem__", "__getitems__")
# Always hooked, since a job may build them anew for each item, or keep them where we do not look.
COMPOSES = (
    "torchvision.transforms.transforms",
    "torchvision.transforms.v2._container",
    "albumentations.core.composition",
    "monai.transforms.compose",
)
# Functions of these packages are plumbing, not steps.
PLUMBING = {*getattr(sys, "stdlib_module_names", ()), "torch", "numpy", "datasets", "monai", "torchvision"}
ROUTINES = (FunctionType, MethodType, functools.partial)


def is_dataset(kind: type) -> bool:
    return any(base.__name__.endswith("Dataset") for base in kind.__mro__)


def attributes(thing: Any) -> dict[str, Any]:
    try:
        found = object.__getattribute__(thing, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}


def declared(thing: Any) -> Iterator[Any]:
    """What `thing` has in its slots, and the attributes of its classes that are no methods."""
    for kind in type(thing).__mro__:
        for name, value in list(vars(kind).items()):
            if type(value) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    yield value.__get__(thing)
            elif not name.startswith("_") and not hasattr(type(value), "__get__"):
                yield value


def names_in(code: CodeType) -> set[str]:
    inner = (names_in(constant) for constant in code.co_consts if type(constant) is CodeType)
    return set(code.co_names).union(*inner)


def is_step(function: FunctionType) -> bool:
    """Whether a function that a dataset's code names deserves a span. A generator returns at once."""
    is_plumbing = roles.module_of(function).partition(".")[0] in PLUMBING
    is_generator = function.__code__.co_flags & 0x2A0
    return function.__name__ in roles.DECODERS or not (is_plumbing or is_generator)


def is_routine(value: Any, in_container: bool) -> bool:
    """Whether `value` is timed through a stand-in. Only among a container's steps does C code count."""
    kind = type(original_of(value))
    return kind in ROUTINES or (in_container and kind is BuiltinFunctionType)


def stand_in(value: Any, in_container: bool) -> Any:
    """A timed stand-in for a function, or for the functions in a tuple. Anything else stays as it is."""
    if type(value) is tuple:
        return tuple(stand_in(item, in_container) for item in value)
    if type(value) is not StandIn and is_routine(value, in_container):
        return StandIn(value, value, roles.of_function(value, in_container))
    return value


def loader_stand_in(value: Any) -> Any:
    is_new = callable(value) and type(value) is not StandIn
    return StandIn(value, value, roles.transform(roles.LOADER)) if is_new else value


class Plan:
    """The patches that trace what can be reached from some objects."""

    def __init__(self) -> None:
        self.patches: dict[Hashable, Patch] = {}
        # Holds the objects, so that their ids stay theirs.
        self.seen: dict[int, Any] = {}

    def add_dataset(self, dataset: Any) -> None:
        for name in COMPOSES:
            self.add_class(attributes(sys.modules.get(name)).get("Compose", object))
        self.seen[id(dataset)] = dataset
        self.visit_dataset(dataset, 0)

    def add_class(self, kind: type) -> None:
        entry = roles.entry_method(kind)
        if entry:
            self.patches[entry] = patches.method(*entry, lambda call: timed_method(call, roles.of_object))

    def visit(self, value: Any, depth: int, in_container: bool = False) -> None:
        value = original_of(value)
        kind = type(value)
        if id(value) in self.seen or depth > MAX_DEPTH or len(self.seen) > MAX_OBJECTS:
            return
        is_collection = kind in (list, tuple, dict) or kind.__name__ in ("OrderedDict", "defaultdict")
        if not (is_collection or callable(value) or is_dataset(kind) or kind.__name__ == "ModuleList"):
            return
        self.seen[id(value)] = value
        if is_collection:
            self.visit_collection(value, depth + 1, in_container)
        elif kind in ROUTINES:
            self.visit_code(roles.function_of(value), depth + 1)
        elif issubclass(kind, type):
            if any(base.__name__ == "Compose" for base in value.__mro__) or roles.library_names(value):
                self.add_class(value)
        elif is_dataset(kind):
            self.visit_dataset(value, depth + 1)
        else:
            self.visit_callable(value, depth + 1)

    def visit_collection(self, collection: Any, depth: int, in_container: bool) -> None:
        values = collection.values() if isinstance(collection, dict) else collection
        if len(values) > MAX_ITEMS:
            first = next(iter(values))
            if not (callable(first) or is_dataset(type(first))) or len(values) > MAX_OBJECTS:
                return
        wrap = functools.partial(stand_in, in_container=in_container)
        if type(collection) is list and any(is_routine(item, in_container) for item in values):
            self.patches[id(collection)] = patches.items(collection, wrap)
        elif type(collection) is dict:
            for key in [key for key, item in list(collection.items()) if is_routine(item, False)]:
                self.patches[id(collection), key] = patches.entry(collection, key, wrap)
        for item in list(values):
            # Rows of data are not worth a look inside.
            if in_container or isinstance(collection, dict) or type(item) not in (list, tuple, dict):
                self.visit(item, depth, in_container)

    def visit_callable(self, step: Any, depth: int) -> None:
        kind: Any = type(step)
        self.add_class(kind)
        role = roles.of_class(kind)
        if role and role.zone == roles.IN_CONTAINER:
            self.visit_attributes(step, depth, in_container=True)
        elif role and role.zone == roles.IN_GUESS:
            for value in list(attributes(step).values()):
                self.visit(value, depth)

    def visit_attributes(self, holder: Any, depth: int, in_container: bool) -> None:
        held = attributes(holder)
        wrap = functools.partial(stand_in, in_container=in_container)
        for name, value in list(held.items()):
            inside = value[:MAX_ITEMS] if type(value) is tuple else [value]
            if name == "loader" and callable(value) and not in_container:
                self.patches[id(held), name] = patches.entry(held, name, loader_stand_in)
            elif any(is_routine(item, False) for item in inside):
                self.patches[id(held), name] = patches.entry(held, name, wrap)
            self.visit(value, depth, in_container)
        for value in declared(holder):
            self.visit(value, depth, in_container)

    def visit_dataset(self, dataset: Any, depth: int) -> None:
        kind = type(dataset)
        for name in (*DATASET_METHODS, "__iter__", "__next__"):
            entry = roles.definition(kind, name)
            method = entry and roles.function_of(vars(entry[0])[name])
            if entry and method:
                if name in DATASET_METHODS and not roles.module_of(method).startswith("torch."):
                    self.patches[entry] = patches.method(*entry, dataset_method)
                self.add_callees(kind, method)
                self.visit_code(method, depth)
        self.visit_attributes(dataset, depth, in_container=False)

    def add_callees(self, kind: type, method: FunctionType) -> None:
        """Adds the functions and the dataset's own methods that `method` calls by name."""
        wrap = functools.partial(stand_in, in_container=False)
        for name in names_in(method.__code__):
            function = original_of(method.__globals__.get(name))
            if type(function) is FunctionType and is_step(function):
                self.patches[id(method.__globals__), name] = patches.entry(method.__globals__, name, wrap)
            entry = None if name.startswith("__") else roles.definition(kind, name)
            own = entry and roles.function_of(vars(entry[0])[name])
            if entry and own and is_step(own):
                self.patches[entry] = patches.method(*entry, helper_method)
                self.visit_code(own, 0)

    def visit_code(self, function: FunctionType | None, depth: int) -> None:
        """Looks for steps among a function's globals and in its closure."""
        if not function or roles.module_of(function).partition(".")[0] in PLUMBING:
            return
        names = names_in(function.__code__)
        for name in names & function.__globals__.keys():
            value = function.__globals__[name]
            if type(value) is not ModuleType:
                self.visit(value, depth)
            elif (value.__name__ + ".").startswith(roles.LIBRARIES):
                for member in names & vars(value).keys():
                    self.visit(vars(value)[member], depth)
        for cell in function.__closure__ or ():
            # An empty cell raises.
            with contextlib.suppress(ValueError):
                self.visit(cell.cell_contents, depth)


def dataset_method(method: Any) -> Callable[..., Any]:
    role_of = functools.lru_cache(maxsize=64)(lambda kind: roles.of_dataset(kind, method))
    return timed_method(method, lambda dataset: role_of(dataset.__class__))


def helper_method(method: Any) -> Callable[..., Any]:
    return timed_method(method, roles.of_function(method, in_container=False))
