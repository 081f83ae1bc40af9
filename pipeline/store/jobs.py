"""The task of stage 1: the shards of some rows. Image and depth share one decoding of a file."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from micdrop.config import Size
from micdrop.depth.estimator import Estimator
from micdrop.depth.recipe import DepthRecipe
from micdrop.depth.scaling import depth_range
from micdrop.errors import InputError
from micdrop.images import resize
from micdrop.memory import keep_freed_memory
from micdrop.metrics import value_counts
from micdrop.pipeline.datasets.reading import SampleReader
from micdrop.pipeline.prefetch import ahead
from micdrop.pipeline.store import layout
from micdrop.pipeline.store.rows import UNREADABLE, Row
from micdrop.pipeline.store.shards import Draft, Wanted
from micdrop.pipeline.store.workers import threads, worker_number

GROUP = 8  # frames that go to a depth network together
Loaded = np.ndarray | InputError


@dataclass(frozen=True)
class Job:
    store: Path
    split: str
    rows: Sequence[Row]
    shards: Mapping[str, Wanted]  # by array
    reader: SampleReader
    recipe: DepthRecipe | None
    device: str
    precision: str


class Outcome(NamedTuple):
    done: int  # rows, summed over the arrays
    computed: Counter[str]  # rows, by array
    faults: dict[str, str]  # by SPLIT/ID


def write_shards(job: Job) -> Outcome:
    drafts = {}
    for array, wanted in job.shards.items():
        receipt = wanted.shard.intact_receipt()
        if not receipt or receipt["keys"] != list(wanted.keys):
            drafts[array] = Draft(wanted, receipt)

    outcome = Outcome(len(job.rows) * len(job.shards), Counter(), {})
    for array, index, result in _compute(job, drafts):
        if isinstance(result, InputError):
            outcome.faults.setdefault(f"{job.split}/{job.rows[index].sample.id}", str(result))
        else:
            drafts[array].put(index, result, _summary(job, array, result))
            outcome.computed[array] += 1
    for draft in drafts.values():
        draft.commit()
    return outcome


def _summary(job: Job, array: str, pixels: np.ndarray) -> Any:
    """What a crop cannot tell about its frame: class counts, or the range of depth."""
    if array == "label":
        counts = value_counts(pixels)
        return [counts.get(index, 0) for index in range(len(job.reader.file.classes))]
    return depth_range(pixels) if array == "depth" else None


def _compute(job: Job, drafts: Mapping[str, Draft]) -> Iterator[tuple[str, int, Loaded]]:
    """The pixels, or the fault, of each missing row. Threads decode ahead of the network."""
    missing = [
        {array: draft.wanted.sizes[index] for array, draft in drafts.items() if draft.lacks(index)}
        for index in range(len(job.rows))
    ]
    estimator = None
    if job.recipe and any("depth" in sizes for sizes in missing):
        estimator = _estimator(job.store, job.recipe.model_dump_json(), job.device, job.precision)

    def load(index: int) -> dict[str, Loaded]:
        return _load(job.rows[index], missing[index], job.reader, estimator)

    group: dict[int, np.ndarray] = {}
    for index, arrays in enumerate(ahead(load, range(len(missing)), threads(), GROUP)):
        for array, loaded in arrays.items():
            if array == "depth" and isinstance(loaded, np.ndarray):
                group[index] = loaded
            else:
                yield array, index, loaded
        if estimator and group and (len(group) == GROUP or index == len(missing) - 1):
            maps = estimator.finish([*group.values()], [missing[at]["depth"] for at in group])
            yield from (("depth", at, inverse) for at, inverse in zip(group, maps, strict=True))
            group = {}


def _load(
    row: Row, sizes: Mapping[str, Size], reader: SampleReader, estimator: Estimator | None
) -> dict[str, Loaded]:
    """For each array in `sizes`: the row's pixels, or for depth what its estimator prepares."""
    image = cache(partial(reader.image, row.sample))

    def load(array: str, size: Size) -> np.ndarray:
        if array != "depth":
            return row.label(reader) if array == "label" else resize(image(), size)
        assert estimator is not None
        # An unreadable image's own error says more than a wrong shape would.
        unseen = estimator.recipe.imported and row.native != UNREADABLE
        views = row.views(reader, size, np.empty(0) if unseen else image())
        try:
            return estimator.prepare(views)
        except InputError as fault:
            raise InputError(f"{row.sample.depth or row.sample.right}: {fault}") from None

    loaded: dict[str, Loaded] = {}
    for array, size in sizes.items():
        try:
            loaded[array] = load(array, size)
        except InputError as fault:
            loaded[array] = fault
    return loaded


@lru_cache(maxsize=1)
def _estimator(store: Path, recipe_json: str, device: str, precision: str) -> Estimator:
    """Built once in each worker."""
    recipe = DepthRecipe.model_validate_json(recipe_json)
    if not recipe.weights_hash:
        return recipe.build()
    import torch

    from micdrop import weights
    from micdrop.runtime import Runtime

    number = worker_number()
    if number is not None:  # a process of our own, and not the caller's
        keep_freed_memory()
        if device in ("auto", "cuda") and torch.cuda.is_available():
            device = f"cuda:{number % torch.cuda.device_count()}"
    tensors = weights.read(store / layout.ESTIMATOR)
    return recipe.build(tensors, Runtime.choose(device, precision))


def release_estimator() -> None:
    """Free the network, if tasks ran in this process."""
    _estimator.cache_clear()
