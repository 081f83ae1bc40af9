"""Where results go. They replace earlier results of the same input, and nothing else."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from micdrop.errors import InputError, first_few
from micdrop.files import digest, sha256, write_text
from micdrop.images import may_replace, read_note
from micdrop.pipeline.datasets.dataset import Dataset
from micdrop.pipeline.datasets.samples import Sample
from micdrop.video import may_replace_video

OVERLAYS = "overlays"
VIDEO_HASH = ".video"  # in a folder of a video's masks: which video they are of


def overlay_video(out: Path, name: Path) -> Path:
    return out / OVERLAYS / f"{name}.mp4"


def is_result(path: Path) -> bool:
    return (may_replace_video if path.suffix == ".mp4" else may_replace)(path)


def origin(sample: Sample) -> str:
    """Hashes of the image's path and of its bytes. It is the same image while either one is."""
    return f"{digest(str(sample.image.resolve()))} {sha256(sample.image)[:32]}"


def claim_outputs(samples: Mapping[Path, Sample], out: Path, overlay: bool) -> None:
    """Refuse before any work if a result would replace, or mix with, another kind of file."""
    videos = {name: sha256(s.image) for name, s in samples.items() if s.image_source.is_video}
    targets = []
    for name, sample in samples.items():
        if name.parent in videos or name.parts[0] == OVERLAYS:
            raise InputError(
                f"The mask of {sample.image} would lie among other results. Rename it."
            )
        if name in videos:
            targets += [*(out / name).glob("*.png"), *[overlay_video(out, name)] * overlay]
        else:
            targets += [out / f"{name}.png", *[out / OVERLAYS / f"{name}.png"] * overlay]
    if taken := [target for target in targets if os.path.lexists(target)]:
        sources = {s.file.resolve() for sample in samples.values() for s in sample.sources if s}
        for target in taken:
            if target.resolve() in sources or not is_result(target):
                raise InputError(f"A result would replace {target}. Choose another --out.")

    for name, sample in samples.items():
        mask = out / f"{name}.png"
        noted = read_note(mask, "origin") if name not in videos and mask.exists() else None
        if noted and set(noted.split()).isdisjoint(origin(sample).split()):
            raise InputError(
                f"{mask} is the mask of another image than {sample.image}. "
                "Delete it, or choose another --out."
            )
    for name, video in videos.items():
        record = out / name / VIDEO_HASH
        earlier = record.read_text() if record.exists() else None
        if earlier != video and any(record.parent.glob("*.png")):
            raise InputError(
                f"{record.parent} holds masks that are not known to be of {samples[name].image}. "
                "Delete that folder, or choose another --out."
            )
    for name, video in videos.items():
        write_text(out / name / VIDEO_HASH, video)


def ids_of(dataset: Dataset, classes: Sequence[str]) -> np.ndarray:
    """The first id that the data set's own labels have for each of `classes`."""
    ids = {
        entry.name: next((value for value in entry.values if isinstance(value, int)), None)
        for entry in dataset.file.classes
    }
    if missing := [name for name in classes if ids.get(name) is None]:
        raise InputError(f"--label-ids: {dataset.name} has no id for {first_few(missing)}.")
    table = np.array([ids[name] for name in classes])
    return table.astype(np.min_scalar_type(table.max()))
