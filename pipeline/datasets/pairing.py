"""Finding the files that a split's patterns match, and giving each image its partners."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from micdrop.depth.encodings import DEPTH_SUFFIXES
from micdrop.errors import InputError
from micdrop.images import FOREIGN_SUFFIXES, IMAGE_SUFFIXES
from micdrop.pipeline.datasets.dataset import Split
from micdrop.pipeline.datasets.exclusions import video_of
from micdrop.pipeline.formats import airsim, image_names, timestamps
from micdrop.pipeline.formats.labels import LABEL_FORMATS, format_of
from micdrop.pipeline.patterns import Pattern, normal
from micdrop.video import VIDEO_SUFFIXES

SUFFIXES = {  # what a pattern's final .* stands for
    # Photos that we cannot read are matched too, so that they are named and not passed over.
    "images": IMAGE_SUFFIXES + VIDEO_SUFFIXES + FOREIGN_SUFFIXES,
    "labels": IMAGE_SUFFIXES,
    "right": IMAGE_SUFFIXES + VIDEO_SUFFIXES,
    "depth": DEPTH_SUFFIXES,
}


class Source(NamedTuple):
    """Where one view of a frame lies. Paths are text, which a million frames can afford."""

    path: str
    # An array's key in an HDF5 file, the left or right half of a picture, or the image's
    # entry in a file that labels many.
    part: str = ""
    format: str | None = None  # of a label that names its classes

    @property
    def file(self) -> Path:
        return Path(self.path)

    @property
    def is_video(self) -> bool:
        return self.path.lower().endswith(VIDEO_SUFFIXES)


class Entry(NamedTuple):
    """A partner's file with its own id, or an index with its name for one image."""

    path: str
    id: str


# All that a pattern offers; and what pairs, after the id that the images' own pattern gives.
Pairs = tuple[dict[Entry, Source], list[tuple[str, Entry]]]


class Finder:
    """It remembers what it has found, so that each folder is listed and each index parsed once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._files: dict[tuple[str, str], dict[str, str]] = {}
        self._indexes: dict[Path, dict[str, str]] = {}

    def pattern(self, text: str, kind: str) -> Pattern:
        return Pattern(text, self.root, SUFFIXES[kind])

    def files(self, text: str, kind: str) -> dict[str, str]:
        if (text, kind) not in self._files:
            self._files[text, kind] = self.pattern(text, kind).find()
        return self._files[text, kind]

    def index(self, path: Path, format: str) -> dict[str, str]:
        if path not in self._indexes:
            self._indexes[path] = LABEL_FORMATS[format].index(path)
        return self._indexes[path]

    def _ids(self, split: Split, text: str) -> dict[str, str]:
        """The split's ids, by the pattern's own. Those of several patterns could clash."""
        files = self.files(text, "images")
        if not split.has_several_patterns:
            return {id: id for id in files}
        paths = {id: normal(os.path.relpath(path, self.root)) for id, path in files.items()}
        return {id: path.replace("../", "").rpartition(".")[0] for id, path in paths.items()}

    def images(self, split: Split) -> dict[str, Source]:
        """Images and videos, by id."""
        found: dict[str, Source] = {}
        for text, _ in split.patterns("images"):
            key, files = self.pattern(text, "images").key, self.files(text, "images")
            for own_id, id in self._ids(split, text).items():
                _add(found, id, Source(files[own_id], key))
        return found

    def partners(self, split: Split, kind: str) -> tuple[dict[str, Source], set[str]]:
        """The files of `kind` by their images' ids, and the ids of those that have no image."""
        found: dict[str, Source] = {}
        offered: set[Entry] = set()
        owners: dict[Entry, str] = {}
        for images, text in split.patterns(kind):
            ids = self._ids(split, images)
            sources, entries = self._pair(split, images, text, kind)
            offered.update(sources)
            for own_id, entry in entries:
                video, _, number = own_id.rpartition("/")
                id = ids.get(own_id) or f"{ids[video]}/{number}"
                _add(found, id, sources[entry])
                # A slower sensor may serve two frames, but a label is of one.
                if owners.setdefault(entry, id) != id and (kind == "labels" or not split.max_gap):
                    raise InputError(
                        f"{entry.path} would pair with both '{owners[entry]}' and '{id}'. Give "
                        "each pattern of images its own partners, or lower max_gap."
                    )
        return found, {entry.id for entry in offered - owners.keys()}

    def _pair(self, split: Split, images_text: str, text: str, kind: str) -> Pairs:
        images, files = self.files(images_text, "images"), self.files(text, kind)
        pattern, own = self.pattern(text, kind), self.pattern(images_text, "images")
        format = None
        if kind == "labels" and files:
            example = next((files[id] for id in images if id in files), min(files.values()))
            format = split.label_format or format_of(Path(example))
        if format and LABEL_FORMATS[format].indexed:
            # {town}/labels.json labels only the images of its own {town}.
            scoped = set() < set(pattern.names) <= set(own.names)
            return self._pair_by_index(images, files, format, scoped)

        if split.max_gap:
            paths = timestamps.pair(images, files, split.max_gap)
        elif split.pair_by == "airsim":
            paths = airsim.pair(images, files)
        elif pattern.is_one_file and own.is_one_file:
            paths = dict(zip(images, files.values(), strict=False))
        else:
            videos = {id for id, path in images.items() if Source(path).is_video}
            paths = {id: files[id] for id in files if id in images or video_of(id) in videos}
        entries = {path: Entry(path, id) for id, path in files.items()}
        sources = {entry: Source(entry.path, pattern.key, format) for entry in entries.values()}
        return sources, [(id, entries[path]) for id, path in paths.items()]

    def _pair_by_index(
        self, images: Mapping[str, str], files: Mapping[str, str], format: str, scoped: bool
    ) -> Pairs:
        sources: dict[Entry, Source] = {}
        pairs = []
        for scope, path in files.items():
            parts = self.index(Path(path), format)
            sources |= {Entry(path, name): Source(path, parts[name], format) for name in parts}
            start = f"{scope}/" if scoped else ""
            own = {id: image for id, image in images.items() if f"{id}/".startswith(start)}
            names = image_names.resolve(Path(path), parts, own, LABEL_FORMATS[format])
            pairs += [(id, Entry(path, name)) for id, name in names.items()]
        return sources, pairs


def _add(found: dict[str, Source], id: str, source: Source) -> None:
    if found.setdefault(id, source) != source:
        raise InputError(
            f"{found[id].path} and {source.path} are both for the frame '{id}'. "
            "Remove one, or make the patterns stricter."
        )
