"""Reads each piece of advice from the files that the product is built from."""

import collections
import hashlib
import re
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parents[3]
RULES = [tomllib.loads(path.read_text()) for path in sorted(ROOT.glob("crates/attribute/rules/*.toml"))]
WARNING = "This changes the data"
CODE = re.compile(r"((?:^    .*\n?)+)|`([^`\n]+)`", re.MULTILINE)
# What the product would fill in, for a loader with batches of 4.
VALUES = {"count": "2", "size": "4", "double": "8", "setting": "`num_workers=2`"}
VALUES |= {
    "persistent": "`persistent_workers=True`",
    "prefetch": "`prefetch_factor=2`",
    "cache": "`cache='disk'`",
    "variables": "MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4294967296 MALLOC_ARENA_MAX=1",
}


class Piece:
    """One text. Its last paragraph may start with WARNING, and all before that must keep the data."""

    def __init__(self, template):
        self.template = template.strip()
        text = re.sub(r"\{(\w+)\}", lambda match: VALUES.get(match[1], match[0]), self.template)
        self.safe, _, self.changing = text.partition(WARNING)

    @staticmethod
    def snippets(text):
        return [span or re.sub(r"(?m)^    ", "", block) for block, span in CODE.findall(text)]

    def fingerprint(self):
        """Of all that no check runs: the prose, and the code of the cure that changes the data."""
        safe, warning, changing = self.template.partition(WARNING)
        return hashlib.sha256((CODE.sub("…", safe) + warning + changing).encode()).hexdigest()[:8]

    def faults(self):
        if unmarked := re.findall(r"\w+[=(]\S*", CODE.sub("", self.safe + self.changing)):
            yield f"code must be indented or in backticks, so that it is tested: {unmarked}"
        if self.changing and self.safe and not self.safe.endswith("\n"):
            yield f"'{WARNING}' must start a paragraph"


def read():
    """Each piece by its name. Those of causes that share an id are called id, id#2 and so on."""
    texts = tomllib.loads((ROOT / "crates/views/src/words/advice.toml").read_text())
    seen = collections.Counter()
    for cause in (cause for rules in RULES for cause in rules.get("cause", []) if "advice" in cause):
        seen[cause["id"]] += 1
        texts[cause["id"] + (f"#{seen[cause['id']]}" if seen[cause["id"]] > 1 else "")] = cause["advice"]
        if "advice_for_streams" in cause:
            texts[f"{cause['id']} for streams"] = cause["advice_for_streams"]
    return {name: Piece(text) for name, text in texts.items()}


PIECES = read()
