"""Profile the input pipeline of a machine-learning job, from inside it.

    with feedscope.record("run") as recording:
        train()
    recording.report()["verdict"]

In a notebook, `%load_ext feedscope` adds the cell magic `%%feedscope`.
"""

from ._command import Error
from ._magic import load_ipython_extension
from ._recorder import record
from ._recording import Graph, Recording, open

__all__ = ["Error", "Graph", "Recording", "load_ipython_extension", "open", "record"]
