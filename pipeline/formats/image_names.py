"""Which images on disk a file that labels many of them means by its names."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from micdrop.errors import InputError
from micdrop.pipeline.formats.label_format import LabelFormat
from micdrop.pipeline.patterns import normal
from micdrop.pipeline.yaml_files import forward_slashes


def _plain(path: str) -> str:
    return posixpath.normpath(normal(forward_slashes(path)))


def beside(index: Path, names: Collection[str], images: Mapping[str, str]) -> dict[str, str]:
    """By the ids of `images`, the names that are their paths from the index's folder."""
    folder = str(index.parent)
    named = {_plain(posixpath.join(folder, name)): name for name in names}
    return {id: name for id, path in images.items() if (name := named.get(_plain(path)))}


def resolve(
    index: Path, names: Collection[str], images: Mapping[str, str], kind: LabelFormat
) -> dict[str, str]:
    """By the ids of `images`, their names: as paths from the index, or else as ends of paths.

    Folders that all the names start with may be another machine's, and are dropped as needed.
    """
    if any(os.path.isfile(index.parent / _plain(name)) for name in names):  # noqa: PTH113 (never raises)
        return beside(index, names, images)
    by_file = defaultdict(list)
    for id, path in images.items():
        by_file[posixpath.basename(_plain(path))].append((id, _plain(path)))
    parts = {name: _plain(name).lstrip("/").split("/") for name in names}
    shared = len(os.path.commonprefix([each[:-1] for each in parts.values()]))  # noqa: RUF071
    for dropped in range(shared + 1):
        found: dict[str, str] = {}
        for name, each in parts.items():
            ending = "/".join(each[dropped:])
            ids = _ending_in(ending, by_file) or _ending_in(kind.other_name(ending), by_file)
            if len(ids) > 1:
                raise InputError(
                    f"{index} labels '{name}', which may be {images[ids[0]]} or {images[ids[1]]}. "
                    "Give each folder of images its own pattern and labels."
                )
            if ids and found.setdefault(ids[0], name) != name:
                raise InputError(
                    f"{images[ids[0]]} may be '{found[ids[0]]}' or '{name}' in {index}."
                )
        if found:
            return found
    return {}


def _ending_in(ending: str, by_file: Mapping[str, list[tuple[str, str]]]) -> list[str]:
    alike = by_file.get(posixpath.basename(ending), [])
    return [id for id, path in alike if path.endswith(f"/{ending}")]
