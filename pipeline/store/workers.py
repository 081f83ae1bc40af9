"""Where stage 1's tasks run: on a dask cluster, or in this process when there are few."""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar

import psutil
from dask.system import CPU_COUNT

from micdrop.config import Size
from micdrop.depth.recipe import DepthRecipe
from micdrop.errors import InputError
from micdrop.pipeline.progress import log
from micdrop.pipeline.store import cluster, layout

THREAD_LIMITS = ("MICDROP_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
FEW_PIXELS = 10**8  # about 5 s of one core's decoding and compression
FRAME_PIXELS = 50_000  # opening and storing a frame costs as much as this many
T = TypeVar("T")


class Workers:
    def __init__(self, client: Any = None) -> None:
        self.client = client

    def map(self, function: Callable[[Any], T], jobs: Iterable[Any]) -> Iterator[T]:
        """Results in the order that they finish. Few jobs are in flight, so memory stays flat."""
        if self.client is None:
            yield from map(function, jobs)
            return
        from distributed import KilledWorker, as_completed

        # A partial hides the job from dask, which would search it for its own keys.
        futures = (self.client.submit(partial(function, job), pure=False) for job in jobs)
        window = 8 + 4 * len(self.client.nthreads())
        running = as_completed(itertools.islice(futures, window), loop=self.client.loop)
        for future in running:
            running.update(itertools.islice(futures, 1))
            try:
                yield future.result()
            except KilledWorker as error:
                raise InputError(
                    "One task killed its worker several times, most likely for lack of memory. "
                    "Try fewer --workers or a smaller --size. Finished work is kept."
                ) from error


def threads() -> int:
    """The cores that the calling task may use."""
    return int(os.environ.get("MICDROP_THREADS") or CPU_COUNT)


def worker_number() -> int | None:
    """Of the calling task's worker: a local cluster counts them from 0. None outside a worker."""
    if "distributed" not in sys.modules:
        return None
    from distributed import get_worker

    try:
        name = get_worker().name
    except ValueError:
        return None
    return name if isinstance(name, int) else 0


def worker_count(recipe: DepthRecipe, frames: int, stored: Size, native: Size, device: str) -> int:
    """One for each GPU that a network can use, else for each core, as far as memory allows."""
    if frames <= layout.SHARD_ROWS:
        return 0  # one shard is one task
    pixels = frames * (native.width * native.height + FRAME_PIXELS)
    if not recipe.weights_hash and pixels <= FEW_PIXELS:
        return 0  # a cluster would take longer to start than it saves
    from distributed.system import MEMORY_LIMIT

    wanted = CPU_COUNT
    if recipe.weights_hash:
        import torch

        if device != "cpu" and torch.cuda.is_available():
            wanted = 1 if ":" in device else torch.cuda.device_count()
    shards = -(-frames // layout.SHARD_ROWS)

    # A shard is held raw, in chunks and compressed, beside another raw one. Decoding makes a few
    # copies of a frame.
    shard_bytes = min(layout.SHARD_BYTES, 3 * layout.SHARD_ROWS * stored.width * stored.height)
    decoding_bytes = 60 * native.width * native.height
    each = 2 * 10**8 + 4 * shard_bytes + decoding_bytes + recipe.build().working_bytes(stored)
    memory = min(MEMORY_LIMIT, psutil.virtual_memory().available)
    return max(1, min(wanted, shards, int(0.8 * memory // each)))


@contextmanager
def start(count: int, scheduler: str | None) -> Iterator[Workers]:
    """`count` local workers on loopback, or those of `scheduler`; none runs tasks right here."""
    if count < 0:
        raise InputError(f"The number of workers is 0 or more, not {count}.")
    if not count and not scheduler:
        yield Workers()
        return
    with ExitStack() as stack:
        address = scheduler or stack.enter_context(_local_cluster(count))
        from distributed import Client

        try:
            client = stack.enter_context(Client(address, timeout=10, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"No dask scheduler answers at {address}: {error}") from None
        if not client.nthreads():
            log.info(f"Waiting for a worker to join {address}.")
            client.wait_for_workers(1)
        if max(client.nthreads().values()) > 1:
            log.warning("Start dask workers with --nthreads 1: each task uses all their cores.")
        yield Workers(client)


@contextmanager
def _local_cluster(count: int) -> Iterator[str]:
    """Yields the scheduler's address."""
    cores = str(max(1, CPU_COUNT // count))
    environment = os.environ | dict.fromkeys(THREAD_LIMITS, cores)
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    with tempfile.TemporaryDirectory() as folder:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", cluster.__name__, str(count), folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            text=True,
            start_new_session=True,  # Ctrl-C reaches the caller alone, who then stops it
        )
        try:
            address = process.stdout.readline().strip() if process.stdout else ""
            if not address:
                raise InputError("The local workers did not start. Try --workers 0.")
            yield address
        finally:
            process.communicate("stop\n")
