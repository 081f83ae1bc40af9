"""Which frames a store is to hold: those of the data set, less the ones left out now or before."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from micdrop.errors import InputError, first_few
from micdrop.files import printable
from micdrop.pipeline.datasets.dataset import Dataset
from micdrop.pipeline.datasets.exclusions import (
    Excluded,
    find_frame,
    in_split,
    splits_with,
    video_of,
)
from micdrop.pipeline.datasets.samples import Listing, Sample
from micdrop.pipeline.progress import log
from micdrop.pipeline.store.history import PlanRecord


class Selection(NamedTuple):
    listing: Listing
    by_option: Excluded  # which the store remembers
    by_file: Excluded

    @property
    def excluded(self) -> Excluded:
        return self.by_option | self.by_file

    def samples(self, partner: str | None, frames: Path) -> dict[str, list[Sample]]:
        """With labels and the `partner` that the estimator needs. Videos unpack into `frames`."""
        splits = self.listing.samples(("labels", partner), frames, self.excluded)
        paths = [sample.image for found in splits.values() for sample in found]
        if foreign := [printable(path) for path in paths if printable(path) != str(path)]:
            raise InputError(
                f"These names are not UTF-8, which a store's ids must be: {first_few(foreign)}. "
                "Rename them, for example with: convmv -r -f latin1 -t utf8 --notest FOLDER"
            )
        return splits


def select(
    dataset: Dataset,
    old: PlanRecord | None,
    splits: Sequence[str],
    exclude: Sequence[str],
    include: Sequence[str],
) -> Selection:
    stored = old.images if old else {}
    remembered = set(old.excluded if old else ())
    # Splits that are stored already stay, so that naming one never drops another.
    listing = Listing(dataset, splits, also=stored)

    for name in include:
        frame = find_frame(name, {split: in_split(remembered, split) for split, _ in remembered})
        if frame in remembered:
            remembered.remove(frame)
        elif not _is_stored(name, stored):  # as it is when the same command is run again
            known = first_few(f"{split}/{id}" for split, id in sorted(remembered)) or "none"
            raise InputError(
                f"--include {name} undoes no --exclude. The store's are: {known}. Those in the "
                "data set file are undone there."
            )

    # A frame whose file has been deleted can still be named, to take it out of the store.
    ids = {
        split: {*listing.images.get(split, ()), *_with_videos(stored.get(split, {}))}
        | in_split(remembered, split)
        for split in (*listing.images, *stored)
    }
    for name in exclude:
        frame = find_frame(_train_first(name, ids), ids)
        if frame is None:
            raise InputError(
                f"No frame has the id {name}, which --exclude names. "
                f"Frames are named like {listing.example}."
            )
        remembered.add(frame)
    return Selection(listing, remembered, listing.excluded_by_file(ids))


def _with_videos(ids: dict[str, str]) -> set[str]:
    return {*ids, *filter(None, map(video_of, ids))}


def _is_stored(name: str, stored: dict[str, dict[str, str]]) -> bool:
    return any(
        {name, name.removeprefix(f"{split}/")} & _with_videos(ids) for split, ids in stored.items()
    )


def _train_first(name: str, ids: Mapping[str, Collection[str]]) -> str:
    """An id that train shares with other splits is train's, so that no score changes unasked."""
    splits = splits_with(name, ids)
    if len(splits) < 2 or "train" not in splits:
        return name
    others = " and ".join(f"{split}/{name}" for split in splits if split != "train")
    log.warning(f"--exclude {name} leaves out train/{name}, and keeps {others}.")
    return f"train/{name}"
