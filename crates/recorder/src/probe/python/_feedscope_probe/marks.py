"""What the probe knows of the job's loaders and optimizers, and the marking of a loader's calls.

Nothing is stored on the job's objects, which would show in their pickles, and none is kept alive.
"""

from __future__ import annotations

import itertools
import json
import threading
import weakref
from collections.abc import Callable, Hashable
from time import monotonic_ns
from typing import Any

from . import gaps, hide_frame, items
from .contents import Contents
from .ring import BATCH, CALL, EPOCH_END, EPOCH_START, FAILURE, own, own_ring
from .rules import Rule

# A job that makes more loaders and optimizers than this has one entry for all further ones of a kind.
MAX_SOURCES = 1024
# How many of an epoch's batches are searched for a part that tells their size.
MAX_SEARCHES = 3
# They start from the time, so that they stay unique when a process runs another program.
serials = itertools.count(monotonic_ns())
# The weak references that take entries out of tables.
references: dict[Hashable, weakref.ref[Any]] = {}


def remember(table: dict[Any, Any], key: Hashable, owner: Any, value: Any) -> None:
    """Keeps `value` in `table` while `owner` lives. Raises TypeError if we cannot tell how long that is."""
    # They are locals, since globals may be gone by the time that the owner is.
    place, kept = (id(table), key), references

    def forget(_: object) -> None:
        table.pop(key, None)
        kept.pop(place, None)

    references[place] = weakref.ref(owner, forget)
    table[key] = value


class Source:
    """A loader or an optimizer. `text` describes it to the recorder."""

    known: dict[Hashable, Source] = {}
    count = 0

    def __init__(self, rule: Rule) -> None:
        self.rule, self.serial, self.kind = rule, next(serials), rule.kind
        self.settings: dict[str, int | str] = {}
        # The settings of the loader inside it, and which one that must be, if its rule says.
        self.inner_settings: dict[str, int | str] = {}
        self.inner: int | None = None
        self.awaits_inner = False
        self.epochs = self.steps = self.step_began = self.size = 0
        self.route: items.Route | None = None
        # Whether its batches are marked by a `batches` hook rather than by its iterator.
        self.is_fed = False
        self.contents = Contents()
        self.describe()

    @staticmethod
    def of(owner: Any, rule: Rule, is_inner: bool = False) -> Source:
        """A loader that another has opened is a source apart, since both may be the same object."""
        key = (id(owner), rule.kind, is_inner)
        source = Source.known.get(key)
        if source:
            return source
        if Source.count < MAX_SOURCES and type(owner).__weakrefoffset__:
            Source.count += 1
            remember(Source.known, key, owner, Source(rule))
            return Source.known[key]
        common = (None, rule.kind, is_inner)
        return Source.known.get(common) or Source.known.setdefault(common, Source(rule))

    def describe(self) -> None:
        settings = {**self.settings, **self.inner_settings, **self.contents.facts()}
        size = settings.get("batch_size", 0)
        self.size = size if type(size) is int and settings.get("batches_per_mark", 1) == 1 else 0
        parts = settings.get("split_among") if settings.get("split") else 1
        self.size //= parts if type(parts) is int and parts > 0 else 1
        # A later stage may split or join the batches of the stage that has this size.
        if self.rule.batch_size_is_of_stage and not (self.route or self.inner_settings):
            settings.pop("batch_size", None)
        numbers = {
            key: value for key, value in settings.items() if type(value) is int and abs(value) < 1 << 63
        }
        texts = {key: value for key, value in settings.items() if type(value) is str}
        self.text = json.dumps({"serial": self.serial, "kind": self.kind, "numbers": numbers, "texts": texts})

    def update(self, settings: dict[str, int | str]) -> None:
        if settings != self.settings:
            self.settings = settings
            self.describe()

    def take_after(self, kind: str, settings: dict[str, int | str]) -> None:
        """Takes the kind and the settings of the loader inside."""
        self.awaits_inner = False
        if (kind, settings) != (self.kind, self.inner_settings):
            self.kind, self.inner_settings = kind, settings
            self.describe()


