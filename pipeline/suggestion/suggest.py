"""`suggest`: the frames whose labels would teach a model most."""

import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from micdrop.config import Size
from micdrop.errors import InputError, first_few
from micdrop.files import StrPath, expand, write_text
from micdrop.images import write_png
from micdrop.inference.model import Model
from micdrop.pipeline.engine import ranks
from micdrop.pipeline.folders import claim
from micdrop.pipeline.prefetch import ahead
from micdrop.pipeline.progress import bar, log
from micdrop.pipeline.scoring.models import check_suits, labelled_rows, stored_frame
from micdrop.pipeline.store.reader import Frames, Store, Window
from micdrop.pipeline.suggestion import prelabels
from micdrop.pipeline.suggestion.ranking import Glance, glance, rank
from micdrop.pipeline.training.domains import target_stores
from micdrop.pipeline.training.labelled import Place, find_labels
from micdrop.pipeline.training.recall import locate

GLANCE = Size(256, 256)  # the box in which a frame's probabilities are looked at


class Frame(NamedTuple):
    frames: Frames
    row: int

    @property
    def id(self) -> str:
        return self.frames.ids[self.row]


def suggest(
    model: StrPath | Model,
    *,
    count: int,
    out: StrPath,
    store: StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> list[str]:
    """The ids of the `count` train frames to label next, most useful first.

    `model` is a run, whose target is ranked, or a model or its file, with a `store`. The new folder
    `out` gets the list, the frames, and the model's masks for CVAT and Label Studio.
    """
    folder = expand(out)
    run, file = (None, None) if isinstance(model, Model) else locate(expand(model))
    if store:
        splits, learned = [Store(expand(store)).split("train")], {}
    elif run:
        manifest = run.manifest()
        splits = [Store(expand(entry.store)).split("train") for entry in target_stores(manifest)]
        learned = find_labels(manifest.labelled_target, splits)
    else:
        raise InputError(f"Nothing says whose frames {model} should rank. Give --store.")
    candidates, labelled = _candidates(splits, learned)
    _check_choice(candidates, count)
    if not isinstance(model, Model):
        model = Model.read(file or model, ranks.join(device, precision))
    for frames in splits:
        check_suits(model, frames)

    with claim(folder, "new or empty folder"):  # an earlier round's masks may have been corrected
        every = [*candidates, *labelled]
        seen = list(bar(_glances(model, every), total=len(every), desc="ranking", unit="frame"))
        places = rank(seen[: len(candidates)], seen[len(candidates) :], count)
        # Hidden until whole, so that after a stop the folder still counts as empty.
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            ids = _write(model, [candidates[place] for place in places], Path(scratch))
            for path in list(Path(scratch).iterdir()):
                path.rename(folder / path.name)
        return ids


def _candidates(
    splits: Sequence[Frames], learned: Collection[Place]
) -> tuple[list[Frame], list[Frame]]:
    """The frames to choose from, and those that need no label."""
    every = [(target, row) for target, frames in enumerate(splits) for row in range(len(frames))]
    done = {(target, row) for target, frames in enumerate(splits) for row in labelled_rows(frames)}
    if len(done) == len(every):
        log.info("Every train frame has a label. They are ranked as if they had none.")
        done = set()
    done |= set(learned)
    frames = {(target, row): Frame(splits[target], row) for target, row in every}
    return [frames[at] for at in every if at not in done], [frames[at] for at in sorted(done)]


def _check_choice(candidates: Sequence[Frame], count: int) -> None:
    if not 1 <= count <= len(candidates):
        raise InputError(
            f"--count is {count}, and the train split has {len(candidates)} frames left to label."
        )
    ids = Counter(frame.id for frame in candidates)
    if shared := [id for id, times in ids.items() if times > 1]:
        raise InputError(f"Several targets have the id {first_few(shared)}. Name one as --store.")
    if outside := [id for id in ids if id.startswith("/") or ".." in id.split("/")]:
        raise InputError(f"The id {first_few(outside)} cannot name a file in --out.")


def _glances(model: Model, wanted: Sequence[Frame]) -> Iterator[Glance]:
    loaded = ahead(lambda frame: (stored_frame(model, *frame), frame.frames.store), wanted)
    for batch in model.batches(loaded, lambda pair: pair[0]):
        stored, stores = zip(*batch, strict=True)
        size = stored[0].native.fit(GLANCE)
        probabilities = model.probabilities_batch(stored, size)
        for frame, store, each in zip(stored, stores, probabilities, strict=True):
            yield glance(frame.image, each, store.usable(Window(size, 0, 0, size)))


def _write(model: Model, chosen: Sequence[Frame], folder: Path) -> list[str]:
    for frame in bar(chosen, desc="pre-labelling", unit="frame", leave=False):
        stored = stored_frame(model, *frame)
        mask = model.segment(stored, Size.of(stored.image))
        write_png(folder / prelabels.IMAGES / f"{frame.id}.png", stored.image)
        write_png(folder / prelabels.MASKS / f"{frame.id}.png", mask, model.palette)
    ids = [frame.id for frame in chosen]
    colours = prelabels.distinct_colours(model.classes, model.palette)
    prelabels.write_cvat(folder, ids, colours)
    prelabels.write_label_studio(folder, ids, colours)
    write_text(folder / "frames.txt", "".join(f"{id}\n" for id in ids))
    return ids
