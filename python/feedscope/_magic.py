"""The cell magic `%%feedscope`."""

from __future__ import annotations

import argparse
import shlex
from typing import Any

from ._recorder import recorded
from ._recording import Recording


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext feedscope`."""

    def feedscope(line: str, cell: str) -> Recording:
        """Records this cell, and shows the verdict, the findings and the graph.

        %%feedscope [-o DIR] [further options of `feedscope record`]

        The cell's result is the recording, so the next cell has it as `_`.
        """
        # The empty line stands for the magic's own, so that line numbers are those of the cell.
        source = "\n" + shell.transform_cell(cell)
        code = shell.compile(source, shell.compile.cache(source), "exec")
        arguments = shlex.split(line)
        with recorded(arguments, _attribution(arguments), quiet=True) as recording:
            exec(code, shell.user_global_ns, shell.user_ns)
        return recording

    shell.register_magic_function(feedscope, magic_kind="cell")


def _attribution(arguments: list[str]) -> dict[str, object]:
    parser = argparse.ArgumentParser("%%feedscope", add_help=False, allow_abbrev=False)
    parser.add_argument("--rules", action="append")
    parser.add_argument("--instances", action="store_true")
    parser.add_argument("--next-batch")
    return vars(parser.parse_known_args(arguments)[0])
