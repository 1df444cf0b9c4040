"""The `[[probe]]` rules, and the reading of the paths in them."""

from __future__ import annotations

import builtins
import json
import operator
import os
import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from . import HERE
from .ring import warn

# How many stages of a pipeline are searched for a setting.
MAX_STAGES = 32

# The names from which a path may start: a call's arguments, and `result`.
Names = dict[str, Any]


def follow(value: Any, attributes: list[str]) -> Any:
    """The variables that a function has from the one around it count as its attributes."""
    for name in attributes:
        if type(value) is FunctionType and value.__closure__ and name in value.__code__.co_freevars:
            value = value.__closure__[value.__code__.co_freevars.index(name)].cell_contents
        else:
            value = getattr(value, name)
    return value


def class_name(value: Any) -> str:
    is_function = type(value) in (FunctionType, MethodType, BuiltinFunctionType)
    return str(value.__name__ if is_function else type(value).__name__)


TAKE: dict[str, Any] = {
    "value": lambda value: value,
    "len": len,
    "class": class_name,
    "call": lambda call: call(),
}


class Rule:
    """One rule, as hook.rs describes it."""

    def __init__(self, rule: dict[str, Any]) -> None:
        self.module: str = rule["module"]
        self.kind: str = rule["kind"]
        self.calls: dict[str, list[str]] = rule["calls"]
        self.paths: dict[str, list[dict[str, Any]]] = rule["paths"]
        self.settings: dict[str, list[dict[str, Any]]] = rule["settings"]
        self.describes_outer = "describes_outer" in rule["flags"]
        self.is_lazy = "lazy" in rule["flags"]
        self.has_condition = "only_if" in self.paths
        self.batch_size_is_of_stage = "stages" in self.paths

    def values(self, lookups: list[dict[str, Any]], names: Names) -> Iterator[Any]:
        """The values at the ends of those `lookups` that lead somewhere."""
        for lookup in lookups:
            ((take, path),) = lookup.items()
            if take == "constant":
                yield path
                continue
            for root in self.roots(path[0], names):
                try:
                    value = follow(root, path[1:])
                    value = None if value is None else TAKE[take](value)
                except Exception:
                    # A property may raise anything.
                    continue
                if value is not None:
                    yield value

    def roots(self, name: str, names: Names) -> list[Any]:
        if name in names:
            return [names[name]]
        if name != "stage":
            return [vars(sys.modules[self.module]).get(name, vars(builtins).get(name))]
        stages = [self.read("first_stage", names) if "first_stage" in self.paths else names.get("self")]
        while len(stages) < MAX_STAGES and stages[-1] is not None:
            before = self.read("stages", {"stage": stages[-1]})
            stages.append(next(iter(before), None) if type(before) in (list, tuple) else before)
        return stages

    def read(self, key: str, names: Names) -> Any:
        """The value of one of the rule's own paths, or None."""
        return next(self.values(self.paths.get(key, []), names), None)

    def read_settings(self, names: Names) -> dict[str, int | str]:
        found: dict[str, int | str] = {}
        for key, lookups in self.settings.items():
            for value in self.values(lookups, names):
                try:
                    found[key] = value[:200] if type(value) is str else operator.index(value) + 0
                    break
                except Exception:
                    continue
        return found

    def is_end(self, error: BaseException) -> bool:
        """Whether a loader raises `error` to say that it has no more."""
        return isinstance(error, StopIteration) or type(error) is self.read("end_error", {})

    def misfit(self, what: str) -> None:
        package = self.module.partition(".")[0]
        version = vars(sys.modules.get(package, sys)).get("__version__", "")
        warn(f"A hook of the probe does not fit {f'{package} {version}'.strip()}, and was left out: {what}.")


def named(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Names:
    """The arguments of a call of `function` by name, with its defaults. The first is also `self`."""
    while type(getattr(function, "__wrapped__", None)) is FunctionType:
        function = function.__wrapped__
    names = {"self": arguments[0]} if arguments else {}
    if type(function) is FunctionType:
        parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
        names.update(zip(reversed(parameters), reversed(function.__defaults__ or ())))
        names.update(function.__kwdefaults__ or {})
        names.update(zip(parameters, arguments))
    names.update(keywords)
    return names


with open(os.path.join(HERE, "rules.json"), "rb") as file:
    RULES = [Rule(rule) for rule in json.load(file)]
