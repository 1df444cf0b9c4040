"""Puts the probe into this process for the time of a block."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def probed(directory: str) -> Iterator[None]:
    """Loads the probe that a recorder has written to `directory`, unless that is empty.

    Interpreters that are started meanwhile load it through PYTHONPATH.
    """
    if not directory:
        yield
        return
    # Each block has a module of its own, since this process may have been given another recorder's.
    name = "_" + os.path.basename(directory).replace("-", "_")
    spec = importlib.util.spec_from_file_location(name, f"{directory}/_feedscope_probe/__init__.py")
    assert spec and spec.loader
    probe = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(probe)
    before = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (directory, before)))
    try:
        probe.start()
        yield
    finally:
        probe.stop()
        for module in [module for module in list(sys.modules) if module.partition(".")[0] == name]:
            del sys.modules[module]
        # The block may have changed the variable too.
        now = os.environ.pop("PYTHONPATH", "").split(os.pathsep)
        rest = os.pathsep.join(entry for entry in now if entry != directory)
        if rest or before == "":
            os.environ["PYTHONPATH"] = rest
