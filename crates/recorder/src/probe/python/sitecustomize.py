"""Starts the probe as an interpreter starts, then gives way to the job's own sitecustomize.

Every Python of the job runs this, so it keeps to syntax that all versions know.
"""

import os
import sys

try:
    if sys.hexversion >= 0x03090000:
        __import__("_feedscope_probe").start()
except (ImportError, OSError):
    # The recording has just ended, and taken our files with it.
    pass
finally:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    sys.path_importer_cache.pop(here, None)

# If the job has none, `site` gets the same ImportError as it would without us.
ours = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
