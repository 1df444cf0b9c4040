"""Records a block of the running program."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from ._command import Error, flags, program
from ._probe import probed
from ._recording import Recording
from ._yama import readable_by

#: The options of `record` that a recording needs again when it is read.
ATTRIBUTION = ("rules", "instances", "next_batch")


def record(
    path: str | os.PathLike[str] | None = None, *, quiet: bool = False, **options: object
) -> AbstractContextManager[Recording]:
    """Records the block of a `with` statement, in this process and all its descendants.

    Sampling has begun when the block starts, and the recording is complete when it ends, however it does.
    `path` is the directory to write, `feedscope-N` by default. `options` are those of `feedscope record`,
    such as `overwrite=True`, `frequency=499` or `no_probe=True`. Unless `quiet`, the summary goes to stderr.
    """
    attribution = {name: options[name] for name in ATTRIBUTION if name in options}
    return recorded(
        flags({"output": None if path is None else os.fspath(path), **options}), attribution, quiet
    )


@contextmanager
def recorded(arguments: Sequence[str], attribution: Mapping[str, object], quiet: bool) -> Iterator[Recording]:
    """The same, with the options as the command line has them."""
    owner = os.getpid()
    words = [program(), "record", "--for-parent", "--pid", str(owner), *arguments]
    with ExitStack() as stack:
        messages = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace"))
        # In a session of its own it gets neither Ctrl-C nor a notebook's interrupt.
        recorder = subprocess.Popen(
            words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=messages, start_new_session=True
        )
        assert recorder.stdin and recorder.stdout
        stack.enter_context(readable_by(recorder.pid))

        def said() -> str:
            recorder.wait()
            messages.seek(0)
            return messages.read()

        try:
            # It attaches when it gets a line, and answers once it samples: the directory, any risk to the
            # job, and the probe's directory.
            with suppress(BrokenPipeError), recorder.stdin:
                recorder.stdin.write(b"\n")
            with recorder.stdout:
                directory = recorder.stdout.readline()
                risk = recorder.stdout.readline().decode().strip()
                probe = os.fsdecode(recorder.stdout.readline()[:-1])
        except BaseException:
            recorder.terminate()
            raise
        if not directory:
            raise Error.said(said())
        try:
            if risk:
                print(f"feedscope: {risk}", file=sys.stderr)
            with probed(probe):
                yield Recording(os.fsdecode(directory[:-1]), **attribution)
        finally:
            # A child that was forked inside the block leaves it too, and the recording goes on.
            if os.getpid() == owner:
                recorder.terminate()
                summary = said()
                if recorder.returncode or not quiet:
                    print(summary, end="", file=sys.stderr)
