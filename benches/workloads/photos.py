"""Writes a small ImageFolder of photograph-like JPEGs: photos.py DIR [COUNT]."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image


def write(root: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    for index in range(count):
        path = root / f"class{index % 4}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        # Smooth shapes with some grain compress, and so decode, about as a photograph does.
        shapes = Image.fromarray(rng.integers(0, 256, (12, 16, 3), dtype=np.uint8)).resize((500, 375))
        grainy = np.asarray(shapes) + rng.normal(0, 12, (375, 500, 3))
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(path, quality=90)


if __name__ == "__main__":
    write(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 128)
