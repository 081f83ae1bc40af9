"""A data set of flat-coloured boxes, and the commands run on it as separate processes."""

import sys
from pathlib import Path

import numpy as np
import zarr

from micdrop.images import write_png

COLOURS = np.array([(90, 90, 90), (200, 60, 40), (40, 80, 200)])
DESCRIPTION = """\
classes:
  - {name: ground, values: [0]}
  - {name: red, values: [1], thing: true}
  - {name: blue, values: [2], thing: true}
depth_encoding: millimetres
splits:
  train: {images: "train/rgb/{id}.*", labels: "train/seg/{id}.png", depth: "train/depth/{id}.*"}
  val: {images: "val/rgb/{id}.*", labels: "val/seg/{id}.png", depth: "val/depth/{id}.*"}
"""


def frame(
    rng: np.random.Generator, width: int, height: int, colours: np.ndarray = COLOURS
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Image, label and depth in millimetres: two boxes, standing nearer than the ground."""
    label = np.zeros((height, width), np.uint8)
    for value in (1, 2):
        top, left = rng.integers(height * 2 // 3), rng.integers(width * 2 // 3)
        label[top : top + height // 3 + 1, left : left + width // 3 + 1] = value
    image = (colours[label] + rng.integers(-12, 13, (height, width, 3))).astype(np.uint8)
    return image, label, np.array([9000, 2000, 4000], np.uint16)[label]


def write(
    folder: Path,
    train: int = 8,
    val: int = 3,
    size: tuple[int, int] = (80, 64),
    seed: int = 0,
    colours: np.ndarray = COLOURS,
) -> Path:
    """Returns the data set file."""
    for number, (split, count) in enumerate((("train", train), ("val", val))):
        for index in range(count):
            arrays = frame(np.random.default_rng([seed, number, index]), *size, colours)
            for kind, array in zip(("rgb", "seg", "depth"), arrays, strict=True):
                write_png(folder / split / kind / f"{index:05d}.png", array)
    (path := folder / "dataset.yaml").write_text(DESCRIPTION)
    return path


def command(name: str, *arguments: object) -> list[str]:
    """A program of this environment, ready for `subprocess`."""
    return [str(Path(sys.executable).with_name(name)), *map(str, arguments)]


def arrays(store: Path) -> dict[str, bytes]:
    """Everything in a store, as plain zarr reads it."""
    folders = [path.parent for path in sorted(store.glob("[!.]*/*/zarr.json"))]
    return {
        str(folder.relative_to(store)): np.asarray(zarr.open_array(folder, mode="r")).tobytes()
        for folder in folders
    }
