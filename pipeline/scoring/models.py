"""Scoring a model on stores, at the labels' native size."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from micdrop import metrics
from micdrop.config import Size
from micdrop.errors import InputError
from micdrop.inference.frames import StoredFrame
from micdrop.inference.model import Model
from micdrop.pipeline.classes import Legend
from micdrop.pipeline.engine import ranks
from micdrop.pipeline.prefetch import ahead, in_background
from micdrop.pipeline.progress import bar
from micdrop.pipeline.scoring.scores import Score, check_class_names, refuse_unlabelled
from micdrop.pipeline.scoring.tally import Tally
from micdrop.pipeline.store.reader import Frames
from micdrop.pipeline.store.views import spread


def labelled_rows(frames: Frames) -> list[int]:
    unlabelled = set(frames.unlabelled)
    return [row for row, id in enumerate(frames.ids) if id not in unlabelled]


def stored_frame(model: Model, frames: Frames, row: int) -> StoredFrame:
    depth = frames.depth(row) if model.card.depth else None
    return StoredFrame(frames.image(row), depth, frames.native_size(row))


def score_model(
    model: Model, splits: Sequence[Frames], skip: Sequence[str] = (), most: int | None = None
) -> Score:
    """Pooled over the labelled frames of `splits`, or over at `most` so many of each, evenly apart.

    Under torchrun each rank takes its part.
    """
    legend = Legend.of(model.card)
    check_class_names(skip, model.classes)
    total = sum(len(frames) for frames in splits)
    labelled = sum(len(labelled_rows(frames)) for frames in splits)
    refuse_unlabelled(labelled, f"The split '{splits[0].name}' of {splits[0].store.path}")
    for frames in splits:
        check_suits(model, frames)
    tables = [legend.table(frames.store.manifest.classes, frames.store.path) for frames in splits]
    tally = Tally.join([_count(model, *each, most) for each in zip(splits, tables, strict=True)])
    return Score(
        classes=model.classes,
        tally=Tally(tally.ids, *map(ranks.total, tally[1:])),
        split=splits[0].name,
        unlabelled=total - labelled,
        left_out=legend.unscored(tables, skip),
        origin=model.origin,
        seed=model.card.seed,
    )


def check_suits(model: Model, frames: Frames) -> None:
    """Refuse frames that are too small for the model, or that lack its kind of depth."""
    card, store = model.card, frames.store
    frames.check_size(card.size or card.stored_size)
    theirs = store.manifest.depth
    if card.depth and not (theirs and card.depth.matches(theirs)):
        raise InputError(
            f"The model learned depth from {card.depth}, and {store.path} has {theirs or 'none'}. "
            "Prepare the store by the model's recipe, or score the run's baseline.safetensors."
        )


def _count(model: Model, frames: Frames, table: np.ndarray, most: int | None) -> Tally:
    classes = len(model.classes)
    every = labelled_rows(frames)
    every = [every[place] for place in spread(len(every), most)] if most else every
    places = range(ranks.rank(), len(every), ranks.count())
    rows = [every[place] for place in places]
    loaded = ahead(lambda row: (stored_frame(model, frames, row), table[frames.label(row)]), rows)
    batches = in_background(model.batches(loaded, lambda pair: pair[0]))

    def segment(batch: list[tuple[StoredFrame, np.ndarray]]) -> Iterator[tuple[np.ndarray, ...]]:
        stored, truths = zip(*batch, strict=True)
        masks = model.segment_batch(stored, [Size.of(truth) for truth in truths])
        return zip(truths, masks, strict=True)

    def count(pairs: Iterator[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
        return [metrics.contingency(truth, mask, classes) for truth, mask in pairs]

    counted = chain.from_iterable(ahead(count, map(segment, batches)))
    progress = bar(counted, total=len(rows), desc="scoring", unit="frame", leave=False)
    return Tally.of([frames.ids[row] for row in every], classes, zip(places, progress, strict=True))
