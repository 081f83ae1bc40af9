"""The study's tables and chart, from whichever trials are finished."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from benchmarks.study.trials import SEEDS
from micdrop.files import write_text

PAIRS = {
    "kitti": "Streets to KITTI",
    "nyu": "NYU, labelled to unlabelled",
    "cityscapes": "IDDA to Cityscapes",
    "dusk": "CamVid, day to dusk",
}


class Row(NamedTuple):
    label: str
    phase: str
    control: str | None = None  # the phase that it is fairly compared with
    variant: str = ""  # what follows the pair in its trial's name


ROWS = [
    Row("Source only, 120 steps", "source_only"),
    Row("Source only, as long", "control"),
    Row("Adapted", "baseline", "control"),
    Row("With depth", "micdrop", "baseline"),
    Row("With depth, no mask", "micdrop", "baseline", "-unmasked"),
    Row("With depth, the paper's mask", "micdrop", "baseline", "-paper-mask"),
    Row("The final model, on all frames", "whole"),
]


def _scores(out: Path, trial: str, phase: str) -> np.ndarray:
    """(2, seeds): mIoU and Boundary mIoU, NaN where there is none."""
    values = np.full((2, len(SEEDS)), np.nan)
    for seed in SEEDS:
        path = out / "runs" / f"{trial}_seed{seed}" / "study.json"
        score = json.loads(path.read_bytes()).get(phase) if path.exists() else None
        if score:
            values[:, seed] = score["miou"], score["boundary_miou"]
    return values


def spread(values: np.ndarray, sign: str = "") -> str:
    return f"{values.mean():{sign}.1f} ± {values.std(ddof=1):.1f}"


def _table(out: Path, pair: str) -> str:
    """A row appears once all of its seeds are in."""
    lines = []
    for row in ROWS:
        values = _scores(out, pair + row.variant, row.phase)
        if np.isnan(values).any():
            continue
        gains = values - _scores(out, pair, row.control) if row.control else None
        line = [row.label]
        for metric in range(2):
            line += [spread(values[metric]), "" if gains is None else spread(gains[metric], "+")]
        lines.append(line)
    headers = ["", "mIoU", "Over its control", "Boundary mIoU", "Over its control"]
    return f"### {PAIRS[pair]}\n\n" + tabulate(lines, headers, "github", disable_numparse=True)


def _chart(out: Path, path: Path) -> None:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    for axes, (pair, title) in zip(figure.subplots(2, 2).flat, PAIRS.items(), strict=True):
        found = {row: _scores(out, pair + row.variant, row.phase)[0] for row in ROWS[:-1]}
        found = {row: values for row, values in found.items() if not np.isnan(values).all()}
        for place, (row, values) in enumerate(found.items()):
            colour = "#ea580c" if row.phase == "micdrop" else "#2563eb"
            axes.plot(values, [place] * len(values), "o", color=colour, alpha=0.35, markersize=5)
            axes.plot(values.mean(), place, "|", color=colour, markersize=13, markeredgewidth=2.5)
        axes.set_yticks(range(len(found)), [row.label for row in found])
        axes.set_ylim(max(1, len(found)) - 0.4, -0.6)
        axes.set_title(title, loc="left", size=11, weight="bold")
        axes.grid(color="#eee")
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("mIoU: seeds and their mean. Orange uses depth.", size=10)
    figure.savefig(path, dpi=100)


def write_page(out: Path) -> Path:
    _chart(out, out / "results.png")
    page = out / "results.md"
    write_text(page, "\n\n".join(_table(out, pair) for pair in PAIRS) + "\n")
    return page
