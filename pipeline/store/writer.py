"""The coordinator's side of the commit protocol: arrays, jobs, and at last the manifest."""

import shlex
import shutil
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from micdrop.errors import InputError, first_few
from micdrop.files import digest, sha256, sync, write_text
from micdrop.pipeline.progress import bar, log
from micdrop.pipeline.store import layout
from micdrop.pipeline.store.history import PlanRecord
from micdrop.pipeline.store.jobs import Job, write_shards
from micdrop.pipeline.store.layout import FileRecord, Manifest, SplitRecord
from micdrop.pipeline.store.plan import StorePlan
from micdrop.pipeline.store.shards import Shard, Wanted
from micdrop.pipeline.store.workers import Workers


class Writer:
    def __init__(self, store: Path, plan: StorePlan, device: str, precision: str) -> None:
        self.store, self.plan = store.resolve(), plan  # workers may have another working folder
        self.device, self.precision = device, precision
        self.previous = self.store / ".previous"  # arrays of earlier layouts, kept until the end
        self.faults: dict[str, str] = {}  # by SPLIT/ID

    def begin(self, record: PlanRecord, old: PlanRecord | None, estimator: dict[str, Any]) -> None:
        if old is None or old.hash != record.hash:
            (self.store / layout.MANIFEST).unlink(missing_ok=True)
        dropped = old.images.keys() - self.plan.splits.keys() if old else set()
        for folder in self.store.iterdir():
            if folder.name in dropped:
                self.previous.mkdir(exist_ok=True)
                folder.rename(self.previous / uuid.uuid4().hex)
        write_text(self.store / layout.PLAN, record.model_dump_json())
        for folder in (self.store, *(self.store / split for split in self.plan.splits)):
            zarr.open_group(folder, mode="a")
        if estimator:
            from micdrop import weights

            weights.save(self.store / layout.ESTIMATOR, estimator)

    def _geometry(self, split: str, array: str) -> tuple[int, int, int]:
        """Rows, and the height and width that frames are padded to."""
        sizes = self.plan.sizes(split, array)
        return len(sizes), max(size.height for size in sizes), max(size.width for size in sizes)

    def _shards(self, split: str, array: str) -> Iterator[tuple[Shard, slice]]:
        rows, height, width = self._geometry(split, array)
        step = layout.shard_rows(layout.KINDS[array], height, width)
        for number, first in enumerate(range(0, rows, step)):
            yield Shard(self.store / split / array, number), slice(first, first + step)

    def _lay_out(self, split: str, array: str) -> None:
        """Create the array. One with other rows is set aside, for its pixels to be copied."""
        path, geometry = self.store / split / array, self._geometry(split, array)
        stamp = path / "receipts" / "layout"
        wanted = digest(geometry, [row.sample.id for row in self.plan.splits[split]])
        if stamp.exists() and stamp.read_text() != wanted:
            (aside := self.previous / uuid.uuid4().hex).mkdir(parents=True)
            path.rename(aside / array)
        # Always written anew, which also mends a damaged one.
        scratch = self.store / ".array"
        layout.create_frames(scratch, layout.KINDS[array], *geometry)
        write_text(path / "zarr.json", (scratch / "zarr.json").read_text())
        shutil.rmtree(scratch)
        write_text(stamp, wanted)

    def _donors(self, array: str) -> dict[str, Shard]:
        """The shards of earlier layouts, by the keys of their rows."""
        donors: dict[str, Shard] = {}
        for receipt in self.previous.glob(f"*/{array}/receipts/*.json"):
            shard = Shard(receipt.parent.parent, int(receipt.stem))
            donors |= dict.fromkeys((shard.receipt() or {}).get("keys", ()), shard)
        return donors

    def _jobs(self, arrays: Sequence[str]) -> Iterator[Job]:
        """Shards that hold the same rows share a job, as all do but those of very large frames."""
        earlier = {array: self._donors(array) for array in arrays}
        settings = self.plan.reader, self.plan.recipe, self.device, self.precision
        for split, rows in self.plan.splits.items():
            by_rows: dict[tuple[int, int], dict[str, Wanted]] = defaultdict(dict)
            for array in arrays:
                sizes, keys = self.plan.sizes(split, array), list(self.plan.keys(split, array))
                for shard, part in self._shards(split, array):
                    donors = {earlier[array][key] for key in keys[part] if key in earlier[array]}
                    wanted = Wanted(shard, sizes[part], keys[part], sorted(donors))
                    by_rows[part.start, min(part.stop, len(rows))][array] = wanted
            for (first, end), shards in by_rows.items():
                yield Job(self.store, split, rows[first:end], shards, *settings)

    def write(self, workers: Workers) -> None:
        """Bring every array up to date, as far as the frames can be read."""
        labels, *pictures = self.plan.arrays
        self._write_arrays([labels], workers)
        if not self.faults:
            self._write_arrays(pictures, workers)
        if self.faults:
            listed = "\n  ".join(list(self.faults.values())[:10])
            example = shlex.quote(next(iter(self.faults)))
            raise InputError(
                f"The store {self.store} is unfinished. Frames with faults: {len(self.faults)}.\n"
                f"  {listed}\nMend them, or leave each out, as in --exclude {example}. "
                "Then run this again: the rest is kept."
            )

    def _write_arrays(self, arrays: Sequence[str], workers: Workers) -> None:
        """Bring these arrays of every split up to date, noting frames that cannot be read."""
        for split, array in product(self.plan.splits, arrays):
            self._lay_out(split, array)
        total, computed, done = sum(map(len, self.plan.splits.values())), Counter[str](), 0
        with bar(total=total, desc=" and ".join(arrays), unit="frame") as progress:
            for outcome in workers.map(write_shards, self._jobs(arrays)):
                computed += outcome.computed
                for frame, fault in outcome.faults.items():
                    # Those of labels end the work at once, and are listed then.
                    if frame not in self.faults and "label" not in arrays:
                        log.warning(fault)
                    self.faults.setdefault(frame, fault)
                before, done = done, done + outcome.done
                progress.update(done // len(arrays) - before // len(arrays))
        for array in arrays:
            if computed[array] < total:
                log.info(f"{array}: computed {computed[array]} of {total} frames.")

    def _record(self, split: str) -> SplitRecord:
        """Write the split's per-row tables, and list its files."""
        plan, files = self.plan, {}
        summaries: dict[str, list[Any]] = {}
        rows = plan.splits[split]
        for array in plan.arrays:
            summaries[array] = []
            for shard, _ in self._shards(split, array):
                receipt = shard.receipt()
                assert receipt is not None
                summaries[array] += receipt["summaries"]
                files[shard.path] = FileRecord(bytes=receipt["bytes"], sha256=receipt["sha256"])
        sizes = [plan.sizes(split, "rgb"), [row.native for row in rows], plan.sizes(split, "label")]
        tables: dict[str, np.ndarray] = {"size": np.array(sizes, np.int32).transpose(1, 0, 2)}
        if plan.dataset.classes:
            tables["class_counts"] = np.array(summaries["label"], np.int32)
        if plan.recipe:
            tables["depth_range"] = ranges = np.array(summaries["depth"], np.float32)
            if flat := [rows[at].sample.id for at in np.flatnonzero(ranges[:, 0] == ranges[:, 1])]:
                log.warning(f"{split}: {len(flat)} depth maps are flat: {first_few(flat)}.")
        small = [self.store / split / array / "zarr.json" for array in plan.arrays]
        for name, table in tables.items():
            folder = self.store / split / name
            layout.create(folder, data=table, chunks=table.shape)
            small += [folder / "zarr.json", layout.shard_path(folder, 0, table.ndim)]
        for path in small:
            sync(path)
            files[path] = FileRecord(bytes=path.stat().st_size, sha256=sha256(path))
        return SplitRecord(
            ids=[row.sample.id for row in rows],
            unlabelled=[row.sample.id for row in rows if row.sample.label is None],
            files={path.relative_to(self.store).as_posix(): entry for path, entry in files.items()},
        )

    def publish(self, dataset: str, command: str, plan_hash: str, mask: str | None) -> None:
        plan = self.plan
        manifest = Manifest(
            dataset=dataset,
            command=command,
            plan=plan_hash,
            classes=plan.dataset.plain_classes,
            size=plan.size,
            depth=plan.recipe,
            image_range=plan.image_range,
            margins=plan.dataset.margins,
            pseudo_label_margins=plan.dataset.pseudo_label_margins,
            mask=mask,
            splits={split: self._record(split) for split in plan.splits},
        )
        write_text(self.store / layout.MANIFEST, manifest.model_dump_json(indent=1))
        shutil.rmtree(self.previous, ignore_errors=True)
        if not (plan.recipe and plan.recipe.weights_hash):
            (self.store / layout.ESTIMATOR).unlink(missing_ok=True)
