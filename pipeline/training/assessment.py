"""What is measured of a finished phase: its score, some predictions and its latency."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from micdrop.images import resize, resize_labels, write_png
from micdrop.inference.model import Model
from micdrop.pipeline.classes import Legend
from micdrop.pipeline.engine import ranks
from micdrop.pipeline.progress import log
from micdrop.pipeline.report.failures import error_strip, worst_places
from micdrop.pipeline.scoring.models import labelled_rows, score_model, stored_frame
from micdrop.pipeline.scoring.scores import Score
from micdrop.pipeline.store.reader import Frames
from micdrop.pipeline.store.views import CELL, spread
from micdrop.pipeline.training.domains import Domains
from micdrop.pipeline.training.folder import Run
from micdrop.runtime import Runtime

PANELS = 4


def shown(domains: Domains) -> tuple[Frames, list[int]]:
    """The frames of the report's panels."""
    frames = domains.val[0] if domains.val else domains.targets[0].frames
    rows = labelled_rows(frames) if domains.val else range(len(frames))
    return frames, [rows[index] for index in spread(len(rows), PANELS)]


def assess(run: Run, phase: str, domains: Domains, runtime: Runtime) -> dict[str, Any]:
    """Of the saved file, so that these are the figures of what the user takes away."""
    model = Model.read(run.model_of(phase), runtime)
    score = score_model(model, domains.val) if domains.val else None
    if ranks.rank() > 0:
        return {}
    result: dict[str, Any] = {}
    if score:
        log.info(f"{phase}: {score.miou:.1f} mIoU on {score.caption}")
        score.save(run.tally(phase))
        worst = _draw_worst(run, phase, model, score, domains.val)
        result = {"score": score.as_json(), "caption": score.caption, "worst": worst}
    frames, rows = shown(domains)
    for row in rows:
        mask = model.segment(stored_frame(model, frames, row), frames.native_size(row).fit(CELL))
        write_png(run.preview(phase, row), mask, model.palette)
    timing = f"{frames.native_size(0)} on {runtime}"
    return result | {"latency": _latency(model, frames), "timing": timing}


def _draw_worst(
    run: Run, phase: str, model: Model, score: Score, val: Sequence[Frames]
) -> list[int]:
    """Save a strip of each of the worst frames. Returns the frames' places in the tally."""
    scored = [(frames, row) for frames in val for row in labelled_rows(frames)]
    places, card = worst_places(score, PANELS), model.card
    for number, (frames, row) in enumerate(scored[place] for place in places):
        size, store = frames.native_size(row).fit(CELL), frames.store
        table = Legend.of(card).table(store.manifest.classes, store.path)
        frame, truth = (
            stored_frame(model, frames, row),
            table[resize_labels(frames.label(row), size)],
        )
        image, mask = resize(frame.image, size), model.segment(frame, size)
        write_png(
            run.preview(phase, f"worst{number}"), error_strip(image, truth, mask, model.palette)
        )
    return places


def _latency(model: Model, frames: Frames) -> float:
    """Seconds for `predict` on a native frame, depth estimation included: the best of a few."""
    image = resize(frames.image(0), frames.native_size(0))
    views: dict[str, Any] = {}
    if model.card.depth:
        model.estimator_tensors = frames.store.estimator()
        stand_ins = {"right": np.roll(image, -8, axis=1), "depth": frames.stored_depth(0)}
        views = {name: view for name, view in stand_ins.items() if name == model.estimator.needs}
        model.estimator.load()
    times: list[float] = []
    # A GPU's first calls are slow, and say little.
    while len(times) < 8 and (sum(times) < 1 or model.runtime.device.type == "cuda"):
        start = time.perf_counter()
        model.predict(image, **views, depth_encoding="stored")
        times.append(time.perf_counter() - start)
    return min(times)
