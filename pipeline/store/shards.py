"""One shard of one array, committed by a receipt.

A receipt gives the shard's hash and, for each row, the key of its inputs and its summary. A row
whose key is found in any intact shard is copied from there, not computed again.
"""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr

from micdrop.config import Size
from micdrop.files import sha256, sync, write_text
from micdrop.pipeline.store import layout


class Shard(NamedTuple):
    array: Path
    number: int

    @property
    def receipt_path(self) -> Path:
        return self.array / "receipts" / f"{self.number}.json"

    @property
    def path(self) -> Path:
        return layout.shard_path(self.array, self.number, 4 if self.array.name == "rgb" else 3)

    def receipt(self) -> dict[str, Any] | None:
        try:
            return json.loads(self.receipt_path.read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def intact_receipt(self) -> dict[str, Any] | None:
        receipt = self.receipt()
        whole = receipt and self.path.is_file() and sha256(self.path) == receipt["sha256"]
        return receipt if whole else None


class Wanted(NamedTuple):
    """What a shard is to hold."""

    shard: Shard
    sizes: Sequence[Size]
    keys: Sequence[str]
    donors: Sequence[Shard]  # of earlier layouts, which may hold some of these rows


class Draft:
    """A shard in memory. It starts with the rows that an intact shard has already."""

    def __init__(self, wanted: Wanted, receipt: dict[str, Any] | None) -> None:
        """`receipt` is the shard's own, if that is intact."""
        self.wanted, shard, rows = wanted, wanted.shard, len(wanted.keys)
        kind = layout.KINDS[shard.array.name]
        array = zarr.open_array(shard.array, mode="r+")
        self.array: Any = array.with_config({"write_empty_chunks": True})
        self.block = np.full((rows, *array.shape[1:]), kind.padding, kind.dtype)
        self.keys: list[str | None] = [None] * rows
        self.summaries: list[Any] = [None] * rows
        for donor in (shard, *wanted.donors):
            if offer := receipt if donor == shard else donor.intact_receipt():
                self._copy(donor, offer)

    def _copy(self, donor: Shard, offer: dict[str, Any]) -> None:
        old: Any = zarr.open_array(donor.array, mode="r")
        for index, key in enumerate(self.wanted.keys):
            if self.lacks(index) and key in offer["keys"]:
                at = offer["keys"].index(key)
                self.put(index, old[donor.number * old.shards[0] + at], offer["summaries"][at])

    def lacks(self, index: int) -> bool:
        return self.keys[index] is None

    def put(self, index: int, pixels: np.ndarray, summary: Any) -> None:
        height, width = self.wanted.sizes[index].shape
        self.block[index, :height, :width] = pixels[:height, :width]
        self.keys[index], self.summaries[index] = self.wanted.keys[index], summary

    def commit(self) -> None:
        shard = self.wanted.shard
        # zarr reads a shard before it replaces one, and fails on a damaged one: clear the way.
        shard.receipt_path.unlink(missing_ok=True)
        shutil.rmtree(shard.array / "c" / str(shard.number), ignore_errors=True)
        first = shard.number * self.array.shards[0]
        self.array[first : first + len(self.block)] = self.block
        sync(shard.path)
        sync(shard.path.parent)
        record = {"bytes": shard.path.stat().st_size, "sha256": sha256(shard.path)}
        rows = {"keys": self.keys, "summaries": self.summaries}
        write_text(shard.receipt_path, json.dumps(record | rows))
