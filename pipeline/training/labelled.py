"""The target frames whose labels train: those that a store holds, and a labelling tool's."""

import fnmatch
import shutil
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from micdrop.config import MAX_CLASSES, Class, Size
from micdrop.errors import InputError
from micdrop.files import expand
from micdrop.images import resize_labels
from micdrop.pipeline.datasets.exclusions import video_of
from micdrop.pipeline.formats.label_format import LabelFormat
from micdrop.pipeline.formats.labels import LABEL_FORMATS, format_of
from micdrop.pipeline.patterns import normal, walk
from micdrop.pipeline.scoring.models import labelled_rows
from micdrop.pipeline.store.reader import Frames
from micdrop.pipeline.training.manifest import LabelledTarget

MASKS = "SegmentationClass"  # the folder of CVAT's masks
Place = tuple[int, int]  # which of the targets, and the row in it


class Label(NamedTuple):
    """What is known of one frame's label before the model's classes are."""

    classes: Sequence[Class | None]  # by the label's values; None is ignored
    pixels: np.ndarray  # of each of those
    exported: bytes | None = None  # compressed, at the frame's native size; None is the store's

    @property
    def shown(self) -> list[Class]:
        return [entry for entry, n in zip(self.classes, self.pixels, strict=True) if entry and n]

    def read(self, frames: Frames, row: int) -> np.ndarray:
        """(H, W) uint8 places in `classes`."""
        if self.exported is None:
            return frames.label(row)
        values = np.frombuffer(zlib.decompress(self.exported), np.uint8)
        return values.reshape(frames.native_size(row).shape)


def find_labels(config: LabelledTarget, targets: Sequence[Frames]) -> dict[Place, Label]:
    """An export's label of a frame replaces the store's, and an earlier export's."""
    labels: dict[Place, Label] = {}
    counts = cache(Frames.class_counts)  # which a store with no classes lacks
    for target, row in _listed(config.frames, targets):
        frames = targets[target]
        labels[target, row] = Label(frames.store.manifest.classes, counts(frames)[row])
    for export in config.exports:
        labels |= _read_export(expand(export), targets)
    return labels


def _by_id(targets: Sequence[Frames], labelled: bool = False) -> dict[str, list[Place]]:
    places = defaultdict(list)
    for target, frames in enumerate(targets):
        for row in labelled_rows(frames) if labelled else range(len(frames)):
            places[frames.ids[row]].append((target, row))
    return dict(places)


def _listed(names: Sequence[str], targets: Sequence[Frames]) -> Iterator[Place]:
    """Each name is an id, a video's id, a shell pattern or `all`."""
    places = _by_id(targets, labelled=True)
    for name in map(normal, names):
        if name in places:
            found = places[name]
        else:
            ids = fnmatch.filter(places, "*" if name == "all" else name)
            ids = ids or [id for id in places if video_of(id) == name]
            found = [place for id in ids for place in places[id]]
        if not found or len(places.get(name, ())) > 1:
            raise InputError(
                f"labelled_target.frames: the target's train split has {len(found) or 'no'} "
                f"labelled frames with the id {name}, and needs one. If you have added labels, "
                "run micdrop-prep depth again."
            )
        yield from found


def _read_export(path: Path, targets: Sequence[Frames]) -> dict[Place, Label]:
    if not path.exists():
        raise InputError(f"labelled_target.exports: {path} does not exist.")
    places, labels = _by_id(targets), {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, kind, file, part in _entries(_unpacked(path, Path(scratch))):
            target, row = place = _frame_named(name, kind, places, path)
            if place in labels:
                raise InputError(f"{path} labels the frame {targets[target].ids[row]} twice.")
            labels[place] = _read(kind, file, part, targets[target].native_size(row), name)
    if not labels:
        raise InputError(
            f"{path} holds no labels. Export 'Segmentation mask 1.1' or 'COCO 1.0' from CVAT, "
            "or JSON from Label Studio once its tasks are submitted."
        )
    return labels


def _unpacked(path: Path, scratch: Path) -> Path:
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return path
    try:
        with zipfile.ZipFile(path) as archive:
            # The photos are not needed, and may be large.
            wanted = [item for item in archive.infolist() if "JPEGImages/" not in item.filename]
            if sum(item.file_size for item in wanted) > shutil.disk_usage(scratch).free:
                raise InputError(f"{path} is too large to unpack. Export it without the images.")
            archive.extractall(scratch / path.name, wanted)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(f"{path} cannot be unpacked: {error}") from None
    return scratch / path.name


def _entries(path: Path) -> Iterator[tuple[str, LabelFormat, Path, str]]:
    """Each labelled image's name, and the format, file and part that hold its label."""
    for name in walk(path) if path.is_dir() else [""]:
        file = path / name
        if (mask := f"/{name}".partition(f"/{MASKS}/")[2]).endswith(".png"):
            yield mask, LABEL_FORMATS["class-list"], file, ""
        elif file.suffix.lower() == ".json":
            kind = LABEL_FORMATS[str(format_of(file))]
            if kind.indexed:
                yield from ((image, kind, file, part) for image, part in kind.index(file).items())


def _frame_named(name: str, kind: LabelFormat, places: dict[str, list[Place]], path: Path) -> Place:
    """The frame whose id the image's path ends in, the longest first."""
    for spelling in (name, kind.other_name(name)):
        parts = PurePosixPath(normal(spelling).rpartition(".")[0]).parts
        for id in ("/".join(parts[first:]) for first in range(len(parts))):
            if len(places.get(id, ())) > 1:
                raise InputError(f"{path} labels '{name}', and several targets have the id {id}.")
            if id in places:
                return places[id][0]
    raise InputError(
        f"{path} labels '{name}', which is no frame of the target's train split. "
        f"Images are named by their ids, such as {next(iter(places))}.png."
    )


def _read(kind: LabelFormat, file: Path, part: str, size: Size, name: str) -> Label:
    indices, names = kind.read(file, part, size)
    Size.of(indices).check_aspect(size, f"The label of {name} in {file.name}", "its frame")
    if len(names) > MAX_CLASSES:
        raise InputError(f"The label of {name} has {len(names)} classes, over {MAX_CLASSES}.")
    values = resize_labels(indices.astype(np.uint8), size)
    classes = [Class.parse({"name": each}, file.name) if each else None for each in names]
    pixels = np.bincount(values.ravel(), minlength=len(classes))
    return Label(classes, pixels, zlib.compress(values.tobytes(), 1))
