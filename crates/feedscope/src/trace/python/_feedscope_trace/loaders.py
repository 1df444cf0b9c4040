"""Hooks the DataLoader: numbers its batches, and times their making and the waits for them."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import weakref
from array import array
from collections.abc import Callable
from time import monotonic_ns
from types import ModuleType
from typing import Any

from . import roles
from .calls import MISFIT, Fetch, current, hide_frame, timed
from .patches import StandIn, applied
from .plan import Plan
from .ring import OPEN, PREPROCESS, WAIT, warn

MAX_INDICES = 8192
# Our state, in the attributes of torch's iterators and fetchers, neither of which can be pickled.
STATE = "_feedscope"

# Runs before a method with its arguments. What it returns runs afterwards, with the result or FAILED.
Hook = Callable[..., "Callable[[Any], None] | None"]
FAILED = object()


class Loader:
    """One DataLoader of this process."""

    known: dict[int, Loader] = {}
    numbers = itertools.count()

    def __init__(self) -> None:
        self.number = next(Loader.numbers)
        self.epochs = itertools.count()

    @staticmethod
    def of(loader: Any) -> Loader:
        if id(loader) not in Loader.known:
            Loader.known[id(loader)] = Loader()
            weakref.finalize(loader, Loader.known.pop, id(loader), None)
        return Loader.known[id(loader)]


class Epoch:
    """One pass over a loader, as its trainer sees it."""

    def __init__(self, loader: Any) -> None:
        known = Loader.of(loader)
        self.loader, self.number = known.number, next(known.epochs)
        self.last_arrival = 0
        self.early: set[int] = set()


class Labelled(functools.partial[Any]):
    """A collate function with a label, since that is what reaches every worker, however it is started.

    It unpickles without us, as a plain partial. Pickling one of those, multiprocessing drops the label.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (self.func,), (self.func, self.args, self.keywords, vars(self))


class Source:
    """One pass over a loader, as one of its fetchers sees it."""

    def __init__(self, fetcher: Any) -> None:
        collate = fetcher.collate_fn
        # The label is missing where a loader of another library uses torch's fetchers.
        self.label = vars(collate).get(STATE) if isinstance(collate, functools.partial) else None
        self.is_worker = bool(self.label and self.label["pid"] != os.getpid())
        self.loader = self.epoch = self.fetches = 0
        if self.label:
            # A persistent worker makes a new fetcher for each pass. Thread workers share the label.
            passes = self.label["passes"]
            worker = 0 if self.is_worker else id(current.own_ring())
            passes[worker] = passes.get(worker, -1) + 1
            self.loader, self.epoch = self.label["loader"], self.label["epoch"] + passes[worker]
        fetcher.collate_fn = timed(collate, roles.transform("Collation"))
        self.plan = Plan()
        self.passing = Plan()
        try:
            self.plan.add_dataset(fetcher.dataset)
        except MISFIT as error:
            warn(f"Some steps of {type(fetcher.dataset).__name__} were not traced: {error!r}.")
        entry = roles.definition(type(fetcher.dataset), "__iter__")
        if self.label and entry and "dataset_iter" in vars(fetcher):
            role = roles.of_dataset(type(fetcher.dataset), vars(entry[0])["__iter__"])
            fetcher.dataset_iter = StandIn(fetcher.dataset_iter, fetcher.dataset_iter.__next__, role)

    def meet(self, container: Any) -> None:
        """Adds, for this batch, a container that the plan had not found."""
        if id(container) not in self.plan.seen and id(container) not in self.passing.seen:
            found = Plan()
            found.visit(container, 0)
            self.passing.seen.update(found.seen)
            applied.add(found.patches)

    def number(self) -> int:
        """The number of the batch that the caller of `fetch` is asking for."""
        self.fetches += 1
        # This method, the hook, its wrapper, then the caller.
        caller = sys._getframe(3)
        if caller.f_code.co_name == "_next_data":
            return self.fetches - 1
        return int(caller.f_locals["idx"])


def indices_of(index: Any) -> array[int]:
    if type(index).__name__ in ("ndarray", "Tensor"):
        index = index.tolist()
    try:
        return array("Q", index[:MAX_INDICES] if type(index) in (list, tuple, range) else [index])
    except (TypeError, OverflowError):
        return array("Q")


