"""A store's rows: what scanning learns of each sample's files, and reading them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from micdrop.config import IGNORE, Size
from micdrop.depth.estimator import Views
from micdrop.errors import InputError
from micdrop.files import digest, sha256
from micdrop.orientation import UPRIGHT
from micdrop.pipeline.datasets.dataset import PARTNERS, DatasetFile
from micdrop.pipeline.datasets.pairing import Source
from micdrop.pipeline.datasets.reading import SampleReader
from micdrop.pipeline.datasets.samples import Sample
from micdrop.pipeline.formats.labels import LABEL_FORMATS
from micdrop.pipeline.progress import bar
from micdrop.pipeline.store.workers import Workers, threads

UNREADABLE = Size(1, 1)  # stands in until the file's own task reports it
SCAN_ROWS = 128  # in one task


class Turns(NamedTuple):
    """The EXIF orientations that lay a frame's other files on its image."""

    labels: int = UPRIGHT
    right: int = UPRIGHT
    depth: int = UPRIGHT


class Row(NamedTuple):
    sample: Sample
    native: Size
    label_size: Size
    hashes: tuple[str, ...]  # of the image, label, right view and depth file; "" if there is none
    deep: bool  # whether the image has more than 8 bits
    turns: Turns

    def label(self, reader: SampleReader) -> np.ndarray:
        """(H, W) uint8 train ids; all ignored if the frame is unlabelled."""
        if self.sample.label is None or self.native == UNREADABLE:  # the image's task reports that
            return np.full(self.label_size.shape, IGNORE, np.uint8)
        return reader.label(self.sample)

    def views(self, reader: SampleReader, size: Size, image: np.ndarray | None = None) -> Views:
        """What an estimator takes to make a map of `size`. The `image` is read unless given."""
        image = reader.image(self.sample) if image is None else image
        return Views(size, image, reader.right(self.sample), reader.depth(self.sample))


def size_or_stand_in(measure: Callable[[Sample], Size], sample: Sample) -> Size:
    try:
        return measure(sample)
    except InputError:
        return UNREADABLE


def scan(name: str, samples: Sequence[Sample], file: DatasetFile, workers: Workers) -> list[Row]:
    """Read every file's header and hash. Contents, not dates, decide what must be redone."""
    rows, shared = [], cache(lambda value: value)  # most frames have one size: keep it once
    jobs = (samples[first : first + SCAN_ROWS] for first in range(0, len(samples), SCAN_ROWS))
    by_id = {sample.id: sample for sample in samples}
    with bar(total=len(samples), desc=f"{name}: scanning", unit="frame", leave=False) as progress:
        for measured in workers.map(partial(_measure_all, file), jobs):
            rows += [
                Row(by_id[sample.id], shared(native), shared(label), hashes, deep, shared(turns))
                for sample, native, label, hashes, deep, turns in measured
            ]
            progress.update(len(measured))
    return sorted(rows, key=lambda row: row.sample.id)


def _measure_all(file: DatasetFile, samples: Sequence[Sample]) -> list[Row]:
    with ThreadPoolExecutor(threads()) as pool:
        return list(pool.map(partial(_measure, file), samples))


def _measure(file: DatasetFile, sample: Sample) -> Row:
    reader = SampleReader(file)
    native = size_or_stand_in(reader.size, sample)
    turns = Turns(*(reader.turn(sample, kind) for kind in PARTNERS))
    label_size = size_or_stand_in(reader.label_size, sample) if sample.label else native
    deep = native != UNREADABLE and reader.is_deep(sample)
    hash_file = cache(_hash_file)  # one file may hold all views
    hashes = tuple(_hash(source, hash_file) if source else "" for source in sample.sources)
    return Row(sample, native, label_size, hashes, deep, turns)


def _hash(source: Source, hash_file: Callable[[Path], str]) -> str:
    """Of all that decides the view. An entry stands for its index, so an edit redoes one frame."""
    if not source.format:
        whole = hash_file(source.file)
        return digest(whole, source.part) if source.part else whole
    kind = LABEL_FORMATS[source.format]
    if kind.indexed:
        return digest(source.format, source.part)
    try:
        class_list = kind.class_list(source.file)
    except InputError:
        return "unreadable"
    return digest(source.format, hash_file(source.file), class_list and hash_file(class_list))


def _hash_file(path: Path) -> str:
    try:
        return sha256(path)[:32]
    except OSError:
        return "unreadable"
