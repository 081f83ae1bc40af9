"""Stage 1: plan a store, have its shards written, and publish its manifest."""

import os
import shlex
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from micdrop.config import Size
from micdrop.depth.estimator import DepthOptions
from micdrop.depth.recipe import DepthRecipe, estimator_class
from micdrop.files import StrPath, expand, printable, shorten
from micdrop.pipeline.datasets.dataset import Dataset
from micdrop.pipeline.datasets.exclusions import Excluded
from micdrop.pipeline.datasets.reading import SampleReader
from micdrop.pipeline.datasets.samples import Sample
from micdrop.pipeline.folders import claim
from micdrop.pipeline.progress import log
from micdrop.pipeline.store import checks, jobs, layout, masks
from micdrop.pipeline.store.history import PlanRecord
from micdrop.pipeline.store.plan import StorePlan
from micdrop.pipeline.store.reader import Store
from micdrop.pipeline.store.rows import scan, size_or_stand_in
from micdrop.pipeline.store.selection import select
from micdrop.pipeline.store.workers import start, worker_count
from micdrop.pipeline.store.writer import Writer


def prepare(
    dataset: StrPath,
    *,
    root: StrPath | None = None,
    out: StrPath | None = None,
    splits: Sequence[str] = (),
    size: str | tuple[int, int] | None = None,
    estimator: str | None = None,
    weights: StrPath | None = None,
    exclude: Sequence[str] = (),
    include: Sequence[str] = (),
    shrink: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Store:
    """Make a store of a data set, or bring it up to date, as `micdrop-prep depth` does.

    `dataset` is a built-in name or a data set file, and `size` is "WxH", (W, H) or "native".
    The store remembers the frames to `exclude`, as "SPLIT/ID", until they are named in `include`.
    It drops frames or labels whose files have gone only if asked to `shrink`.
    """
    source = Dataset.open(dataset, root)
    file, splits = source.file, _names(splits)
    box, name = file.size, source.name
    if size:
        box = None if size == "native" else Size.parse(_size_text(size))
        name = f"{name}-{box or 'native'}"
    store = expand(out or Path("stores", name))
    chosen = estimator or file.default_estimator
    kind = estimator_class(chosen)
    default_weights = file.weights if chosen == file.default_estimator else None
    mask = masks.encode(source.root / expand(file.mask)) if file.mask else None

    with claim(store, "store", layout.PLAN, layout.MANIFEST), ExitStack() as stack:
        old = PlanRecord.read(store)
        if old:
            old.check_settings(store, box, chosen)
        if old and not weights:
            usual = default_weights or kind.default_weights
            old.check_no_silent_swap(store, chosen, bool(estimator), usual)

        frames = store.resolve() / ".frames"
        stack.callback(shutil.rmtree, frames, ignore_errors=True)
        selection = select(source, old, splits, _names(exclude), _names(include))
        samples = selection.samples(kind.needs, frames)
        typical, largest = _frame_sizes(samples, SampleReader(file))

        options = DepthOptions(
            typical,
            os.fspath(weights) if weights else default_weights,
            file.depth_encoding,
            file.max_disparity,
            old.depth if old else None,
        )
        recipe, tensors = DepthRecipe.choose(chosen, options)
        _announce(recipe, scheduler, device, precision)

        if workers is None:
            total = sum(map(len, samples.values()))
            workers = worker_count(recipe, total, largest.fit(box), largest, device)
        pool = stack.enter_context(start(workers, scheduler))
        stack.callback(jobs.release_estimator)
        rows = {split: scan(split, samples[split], file, pool) for split in sorted(samples)}
        image_range = checks.choose_image_range(rows, file.image_range, old)
        plan = StorePlan(rows, box, file, None if chosen == "none" else recipe, image_range)
        record = plan.record(selection.by_option)
        if old:
            old.check_nothing_lost(store, record, selection.excluded, shrink)
        checks.check_frames(plan)
        checks.report_oddities(plan)
        checks.check_space(store, plan)

        writer = Writer(store, plan, device, precision)
        writer.begin(record, old, tensors)
        writer.write(pool)
        paths = {"dataset": dataset, "out": store, "root": root, "weights": weights}
        words = {"size": _size_text(size) if size else None, "estimator": estimator}
        command = _command(paths, words, splits, selection.by_option)
        writer.publish(source.name, command, record.hash, mask)
    return Store(store)


def _names(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _size_text(size: str | tuple[int, int]) -> str:
    return size if isinstance(size, str) else "x".join(map(str, size))


def _frame_sizes(splits: dict[str, list[Sample]], reader: SampleReader) -> tuple[Size, Size]:
    """The median and the largest of a few frames' sizes."""
    samples = [sample for found in splits.values() for sample in found]
    few = samples[:: max(1, len(samples) // 16)]
    sizes = sorted(size_or_stand_in(reader.size, sample) for sample in few)
    return sizes[len(sizes) // 2], sizes[-1]


def _announce(recipe: DepthRecipe, scheduler: str | None, device: str, precision: str) -> None:
    where = ""
    if recipe.weights_hash and not scheduler:
        from micdrop.runtime import Runtime

        where = f" on {Runtime.choose(device, precision)}"
    log.info(f"Depth: {recipe}{where}")
    if recipe.published and (caveat := recipe.build().caveat):
        log.warning(caveat)


def _command(
    paths: dict[str, StrPath | None],
    words: dict[str, str | None],
    splits: Sequence[str],
    excluded: Excluded,
) -> str:
    """The command that prepares this store again. It travels with the store, so paths are short."""
    options = [(option, printable(shorten(path))) for option, path in paths.items() if path]
    options += [(option, word) for option, word in words.items() if word]
    options += [("split", split) for split in splits]
    options += [("exclude", f"{split}/{id}") for split, id in sorted(excluded)]
    flags = (f"--{option} {shlex.quote(value)}" for option, value in options)
    return " ".join(["micdrop-prep depth", *flags])
