"""From files to masks. Threads decode, make depth and write while the networks run in batches."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby, zip_longest
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from micdrop.config import Size
from micdrop.depth.encodings import DepthEncoding
from micdrop.depth.estimator import Views
from micdrop.errors import InputError
from micdrop.images import write_png
from micdrop.inference.frames import PreparedFrame
from micdrop.inference.model import Model
from micdrop.pipeline.classes import Legend
from micdrop.pipeline.datasets.reading import SampleReader
from micdrop.pipeline.datasets.samples import Sample
from micdrop.pipeline.prediction.outputs import OVERLAYS, origin, overlay_video
from micdrop.pipeline.prefetch import ahead, in_background
from micdrop.pipeline.progress import log
from micdrop.video import TimedFrame, read_timed, read_video, write_video


class Job(NamedTuple):
    """One frame. An image is yet to be read, while a video's frames come decoded."""

    sample: Sample
    mask_name: str
    timed: TimedFrame | None = None
    right: np.ndarray | None = None


class Frame(NamedTuple):
    job: Job
    image: np.ndarray
    prepared: PreparedFrame


class Written(NamedTuple):
    path: Path
    blend: TimedFrame | None  # for the overlay of a video


@dataclass
class Stream:
    model: Model
    reader: SampleReader
    encoding: DepthEncoding | None  # of the samples' depth files, if those are used
    out: Path
    overlay: bool
    label_ids: np.ndarray | None = None  # by train id, to be written in their place

    @cached_property
    def legend(self) -> str:
        return Legend.of(self.model.card).model_dump_json(exclude_defaults=True)

    def write(self, samples: Mapping[Path, Sample]) -> Iterator[Path]:
        """Yield each mask's path once it is written, in the order of the samples."""
        for is_video, run in groupby(samples.items(), lambda item: item[1].image_source.is_video):
            if is_video:
                for name, sample in run:
                    yield from self._write_video(name, sample)
            else:
                jobs = [Job(sample, f"{name}.png") for name, sample in run]
                yield from (path for path, _ in chain.from_iterable(self._write_masks(jobs)))

    def _write_video(self, name: Path, sample: Sample) -> Iterator[Path]:
        batches = self._write_masks(in_background(_decode(name, sample)))
        if not self.overlay:
            yield from (path for path, _ in chain.from_iterable(batches))
            return
        with write_video(overlay_video(self.out, name)) as add:

            def encode(batch: list[Written]) -> list[Path]:
                for _, blend in batch:
                    assert blend is not None
                    add(blend)
                return [path for path, _ in batch]

            for paths in ahead(encode, batches, threads=1):  # one, to keep the frames in order
                yield from paths

    def _write_masks(self, jobs: Iterable[Job]) -> Iterator[list[Written]]:
        frames = ahead(lambda item: self._prepare(*item), enumerate(jobs))
        batches = in_background(self.model.batches(frames, lambda frame: frame.prepared.stored))
        segmented = map(self._segment, batches)
        return ahead(lambda pairs: [self._save(*pair) for pair in pairs], segmented)

    def _prepare(self, index: int, job: Job) -> Frame:
        sample, estimator = job.sample, self.model.preparer.estimator
        if job.timed:
            image, right, depth = job.timed.image, job.right, None
        else:
            image, right = self.reader.image(sample), self.reader.right(sample)
            depth = self.reader.depth(sample)
        try:
            prepared = self.model.preparer.prepare(image, right, depth, self.encoding)
            if index == 0 and estimator and not self.encoding:
                estimator.check([Views(Size.of(image), image, right)])
        except InputError as error:
            files = " with ".join(source.path for source in sample.sources if source)
            raise InputError(f"{files}: {error}") from None
        return Frame(job, image, prepared)

    def _segment(self, batch: list[Frame]) -> list[tuple[Frame, np.ndarray]]:
        stored = self.model.preparer.finish([frame.prepared for frame in batch])
        return list(zip(batch, self.model.segment_batch(stored), strict=True))

    def _save(self, frame: Frame, mask: np.ndarray) -> Written:
        job, palette = frame.job, self.model.palette
        ids, colours = (mask, palette) if self.label_ids is None else (self.label_ids[mask], None)
        notes = {} if job.timed else {"origin": origin(job.sample)}
        notes |= {"legend": self.legend} if self.label_ids is None else {}
        write_png(path := self.out / job.mask_name, ids, colours, result=True, **notes)
        if not self.overlay:
            return Written(path, None)
        blend = cv2.addWeighted(frame.image, 0.5, palette.take(mask, axis=0), 0.5, 0)
        if job.timed:
            return Written(path, job.timed._replace(image=blend))
        write_png(self.out / OVERLAYS / job.mask_name, blend, result=True)
        return Written(path, None)


def _decode(name: Path, sample: Sample) -> Iterator[Job]:
    rights = read_video(sample.right) if sample.right else ()
    for index, (left, right) in enumerate(zip_longest(read_timed(sample.image), rights)):
        if left is None:
            log.warning(
                f"{sample.right} goes on after the {index} frames of {sample.image}. "
                "If it also started earlier, the pairs and their masks are wrong."
            )
            return
        if sample.right and right is None:
            raise InputError(f"{sample.right} ends at frame {index}, before {sample.image} does.")
        yield Job(sample, f"{name}/{index:06d}.png", left, right)
