"""From a data set file to its samples: each image with its label, right view and depth."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from micdrop.errors import InputError, first_few, look_up
from micdrop.pipeline.datasets.dataset import PARTNERS, Dataset, Partner, Split
from micdrop.pipeline.datasets.exclusions import Excluded, find_frame, in_split, is_among, video_of
from micdrop.pipeline.datasets.pairing import Finder, Source
from micdrop.pipeline.datasets.selecting import Choice
from micdrop.pipeline.datasets.videos import UNPACKED, unpack_all, unpack_named
from micdrop.pipeline.patterns import Pattern
from micdrop.pipeline.progress import log


class Sample(NamedTuple):
    """One frame. `SampleReader` reads it; the paths are for messages."""

    id: str
    image_source: Source
    label_source: Source | None = None
    right_source: Source | None = None
    depth_source: Source | None = None

    @property
    def sources(self) -> tuple[Source | None, ...]:
        return self[1:]

    def source(self, kind: Partner) -> Source | None:
        return self.sources[1 + PARTNERS.index(kind)]

    @property
    def image(self) -> Path:
        return self.image_source.file

    @property
    def label(self) -> Path | None:
        return self.label_source.file if self.label_source else None

    @property
    def right(self) -> Path | None:
        return self.right_source.file if self.right_source else None

    @property
    def depth(self) -> Path | None:
        return self.depth_source.file if self.depth_source else None


def image_pattern(dataset: Dataset, split: Split) -> Pattern:
    """The pattern that names the split's masks. With several, a mask keeps its whole path."""
    text = "{id}" if split.has_several_patterns else split.patterns("images")[0][0]
    return Finder(dataset.root).pattern(text, "images")


def mask_names(dataset: Dataset, name: str, samples: Sequence[Sample]) -> dict[Path, Sample]:
    """The samples of the split `name`, by where their masks lie in a folder of predictions."""
    split = dataset.file.splits[name]
    assert split is not None
    pattern, names = image_pattern(dataset, split), dict[Path, Sample]()
    for sample in samples:
        unpacked = sample.image.as_posix().endswith(f"/{UNPACKED}/{sample.id}.png")
        by_id = unpacked or split.has_several_patterns
        mask = Path(f"{sample.id}.png") if by_id else pattern.mask_name(sample.image)
        if (first := names.setdefault(mask, sample)) is not sample:
            raise InputError(
                f"{first.image} and {sample.image} would share the mask {mask}. A mask keeps its "
                f"image's path from {{id}} on, so let {{id}} cover their folders in {pattern}."
            )
    return names


def find_samples(
    dataset: Dataset,
    names: Sequence[str] = (),
    partners: Collection[str | None] = ("labels",),
    frames: Path | None = None,
) -> dict[str, list[Sample]]:
    """The samples of the splits `names`, or of every split that has images, in the order of ids.

    `partners` are the kinds of file to pair: "labels" may be missing, "right" and "depth" may not.
    Videos are unpacked into the folder `frames`.
    """
    listing = Listing(dataset, names)
    return listing.samples(partners, frames, listing.excluded_by_file(listing.images))


