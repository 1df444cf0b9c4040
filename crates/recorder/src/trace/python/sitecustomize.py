"""Arms the tracer as an interpreter starts, then gives way to the job's own sitecustomize.

Every Python of the job runs this, so it keeps to syntax that all versions know.
"""

import os
import sys

try:
    if sys.hexversion >= 0x03090000:
        __import__("_feedscope_trace")
finally:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]

ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
    sys.modules["sitecustomize"] = ours
