"""Runs the `feedscope` program, which does all the work."""

from __future__ import annotations

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Iterable, Mapping
from pathlib import Path


class Error(RuntimeError):
    """feedscope could not do what was asked. The message names the cause and the fix."""

    @classmethod
    def said(cls, text: str) -> Error:
        """The error that the program printed."""
        return cls(text.strip().removeprefix("feedscope: ") or "the feedscope program ended without a word")


def program() -> str:
    """The program that was installed with this package, also where its directory is not on PATH."""
    beside_package = Path(__file__).parent.parent / "bin"
    places = [beside_package, sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
    found = shutil.which("feedscope", path=os.pathsep.join([*map(str, places), *os.get_exec_path()]))
    if found is None:
        raise Error("the feedscope program is missing: install the package again with pip")
    return found


def version() -> str:
    """The program's version, which is the package's too."""
    done = subprocess.run([program(), "--version"], capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise Error.said(done.stderr)
    return done.stdout.split()[-1]


def flags(options: Mapping[str, object]) -> list[str]:
    """Keyword arguments as the command line has them: `from_=2` is `--from=2`, and a list is repeated."""
    words = []
    for name, value in options.items():
        flag = "--" + name.rstrip("_").replace("_", "-")
        if isinstance(value, Mapping):
            words += [f"{flag}={key}={each}" for key, each in value.items()]
        elif isinstance(value, (list, tuple, set)):
            words += [f"{flag}={each}" for each in value]
        elif value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words.append(f"{flag}={value}")
    return words


def read(verb: str, paths: Iterable[Path], options: Mapping[str, object]) -> str:
    """The output of a command that reads recordings."""
    words = [program(), verb, *flags(options), "--", *map(str, paths)]
    done = subprocess.run(
        words, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
    )
    # A gate that trips exits with 3, and has written its answer all the same.
    if done.returncode not in (0, 3):
        raise Error.said(done.stderr)
    return done.stdout