class Listing:
    """The image and video files of a data set's splits, before any is left out or paired."""

    def __init__(self, dataset: Dataset, names: Sequence[str] = (), also: Collection[str] = ()):
        """Of all splits; or of `names`, which must have images, and `also`, which need not."""
        self.dataset, self.names = dataset, names
        described = {name: split for name, split in dataset.file.splits.items() if split}
        self.splits = described
        if names:
            self.splits = {name: described[name] for name in also if name in described}
            self.splits |= {name: look_up(described, name, "split") for name in names}
        self.whole = len(self.splits) == len(described)
        self.finder = Finder(dataset.root)
        self.choices = {
            name: Choice(split, self.finder.images(split), dataset.root)
            for name, split in self.splits.items()
        }
        self.images = {name: choice.chosen_files() for name, choice in self.choices.items()}
        self._check_found(self.images)

    @property
    def example(self) -> str:
        """How one of the frames is named."""
        return next(f"{name}/{id}" for name, images in self.images.items() for id in images)

    def excluded_by_file(self, ids: Mapping[str, Collection[str]]) -> Excluded:
        """The frames that the data set file leaves out, among each split's `ids`."""
        frames = {name: find_frame(name, ids) for name in self.dataset.file.exclude}
        idle = [name for name, frame in frames.items() if frame is None]
        if idle and self.whole:  # no error, since the user may have part of the data set
            log.warning(
                f"No frame has the excluded id {first_few(idle)}. "
                f"Frames are named like {self.example}."
            )
        return {frame for frame in frames.values() if frame}

    def samples(
        self, partners: Collection[str | None], frames: Path | None, excluded: Excluded
    ) -> dict[str, list[Sample]]:
        """See `find_samples`."""
        found = {}
        for name, split in self.splits.items():
            scratch = frames / name if frames else None
            if samples := self._split(name, partners, scratch, in_split(excluded, name)):
                found[name] = samples
            else:
                log.info(
                    f"{name}: no images match {split.text('images')}, so the split is skipped."
                )
        self._check_found(found)
        return found

    def _check_found(self, found: Mapping[str, Collection[object]]) -> None:
        empty = [name for name in self.names or self.splits if not found.get(name)]
        if (self.names and empty) or len(empty) == len(self.splits):
            searched = ", ".join(f"{self.splits[name].text('images')} ({name})" for name in empty)
            usual = "Check --root and the patterns in the data set file."
            raise InputError(
                f"Found 0 images under {self.dataset.root} for {searched}. "
                f"{self.dataset.file.download or usual}"
            )

    def _split(
        self, name: str, kinds: Collection[str | None], scratch: Path | None, left_out: set[str]
    ) -> list[Sample]:
        split = self.splits[name]
        if not self.images[name]:
            return []
        partners: dict[Partner, dict[str, Source]] = {kind: {} for kind in PARTNERS}
        for kind in PARTNERS:
            if kind in kinds or (kind == "labels" and split.labelled is not None):
                partners[kind], orphans = self.finder.partners(split, kind)
                if kind == "labels":
                    self._report_orphans(name, orphans, left_out)
        images = self._frames(name, partners["labels"], scratch, left_out)
        if split.side_by_side:
            if "right" in kinds:
                partners["right"] = {id: s._replace(part="right") for id, s in images.items()}
            images = {id: source._replace(part="left") for id, source in images.items()}
        for video, source in list(partners["right"].items()):
            if source.is_video and scratch:
                ids = [id for id in images if video_of(id) == video]
                partners["right"].update(unpack_named(source, ids, scratch / "right"))

        ids = sorted(images)
        for kind in PARTNERS:
            if kind in kinds:
                ids = self._paired(name, kind, ids, partners[kind])
            else:
                partners[kind] = {}
        return [
            Sample(id, images[id], *(partners[kind].get(id) for kind in PARTNERS)) for id in ids
        ]

    def _frames(
        self, name: str, labelled: Collection[str], scratch: Path | None, left_out: set[str]
    ) -> dict[str, Source]:
        """The chosen images and frames of video, by id."""
        files, split, choice = self.images[name], self.splits[name], self.choices[name]

        def is_wanted(id: str) -> bool:
            return choice.takes(id) and split.labelled in (None, id in labelled)

        stills = [id for id in sorted(files) if not files[id].is_video and is_wanted(id)]
        images = {id: files[id] for id in stills[:: split.every]}
        for video in sorted(id for id in files.keys() - left_out if files[id].is_video):
            if scratch is None:
                raise InputError(f"{files[video].path} is a video, which has no labels to score.")
            named = labelled if split.labelled else choice.named_frames(video)
            ids = sorted(id for id in named or () if video_of(id) == video)
            wanted = [id for id in ids if is_wanted(id)][:: split.every]
            if named is None:
                images.update(unpack_all(files[video], video, is_wanted, split.every, scratch))
            else:
                images.update(unpack_named(files[video], wanted, scratch))
        return {id: source for id, source in images.items() if id not in left_out}

    def _report_orphans(self, name: str, orphans: set[str], left_out: set[str]) -> None:
        takes = self.choices[name].takes
        if lone := sorted(id for id in orphans if takes(id) and not is_among(id, left_out)):
            log.warning(f"{name}: {len(lone)} labels have no image: {first_few(lone)}.")

    def _paired(self, name: str, kind: str, ids: list[str], files: Collection[str]) -> list[str]:
        """The `ids` to keep. Only labels may be missing, or files that pair by time."""
        split = self.splits[name]
        text, missing = split.text(kind), [id for id in ids if id not in files]
        if not missing:
            return ids
        report = (
            f"{name}: {text} under {self.dataset.root} matches {len(ids) - len(missing)} of "
            f"{len(ids)} images, and not {first_few(missing)}."
        )
        if kind == "labels":
            if text and split.labelled is None:
                log.warning(f"{report} Those {len(missing)} frames are unlabelled.")
            return ids
        if split.pair_by == "time" and len(missing) < len(ids):
            log.warning(
                f"{report} Those {len(missing)} have none within max_gap, and are left out."
            )
            return [id for id in ids if id in files]
        lack = f"The split '{name}' has no '{kind}' pattern in the data set file."
        raise InputError(
            f"{report if text else lack} Add the {kind} files, or choose an --estimator that "
            f"does not read them. {self.dataset.file.download or ''}"
        )
