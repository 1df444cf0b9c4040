"""The hooks for optimizers, backward passes, ranks and the exception that ends a process."""

from __future__ import annotations

from time import monotonic_ns
from typing import Any

from . import compiler, endings, gaps, hide_frame, patches, watcher
from .marks import Source, current, settle
from .patches import Function
from .ring import BACKWARD, OPTIMIZER, own, own_ring, tell
from .rules import Names, Rule, named


def source_of(rule: Rule, owner: Any, names: Names) -> Source:
    source = Source.of(owner, rule)
    if not source.steps:
        source.update(rule.read_settings(names))
    return source


def mark(kind: int, source: Source, start: int, end: int) -> None:
    if current.unsettled:
        settle(True)
    (own.ring or own_ring()).mark(kind, source.text, start, end, 0, source.steps, 0)
    source.steps += 1


def on_step(rule: Rule, method: Function) -> Function:
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        if compiler.is_tracing():
            return method(*arguments, **keywords)
        source = source_of(rule, arguments[0], {"self": arguments[0]}) if arguments else None
        steps, start = source and source.steps, monotonic_ns()
        try:
            result = method(*arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise
        # The step of a base class, which this one has called, may have been marked already.
        if source and source.steps == steps and watcher.wanted and not current.inside:
            source.step_began = 0
            mark(OPTIMIZER, source, start, monotonic_ns())
        return result

    return wrapper


def add_step_hooks(rule: Rule, register_before: Function, register_after: Function) -> None:
    """Marks the steps that `on_step` has not, unless they are compiled."""

    def before(optimizer: Any, *_: Any) -> None:
        if not compiler.is_tracing():
            source_of(rule, optimizer, {"self": optimizer}).step_began = monotonic_ns()

    def after(optimizer: Any, *_: Any) -> None:
        if not compiler.is_tracing():
            source = Source.of(optimizer, rule)
            start, source.step_began = source.step_began, 0
            if start and not current.inside:
                mark(OPTIMIZER, source, start, monotonic_ns())

    patches.undo.append(register_before(before).remove)
    patches.undo.append(register_after(after).remove)


def on_stepped(rule: Rule, function: Function) -> Function:
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        if arguments and watcher.wanted and not current.inside:
            now, names = monotonic_ns(), {"self": arguments[0]}
            owner = rule.read("identity", names)
            mark(OPTIMIZER, source_of(rule, arguments[0] if owner is None else owner, names), now, now)
        try:
            return function(*arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise

    return wrapper


def on_backward(rule: Rule, function: Function) -> Function:
    source = Source(rule)
    # A checkpointed layer runs a backward pass of its own inside the model's, on a GPU from another thread.
    running: list[None] = []

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        if compiler.is_tracing():
            return function(*arguments, **keywords)
        counts = watcher.wanted and not (running or current.inside)
        counts = counts and (not rule.has_condition or rule.read("only_if", keywords))
        start = monotonic_ns()
        running.append(None)
        try:
            result = function(*arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise
        finally:
            running.pop()
        if counts:
            mark(BACKWARD, source, start, monotonic_ns())
            gaps.trained()
        return result

    return wrapper


def tell_rank(rule: Rule, names: Names) -> None:
    """A world of one says nothing: the launcher's rank may still tell this process from its like."""
    rank, size = rule.read("rank", names), rule.read("world_size", names)
    if type(rank) is int and type(size) is int and 0 <= rank < size > 1:
        tell(rank=rank, world_size=size)


def on_ranks(rule: Rule, function: Function) -> Function:
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        try:
            result = function(*arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise
        tell_rank(rule, named(function, arguments, keywords))
        return result

    return wrapper


def on_main(rule: Rule, function: Function) -> Function:
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except BaseException as error:
            # torch.multiprocessing hands the exception to the parent, and exits while it handles it.
            cause = (error.code and error.__context__) if isinstance(error, SystemExit) else error
            if isinstance(cause, BaseException):
                endings.report(cause, "fatal")
                tell(exception=type(cause).__name__)
            hide_frame(error)
            raise

    return wrapper
