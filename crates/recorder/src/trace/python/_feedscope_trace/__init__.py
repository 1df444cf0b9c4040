"""The part of `feedscope record --trace` that runs inside the job.

Importing it only waits for PyTorch's DataLoader: a process that has none pays nothing more.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

DATALOADER = "torch.utils.data.dataloader"


class Watcher:
    """An import finder that finds nothing itself, but hooks the DataLoader's module once it has run."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name != DATALOADER:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module") and hasattr(spec.loader, "__dict__"):
                    self.follow(spec.loader)
                return spec
        return None

    def follow(self, loader: Any) -> None:
        execute = loader.exec_module

        def execute_and_hook(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            execute(module)
            if module.__name__ == DATALOADER and self in sys.meta_path:
                sys.meta_path.remove(self)
                try:
                    from . import loaders
                except ImportError:
                    # The recording has ended, and taken our files with it.
                    return
                loaders.install(module)

        loader.exec_module = execute_and_hook


sys.meta_path.insert(0, Watcher())