def on_fetch(fetcher: Any, index: Any) -> Callable[[Any], None] | None:
    ring = current.own_ring()
    if ring is None:
        return None
    source: Source = vars(fetcher)[STATE]
    details = array("Q")
    if source.label:
        try:
            details = array("Q", (source.loader, source.epoch, source.number(), 0)) + indices_of(index)
        except MISFIT as error:
            misfit("the making of batches", error)
    outer = current.fetch

    def after(result: Any) -> None:
        if details and result is not FAILED:
            ring.batch(PREPROCESS, start, monotonic_ns(), details)
        ring.words[OPEN] -= 1
        current.fetch = outer
        applied.leave(source.plan.patches if source.is_worker else {})
        source.passing.seen.clear()

    applied.join()
    applied.add(source.plan.patches)
    current.fetch = Fetch(ring, source.meet)
    ring.words[OPEN] += 1
    start = monotonic_ns()
    return after


def on_new_fetcher(fetcher: Any, *_: Any, **__: Any) -> Callable[[Any], None]:
    def after(result: Any) -> None:
        if result is not FAILED:
            vars(fetcher)[STATE] = Source(fetcher)

    return after


def on_new_iterator(iterator: Any, loader: Any) -> Callable[[Any], None]:
    def after(result: Any) -> None:
        if result is not FAILED:
            epoch = vars(iterator)[STATE] = Epoch(loader)
            labelled = iterator._collate_fn = Labelled(iterator._collate_fn)
            label = {"pid": os.getpid(), "loader": epoch.loader, "epoch": epoch.number, "passes": {}}
            vars(labelled)[STATE] = label

    return after


def on_reset(iterator: Any, loader: Any, first_iter: bool = False) -> None:
    if not first_iter:
        vars(iterator)[STATE] = Epoch(loader)


def on_arrival(iterator: Any) -> Callable[[Any], None]:
    def after(result: Any) -> None:
        if result is not FAILED and type(result[0]) is int:
            epoch: Epoch = vars(iterator)[STATE]
            epoch.last_arrival = result[0]
            if result[0] != iterator._rcvd_idx:
                epoch.early.add(result[0])

    return after


def on_next(iterator: Any) -> Callable[[Any], None]:
    def after(result: Any) -> None:
        end, ring = monotonic_ns(), current.own_ring()
        if ring and result is not FAILED:
            epoch: Epoch = vars(iterator)[STATE]
            if "_dataset_fetcher" in vars(iterator):
                number = vars(iterator._dataset_fetcher)[STATE].fetches - 1
            elif getattr(iterator, "_in_order", True):
                number = iterator._rcvd_idx - 1
            else:
                number = epoch.last_arrival
            ring.batch(
                WAIT, start, end, array("Q", (epoch.loader, epoch.number, number, number in epoch.early))
            )
            epoch.early.discard(number)

    start = monotonic_ns()
    return after


def misfit(what: str, error: Exception) -> None:
    version = getattr(sys.modules.get("torch"), "__version__", "")
    warn(f"The trace lacks {what}: a hook does not fit torch {version} ({error!r}). Sampling went on.")


def hooked(method: Callable[..., Any], hook: Hook, what: str) -> Callable[..., Any]:
    @functools.wraps(method)
    def traced(*arguments: Any, **keywords: Any) -> Any:
        after, result = None, FAILED
        try:
            after = hook(*arguments, **keywords)
        except MISFIT as error:
            misfit(what, error)
        try:
            result = method(*arguments, **keywords)
            return result
        except BaseException as error:
            hide_frame(error)
            raise
        finally:
            try:
                if after:
                    after(result)
            except MISFIT as error:
                misfit(what, error)

    return traced


def install(dataloader: ModuleType) -> None:
    fetch = sys.modules.get("torch.utils.data._utils.fetch")
    hooks: list[tuple[Any, str, str, Hook, str]] = [
        (dataloader, "_BaseDataLoaderIter", "__init__", on_new_iterator, "the numbers of batches"),
        (dataloader, "_MultiProcessingDataLoaderIter", "_reset", on_reset, "the numbers of epochs"),
        (dataloader, "_MultiProcessingDataLoaderIter", "_get_data", on_arrival, "the order of arrivals"),
        (dataloader, "_MultiProcessingDataLoaderIter", "_next_data", on_next, "the trainer's waits"),
        (dataloader, "_SingleProcessDataLoaderIter", "_next_data", on_next, "the trainer's waits"),
        (fetch, "_MapDatasetFetcher", "__init__", on_new_fetcher, "steps"),
        (fetch, "_MapDatasetFetcher", "fetch", on_fetch, "steps"),
        (fetch, "_IterableDatasetFetcher", "__init__", on_new_fetcher, "the steps of iterable datasets"),
        (fetch, "_IterableDatasetFetcher", "fetch", on_fetch, "the steps of iterable datasets"),
    ]
    for module, owner, name, hook, what in hooks:
        try:
            kind = getattr(module, owner)
            setattr(kind, name, hooked(getattr(kind, name), hook, what))
        except AttributeError as error:
            misfit(what, error)
