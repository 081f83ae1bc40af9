"""Each step's inputs, made ahead of time by worker processes."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import cv2
from dask.system import CPU_COUNT
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset, get_worker_info

from micdrop.errors import InputError
from micdrop.pipeline.engine.stopping import SIGNALS
from micdrop.runtime import Runtime

T = TypeVar("T")
CAN_FORK = sys.platform == "linux"


class _Steps(Dataset[Any]):
    def __init__(self, make: Callable[[int], Any]) -> None:
        self.make = make

    def __getitem__(self, step: int) -> Any:
        try:
            item = self.make(step)
            return _shared(item) if get_worker_info() else item
        except InputError as error:
            return error  # raised in a worker, it would arrive wrapped in a traceback


def _shared(item: T) -> T:
    """The worker's queue would do this too, but it drops an item that fails, and training hangs."""
    try:
        return tree_map_only(Tensor, Tensor.share_memory_, item)
    except RuntimeError as error:
        raise InputError(
            f"The workers are out of shared memory: {error}. Give the container more, as with "
            "docker run --shm-size 2g, or load in the trainer's own process with --set workers=0."
        ) from None


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    # These reach the whole process group, and the trainer must finish its step and save first.
    for stop in SIGNALS:
        signal.signal(stop, signal.SIG_IGN)


def _unchanged(item: T) -> T:
    return item


def _raised(item: T | InputError) -> T:
    if isinstance(item, InputError):
        raise item
    return item


def _usual_workers(on_gpu: bool) -> int:
    cores = CPU_COUNT // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    if on_gpu:
        return min(8, max(1, cores - 1))
    # On a small CPU a worker would only take a core from the step.
    return min(2, cores // 8) if CAN_FORK else 0


@contextmanager
def stream(
    make: Callable[[int], T], steps: range, workers: int | None, runtime: Runtime
) -> Iterator[Iterator[T]]:
    """`make(step)` for each of the `steps`, in order."""
    on_gpu = runtime.device.type == "cuda"
    workers = _usual_workers(on_gpu) if workers is None else workers
    loader = DataLoader(
        _Steps(make),
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        collate_fn=_unchanged,
        pin_memory=on_gpu,
        worker_init_fn=_start_worker,
        # Forked workers notice that the trainer has died, and do not run the user's script again.
        multiprocessing_context="fork" if workers and CAN_FORK else None,
    )
    items: Any = iter(loader)
    try:
        yield map(_raised, items)
    finally:
        if workers:
            items._shutdown_workers()  # they ignore the signal that would end them at exit
