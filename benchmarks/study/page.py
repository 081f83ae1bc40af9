"""The study's tables and chart, from whichever trials are finished."""

import json
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from benchmarks.study.trials import CHOICES, FUSIONS, MASKINGS, SEEDS
from micdrop.files import write_text

Metric = Callable[[dict[str, Any]], float]
MIOU, BOUNDARY = itemgetter("miou"), itemgetter("boundary_miou")
CONTROL = "fusion=none"
STAGES = {  # label: trial, phase
    "Source only": ("adapted", "source_only"),
    "Source only, as long as adapted": ("source-only", "source_only"),
    "The same, with no colour changes": ("no-recolouring", "source_only"),
    "Adapted": ("adapted", "baseline"),
    "Adapted for longer: the control": (CONTROL, "micdrop"),
    "MICDrop": ("micdrop", "micdrop"),
    **{name: (name, "micdrop") for name in MASKINGS + FUSIONS},
    "Target labels, RGB: the ceiling": ("ceiling", "source_only"),
}


def _mean_of(*classes: str) -> Metric:
    return lambda score: np.mean([score["per_class"][name]["iou"] for name in classes])


class Results:
    def __init__(self, out: Path) -> None:
        self.runs = {
            path.parent.name: json.loads(path.read_bytes())
            for path in out.glob("runs/*/study.json")
        }

    def __call__(self, trial: str, phase: str, condition: str, metric: Metric = MIOU) -> np.ndarray:
        """One value for each seed, NaN where there is none."""
        scores = [self.runs.get(f"{trial}_seed{s}", {}).get(f"{phase}/{condition}") for s in SEEDS]
        return np.array([metric(score) if score else np.nan for score in scores])


def _table(title: str, headers: list[str], rows: dict[str, list[np.ndarray]]) -> str:
    """Mean and sample deviation. A cell is blank until all of its seeds are in."""

    def cell(values: np.ndarray, header: str) -> str:
        sign = "+" if header.startswith("Over") else ""
        known = values.any() and not np.isnan(values).any()
        return f"{values.mean():{sign}.1f} ± {values.std(ddof=1):.1f}" if known else ""

    lines = [[label, *map(cell, row, headers)] for label, row in rows.items()]
    return f"## {title}\n\n" + tabulate(lines, ["", *headers], "github", disable_numparse=True)


def _streets(get: Results) -> list[str]:
    control, default = get(CONTROL, "micdrop", "test"), get("micdrop", "micdrop", "val")
    metrics = BOUNDARY, _mean_of("pole", "sign"), _mean_of("car", "bus")
    main = {
        label: [
            get(*model, "test"),
            get(*model, "test") - control,
            *(get(*model, "test", metric) for metric in metrics),
            *(get(*model, condition) for condition in ("coarse", "blank")),
        ]
        for label, model in STAGES.items()
    }
    headers = ["mIoU", "Over control", "Boundary", "Thin", "Large", "Coarse depth", "Blank depth"]
    choices = {name: get(name, "micdrop", "val") for name in ["micdrop", *CHOICES, "stereo-source"]}
    choices["statistics=student"] = get("micdrop", "micdrop", "student-statistics")
    return [
        _table("Rendered streets, test", headers, main),
        _table(
            "Open choices, val",
            ["mIoU", "Over the default"],
            {name: [values, values - default] for name, values in choices.items()},
        ),
    ]


def _real(get: Results, target: str) -> dict[str, np.ndarray]:
    return {
        "Source only": get(target, "source_only", "val"),
        "Source only, as long as adapted": get(f"{target}-source-only", "source_only", "val"),
        "Adapted": get(target, "baseline", "val"),
        "With depth": get(target, "micdrop", "val"),
    }


def _chart(panels: dict[str, dict[str, np.ndarray]], path: Path) -> None:
    rows = [len(panel) + 1 for panel in panels.values()]
    figure = Figure(figsize=(7, 0.3 * sum(rows) + 1), layout="constrained")
    grid = figure.subplots(len(panels), height_ratios=rows)
    for axes, (title, panel) in zip(grid, panels.items(), strict=True):
        for row, (label, values) in enumerate(panel.items()):
            with_depth = "=" in label or label in ("MICDrop", "With depth")
            colour = "#ea580c" if with_depth else "#2563eb"
            axes.plot(values, [row] * len(values), "o", color=colour, alpha=0.35, markersize=5)
            axes.plot(values.mean(), row, "|", color=colour, markersize=13, markeredgewidth=2.5)
        axes.set_yticks(range(len(panel)), list(panel))
        axes.set_ylim(len(panel) - 0.4, -0.6)
        axes.set_title(title, loc="left", size=11, weight="bold")
        axes.grid(color="#eee")
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("mIoU: seeds and their mean. Orange uses depth.")
    figure.savefig(path, dpi=110)


def write_page(out: Path) -> Path:
    get = Results(out)
    pairs = {"IDDA to Cityscapes": _real(get, "cityscapes"), "CamVid to dusk": _real(get, "dusk")}
    control = "Source only, as long as adapted"
    real = {
        label: [v for pair in pairs.values() for v in (pair[label], pair[label] - pair[control])]
        for label in pairs["CamVid to dusk"]
    }
    headers = [header for pair in pairs for header in (pair, "Over control")]
    parts = [*_streets(get), _table("Real images, held-out half", headers, real)]
    if (path := out / "depth.json").exists():
        rows = [[name, *row] for name, row in json.loads(path.read_bytes()).items()]
        headers = ["Frames", "sgbm: AbsRel", "within 1.25", "MonoDepth2: AbsRel", "within 1.25"]
        parts.append("## Depth\n\n" + tabulate(rows, headers, "github", floatfmt=".2f"))
    streets = {label: get(*model, "test") for label, model in STAGES.items()}
    _chart({"Rendered streets": streets} | pairs, out / "results.png")
    write_text(page := out / "results.md", "\n\n".join(parts) + "\n")
    return page
