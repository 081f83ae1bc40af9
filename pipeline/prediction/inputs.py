"""What to predict: every file that was given is an input, is refused, or is named as left out."""

import mimetypes
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from micdrop.depth.encodings import DEPTH_SUFFIXES, DepthEncoding
from micdrop.errors import InputError, first_few
from micdrop.files import StrPath, expand
from micdrop.image_range import guess_image_range
from micdrop.images import FOREIGN_SUFFIXES, IMAGE_SUFFIXES, ImageRange
from micdrop.pipeline.datasets.dataset import Dataset, DatasetFile, Split
from micdrop.pipeline.datasets.pairing import Source
from micdrop.pipeline.datasets.reading import SampleReader
from micdrop.pipeline.datasets.samples import Sample, find_samples, mask_names
from micdrop.pipeline.drafting.inputs import pair_inputs
from micdrop.pipeline.patterns import walk
from micdrop.pipeline.prediction.outputs import is_result
from micdrop.pipeline.progress import log
from micdrop.video import VIDEO_SUFFIXES

READABLE = IMAGE_SUFFIXES + VIDEO_SUFFIXES


class Inputs(NamedTuple):
    """Images and videos, by the name of their mask or folder of masks, which has no suffix."""

    samples: dict[Path, Sample]
    file: DatasetFile  # says how to read them

    def images_alone(self) -> "Inputs":
        samples = {name: Sample(s.id, s.image_source) for name, s in self.samples.items()}
        return Inputs(samples, self.file)

    def reader(self, encoding: DepthEncoding | None, trained: ImageRange | None) -> SampleReader:
        """16-bit frames are read as the model's were, unless their data set has its own range."""
        stills = [s.image for s in self.samples.values() if not s.image_source.is_video]
        image_range = self.file.image_range or trained or guess_image_range(stills)
        return SampleReader(self.file.replace(depth_encoding=encoding), image_range)


def from_dataset(dataset: Dataset, split: str | None, needs: str | None, scratch: Path) -> Inputs:
    """Masks lie as `micdrop-eval --predictions` takes them; without `split`, in a folder each."""
    samples = {}
    for name, found in find_samples(dataset, [split] if split else [], [needs], scratch).items():
        for mask, sample in mask_names(dataset, name, found).items():
            samples[Path("" if split else name) / mask.with_suffix("")] = sample
    return Inputs(samples, dataset.file)


def from_files(
    given: Sequence[Path], right: StrPath | None, depth: StrPath | None, out: Path
) -> Inputs:
    files: dict[str, Path] = {}
    for path in given:
        for name, file in _listed(path, out).items():
            if files.setdefault(name, file) != file:
                raise _one_mask(files[name], file)
    rights = pair_inputs(files, expand(right), "right") if right else {}
    depths = pair_inputs(files, expand(depth), "depth") if depth else {}

    samples: dict[Path, Sample] = {}
    for name in rights or depths or files:  # a partner that lies among the images is no input
        sample = Sample(
            name,
            Source(str(files[name])),
            right_source=Source(str(rights[name])) if rights else None,
            depth_source=Source(str(depths[name])) if depths else None,
        )
        if sample.image_source.is_video and depths:
            raise InputError(f"--depth pairs files with images, and {sample.image} is a video.")
        first = samples.setdefault(Path(name).with_suffix(""), sample)
        if first is not sample:
            raise _one_mask(first.image, sample.image)
    return Inputs(samples, DatasetFile(splits={"inputs": Split(images="{id}")}))


def _one_mask(first: Path, second: Path) -> InputError:
    return InputError(
        f"{first} and {second} would share one mask. "
        "Give their common folder, or predict them to different --out folders."
    )


def _listed(path: Path, out: Path) -> dict[str, Path]:
    """Images and videos, by their path in the folder that was given."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir():
        return {path.name: path}
    names = _without_results(path, out)
    others = [name for name in names if not name.lower().endswith(READABLE)]
    if unread := [name for name in others if _is_picture(name)]:
        raise InputError(
            f"{path} holds {len(unread)} pictures or videos in formats that MICDrop does not read: "
            f"{first_few(unread)}. Convert them to PNG, JPEG or MP4, or move them away."
        )
    if len(others) == len(names):
        raise InputError(f"{path} holds no image or video.")
    if others:
        log.info(f"Left out {len(others)} files that are no images or videos: {first_few(others)}.")
    return {name: path / name for name in names if name.lower().endswith(READABLE)}


def _without_results(folder: Path, out: Path) -> list[str]:
    """The files below `folder`, less earlier results, and less all of an `out` that lies in it."""
    names = list(walk(folder))
    if not out.resolve().is_relative_to(folder.resolve()):
        return names
    below = out.resolve().relative_to(folder.resolve())
    inside = {name for name in names if Path(name).is_relative_to(below)}
    others = sorted(name for name in inside if not is_result(folder / name))
    if not below.parts:
        return others
    if others:
        log.warning(f"Left out {len(others)} files that lie in --out: {first_few(others)}.")
    return [name for name in names if name not in inside]


def _is_picture(name: str) -> bool:
    if name.lower().endswith(DEPTH_SUFFIXES):
        return False
    kind = mimetypes.guess_type(name)[0] or ""
    return kind.startswith(("image/", "video/")) or name.lower().endswith(FOREIGN_SUFFIXES)
