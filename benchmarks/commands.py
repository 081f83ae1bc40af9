"""Every command from start to exit, on small, many and large inputs, with the `tiny` recipe.

python -m benchmarks.commands
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

import micdrop
from benchmarks import toy
from benchmarks.scale import measure
from micdrop.config import Size
from micdrop.images import resize_labels, write_png

CASES = [(10, Size(64, 64), 2), (10_000, Size(64, 64), 2), (2, Size(3840, 2160), 150)]


def column(folder: Path, frames: int, size: Size, classes: int) -> dict[str, str]:
    data, store, run = folder / "data", folder / "store", folder / "run"
    rng = np.random.default_rng(0)
    for index in range(frames):
        image, _, depth = toy.frame(rng, *size)
        label = resize_labels(rng.integers(classes, size=(16, 16), dtype=np.uint8), size)
        for kind, array in (("rgb", image), ("seg", label), ("depth", depth)):
            write_png(data / kind / f"{index:05d}.png", array)
    settings = [f"source={store}", f"target={store}", "baseline.steps=5", "micdrop.steps=5"]
    settings += ["source_size=1024x1024", "target_size=1024x1024"] * (size.width > 1024)
    commands = {
        "train --help": ["train", "--help"],
        "prep init": ["prep", "init", data],
        "prep depth": ["prep", "depth", "--dataset", data / "dataset.yaml", "--out", store],
        "prep verify": ["prep", "verify", store],
        "prep show": ["prep", "show", store],
        "prep export": ["prep", "export", store, "--to", folder / "store.h5"],
        "train, 10 steps": [
            "train",
            "--manifest",
            "tiny",
            "--out",
            run,
            *(f"--set={s}" for s in settings),
        ],
        "eval": ["eval", run, "--split", "train"],
        "predict": [
            "predict",
            run,
            data / "rgb",
            "--depth",
            data / "depth",
            "--out",
            folder / "masks",
        ],
    }
    cells = {}
    for name, (program, *arguments) in commands.items():
        seconds, *_ = measure(toy.command(f"micdrop-{program}", *arguments))
        cells[name] = f"{seconds:.2f} s"
    model = micdrop.load(run)
    model.predict(image, depth=depth)
    start = time.perf_counter()
    model.predict(image, depth=depth)
    return cells | {"Model.predict, warm": f"{time.perf_counter() - start:.3f} s"}


if __name__ == "__main__":
    table: dict[str, list[str]] = {}
    for frames, size, classes in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            cells = column(Path(scratch), frames, size, classes)
        table |= {"": [*cells], f"{frames} frames, {size}, {classes} classes": [*cells.values()]}
    print(tabulate(table, "keys", "github"))
