"""Naming frames to leave out: as SPLIT/ID, or by an id that only one split has."""

import re
from collections.abc import Collection, Mapping

from micdrop.errors import InputError
from micdrop.pipeline.patterns import normal

Excluded = set[tuple[str, str]]  # split and id


def video_of(id: str) -> str | None:
    """The id of the video that a frame of this id would come from."""
    match = re.fullmatch(r"(.+)/\d{6,}", id)
    return match[1] if match else None


def is_among(id: str, ids: Collection[str]) -> bool:
    """A video's id stands for all its frames."""
    return id in ids or video_of(id) in ids


def in_split(excluded: Excluded, split: str) -> set[str]:
    return {id for name, id in excluded if name == split}


def splits_with(id: str, ids: Mapping[str, Collection[str]]) -> list[str]:
    return [split for split in ids if is_among(id, ids[split])]


def find_frame(name: str, ids: Mapping[str, Collection[str]]) -> tuple[str, str] | None:
    """The split and id that `name` means, given each split's `ids`."""
    name = normal(name)
    split, _, id = name.partition("/")
    if is_among(id, ids.get(split, ())):
        return split, id
    splits = splits_with(name, ids)
    if len(splits) > 1:
        choices = " or ".join(f"{split}/{name}" for split in splits)
        raise InputError(f"Several splits have the id {name}. Name the one you mean: {choices}.")
    return (splits[0], name) if splits else None
