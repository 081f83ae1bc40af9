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
        legend = _with_unlearned(_legend(masks.values(), own), own, skip)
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


def _legend(masks: Iterable[Path], own: Legend) -> Legend:
    """That of `micdrop-predict`'s masks. Any other has the data set's `own` train ids."""
    found: dict[tuple[str, ...], tuple[Legend, Path]] = {}
    notes = {read_note(path, "legend"): path for path in masks}
    for note in sorted(notes, key=bool):  # a model's goes last, since it says more
        try:
            legend = Legend.model_validate_json(note) if note else own
        except ValueError:
            raise InputError(f"The list of classes in {notes[note]} is damaged.") from None
        found[legend.classes] = legend, notes[note]
    (legend, path), *others = found.values()
    if others:
        raise InputError(
            f"{path} and {others[0][1]} number their classes differently. Masks of micdrop-predict "
            "name their model's. Any other, or one saved anew, is taken to have the data set's."
        )
    return legend


def _with_unlearned(legend: Legend, own: Legend, skip: Sequence[str]) -> Legend:
    """Add the data set's classes that the model lacks, unless it may have them by another name."""
    theirs = dict.fromkeys(legend.renames.get(name, name) for name in own.classes)
    lacking = [name for name in theirs if name and name not in legend.classes]
    spare = [name for name in legend.classes if name not in theirs]
    if spare and (unclear := [name for name in lacking if name not in skip]):
        raise InputError(
            f"Classes match by name. The data set has {first_few(unclear)}, and the masks' model "
            f"has {first_few(spare)} instead. Rename them in the data set file, or --skip them."
        )
    return legend.replace(classes=(*legend.classes, *lacking))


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