class Epoch:
    """One pass over a loader. It gets its index when it is first marked."""

    __slots__ = ("batches", "failures", "has_ended", "index", "searches", "source")

    def __init__(self, source: Source) -> None:
        self.source = source
        self.index = -1
        self.batches = self.failures = self.searches = 0
        self.has_ended = False

    def begin(self) -> None:
        self.index, self.batches, self.failures, self.searches = self.source.epochs, 0, 0, 0
        self.has_ended = False
        self.source.epochs += 1

    def mark_start(self, start: int, end: int) -> None:
        self.begin()
        own_ring().mark(EPOCH_START, self.source.text, start, end, self.index, 0, 0)

    def mark_batch(self, start: int, end: int, count: int) -> None:
        # An iterator that is reset by a call of its own goes on after its end.
        if self.has_ended:
            self.mark_start(start, start)
        (own.ring or own_ring()).mark(BATCH, self.source.text, start, end, self.index, self.batches, count)
        self.batches += 1

    def mark_end(self, start: int, end: int) -> None:
        if not self.has_ended:
            self.has_ended = True
            own_ring().mark(EPOCH_END, self.source.text, start, end, self.index, 0, 0)

    def mark_failure(self, start: int, end: int) -> None:
        own_ring().mark(FAILURE, self.source.text, start, end, self.index, self.failures, 0)
        self.failures += 1

    def count_items(self, batch: Any) -> int:
        source = self.source
        count = items.measure(batch, source.route) if source.route else 0
        if 0 < count <= source.size:
            return count
        if self.searches == MAX_SEARCHES:
            return 0
        self.searches += 1
        try:
            route = items.find(batch, source.size)
        except Exception:
            route = None
        if route:
            source.route = route
            source.describe()
        return source.size if route else 0


class Current(threading.local):
    """What this thread is doing."""

    # The loader whose call it is in, or True where nothing is to be marked.
    inside: Source | bool = False
    # A lazy loader's last call, of which we do not know yet whether it had a batch.
    unsettled: tuple[Epoch, int, int] | None = None


current = Current()


def settle(had_batch: bool) -> None:
    """Marks a lazy loader's last call. It had a batch if a step or the loader's next call follows it."""
    if current.unsettled:
        (epoch, start, end), current.unsettled = current.unsettled, None
        if had_batch:
            epoch.mark_batch(start, end, 0)
        else:
            epoch.mark_end(start, end)


def next_batch(epoch: Epoch, advance: Callable[..., Any], arguments: tuple[Any, ...], feeds: bool) -> Any:
    """Calls `advance` for a batch, on a thread that is in no other loader's call, and marks that.

    `feeds` says that it is the iterator of a `batches` hook.
    """
    source, ring = epoch.source, own.ring or own_ring()
    if current.unsettled:
        settle(current.unsettled[0] is epoch)
    gpu = gaps.timer
    place = gpu and gpu.ask()
    start = monotonic_ns()
    if epoch.index < 0:
        epoch.mark_start(start, start)
    try:
        current.inside = source
        ring.begin(source.text, start, epoch.index, epoch.failures)
        batch = advance(*arguments)
    except BaseException as error:
        if source.rule.is_end(error):
            epoch.mark_end(start, monotonic_ns())
        else:
            epoch.mark_failure(start, monotonic_ns())
        hide_frame(error)
        raise
    finally:
        current.inside = False
        ring.words[CALL] = 0
    end = monotonic_ns()
    if source.rule.is_lazy:
        current.unsettled = epoch, start, end
    elif feeds or not source.is_fed:
        idle = gpu.arrive(place) if gpu and place else None
        if idle is not None:
            ring.gap(start, idle)
        count = epoch.count_items(batch) if source.size > 0 else 0
        if source.contents.see(batch, count, epoch.index, end - start):
            source.describe()
        epoch.mark_batch(start, end, count)
    return batch
