"""A recording, and what can be asked of it."""

from __future__ import annotations

import html
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._command import Error, read


def _frame(document: str, height: int) -> str:
    """A document of its own inside a notebook. Its script runs, and cannot reach the notebook."""
    look = f'title="feedscope" style="width:100%;height:{height}px;border:0"'
    return f'<iframe {look} sandbox="allow-scripts" srcdoc="{html.escape(document)}"></iframe>'


class Graph(str):
    """A flame graph as the text of an SVG file. A notebook shows it as a picture."""

    def _repr_svg_(self) -> str:
        return self[self.index("<svg") :]


class Recording:
    """One recording, or several that are read as one.

    The methods take the options of the command of the same name as keywords, such as
    `transform="Resize"`, `from_=2.5` or `next_batch="train.py:42"`.
    """

    def __init__(self, *paths: str | os.PathLike[str], **attribution: object) -> None:
        self.paths = [Path(path).absolute() for path in paths]
        self._attribution = attribution

    @property
    def path(self) -> Path:
        """Its directory, or the first of them."""
        return self.paths[0]

    def _read(self, verb: str, options: Mapping[str, object], *others: Path) -> str:
        return read(verb, [*self.paths, *others], {**self._attribution, **options})

    def _json(self, verb: str, options: Mapping[str, object], *others: Path) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(self._read(verb, {**options, "format": "json"}, *others))
        return document

    def report(self, by: str | None = None, **options: object) -> dict[str, Any]:
        """The JSON report: `verdict`, `loader`, `findings`, `rows` and the rest."""
        return self._json("report", {"by": by, **options})

    def rows(self, by: str | None = None, **options: object) -> list[dict[str, Any]]:
        """The table's rows for `pandas.DataFrame`: flat, with keys such as `kinds.copy`."""
        rows = []
        for row in self.report(by, **options)["rows"]:
            flat = {key: value for key, value in row.items() if not isinstance(value, (dict, list))}
            for key, parts in row.items():
                if isinstance(parts, dict):
                    flat.update({f"{key}.{part}": value for part, value in parts.items()})
            rows.append(flat)
        return rows

    def predict(
        self,
        *,
        workers: int | None = None,
        cores: float | None = None,
        scale: Mapping[str, float] | None = None,
        persistent: bool = False,
        **options: object,
    ) -> dict[str, Any]:
        """What a change would gain: `speedup`, `low`, `high`, `limit`. With no change, the `curve`."""
        changes = {"workers": workers, "cores": cores, "scale": scale, "persistent": persistent}
        return self._json("predict", {**changes, **options})

    def diff(self, new: Recording | str | os.PathLike[str], **options: object) -> dict[str, Any]:
        """What changed from this recording to `new`: `speedup`, `rows` and the rest."""
        others = new.paths if isinstance(new, Recording) else [Path(new)]
        if len(self.paths) + len(others) != 2:
            raise Error("diff compares one recording with one other: open them singly")
        return self._json("diff", options, *others)

    def flame(self, **options: object) -> Graph:
        """The flame graph."""
        return Graph(self._read("flame", options))

    def __str__(self) -> str:
        return self._read("report", {})

    def __repr__(self) -> str:
        return f"feedscope.open({', '.join(repr(str(path)) for path in self.paths)})"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """The page, with the text for where a notebook is shown without HTML."""
        try:
            return {
                "text/plain": str(self),
                "text/html": _frame(self._read("report", {"format": "html"}), 900),
            }
        except Error as error:
            return {"text/plain": f"{self!r}: {error}"}


def open(path: str | os.PathLike[str], *more: str | os.PathLike[str], **attribution: object) -> Recording:
    """The recording in `path`, merged with any `more`. It takes `rules`, `instances` and `next_batch`."""
    for each in (path, *more):
        if not os.path.exists(each):
            raise Error(f"there is no recording at {each}: give the directory that feedscope wrote")
    return Recording(path, *more, **attribution)
