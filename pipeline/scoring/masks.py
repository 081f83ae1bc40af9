"""Scoring masks that any tool predicted. This needs no torch."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from dask.system import CPU_COUNT

from micdrop import metrics
from micdrop.config import IGNORE, Size
from micdrop.errors import InputError, first_few
from micdrop.images import read_note, read_values
from micdrop.pipeline.classes import Legend
from micdrop.pipeline.datasets.dataset import Dataset
from micdrop.pipeline.datasets.palettes import palette_conflict
from micdrop.pipeline.datasets.reading import SampleReader
from micdrop.pipeline.datasets.samples import Sample, find_samples, mask_names
from micdrop.pipeline.prefetch import ahead
from micdrop.pipeline.progress import bar
from micdrop.pipeline.scoring.scores import Recipe, Score, check_class_names, refuse_unlabelled
from micdrop.pipeline.scoring.tally import Tally


def score_masks(folder: Path, dataset: Dataset, split: str, skip: Sequence[str]) -> Score:
    """Score a folder of PNG masks of train ids, which lie as their images do.

    The ids are the data set's, unless the masks carry the legend of a model.
    """
    with tempfile.TemporaryDirectory() as scratch:  # for the frames of videos
        every = find_samples(dataset, [split], frames=Path(scratch))[split]
        samples = [sample for sample in every if sample.label]
        refuse_unlabelled(len(samples), f"The split '{split}'")
        masks, reader = _find_masks(folder, dataset, split, samples), SampleReader(dataset.file)
        own = Legend(classes=tuple(entry.name for entry in dataset.file.classes))
        legend = _legend(masks.values()) or own
        classes, table = list(legend.classes), legend.table(dataset.file.classes, dataset.name)
        check_class_names(skip, classes)
        labels = [sample.label_source for sample in samples if sample.label_source]
        dataset.file.check_palettes([label.file for label in labels if not label.format])

        def count(sample: Sample) -> np.ndarray:
            truth = table[reader.label(sample)]
            return metrics.contingency(truth, _read(masks[sample.id], truth, classes), len(classes))

        counted = ahead(count, samples, CPU_COUNT)
        tables = bar(counted, total=len(samples), desc="scoring", unit="frame")
        tally = Tally.of([sample.id for sample in samples], len(classes), enumerate(tables))
    return Score(
        classes=classes,
        tally=tally,
        split=split,
        unlabelled=len(every) - len(samples),
        left_out=legend.unscored([table], skip),
        origin=f"masks in {folder.resolve().name}",
        recipe=Recipe(dataset.name),
    )


def _find_masks(
    folder: Path, dataset: Dataset, split: str, samples: Sequence[Sample]
) -> dict[str, Path]:
    names = mask_names(dataset, split, samples)
    masks = {sample.id: folder / name for name, sample in names.items()}
    if missing := [path for path in masks.values() if not path.is_file()]:
        raise InputError(f"{len(missing)} of {len(masks)} masks are missing: {first_few(missing)}.")
    if conflict := palette_conflict(list(masks.values())):
        raise InputError(
            f"The masks' palettes differ: {conflict}. So their indices may not be train ids. "
            "Save them as grey PNG files, or all with one palette."
        )
    return masks


def _legend(masks: Iterable[Path]) -> Legend | None:
    """That of `micdrop-predict`. A mask that has lost it in an editor keeps the others'."""
    found = {note: path for path in masks if (note := read_note(path, "legend"))}
    if len(found) > 1:
        first, second, *_ = found.values()
        raise InputError(f"{first} and {second} are of models with different classes.")
    if not found:
        return None
    ((note, path),) = found.items()
    try:
        return Legend.model_validate_json(note)
    except ValueError:
        raise InputError(f"The list of classes in {path} is damaged.") from None


def _read(path: Path, truth: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """(H, W) uint8 train ids, like `truth`."""
    mask = read_values(path)
    if mask.shape != truth.shape:
        raise InputError(
            f"{path} must be a grey or palette PNG of {Size.of(truth)}, like its label, "
            f"and has the shape {mask.shape}."
        )
    strange = (mask >= len(classes)) & (mask != IGNORE)
    if strange.any():
        raise InputError(
            f"{path} has the value {mask[strange][0]}, but train ids are 0 to "
            f"{len(classes) - 1}. Does it hold the data set's raw ids?"
        )
    if len(classes) == 2 and not (mask == 1).any() and (mask[truth != IGNORE] == IGNORE).any():
        raise InputError(
            f"{path} has the value 255, which means no prediction. "
            f"Save '{classes[1]}' as its train id, 1."
        )
    return mask.astype(np.uint8)
