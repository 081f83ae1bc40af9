"""The demo's recipe, trained in bf16 and in float32 from the same seeds.

micdrop-demo --out demo && python -m benchmarks.precision demo
"""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from dask.system import CPU_COUNT
from tabulate import tabulate

import micdrop
from benchmarks.study.page import spread
from benchmarks.study.trials import start_worker

SEEDS = range(5)


def scores(demo: Path, precision: str, seed: int) -> dict[str, float]:
    """Each phase's mIoU."""
    run = micdrop.train(
        "streets",
        source=demo / "stores/simulator",
        target=demo / "stores/camera",
        out=demo / f"{precision}_seed{seed}",
        settings=[f"seed={seed}", "val_every=0"],
        precision=precision,
    )
    return {phase: score["miou"] for phase, score in run.scores.items()}


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"  # in the workers, since the thread count changes rounding
    with ProcessPoolExecutor(CPU_COUNT, get_context("spawn"), start_worker) as pool:
        started = [
            pool.map(partial(scores, Path(sys.argv[1]), precision), SEEDS)
            for precision in ("bf16", "float32")
        ]
        bf16, float32 = map(list, started)
    rows = []
    for phase in bf16[0]:
        low, full = (np.array([run[phase] for run in runs]) for runs in (bf16, float32))
        rows.append([phase, spread(low), spread(full), spread(low - full)])
    print(tabulate(rows, ["mIoU", "bf16", "float32", "Difference, seed by seed"], "github"))
