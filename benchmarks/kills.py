"""Kill both stages with SIGKILL at random moments, and compare with undisturbed runs.

python -m benchmarks.kills
"""

import json
import random
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import toy

BY_THE_CLOCK = ("seconds_per_step", "val_miou", "val_frames")  # val is skipped when time is short


def _run(command: list[str]) -> None:
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def _kill_when(
    command: list[str],
    cue: str,
    moment: Callable[[float], bool],
    victim: Callable[[psutil.Process], psutil.Process] = lambda process: process,
) -> int:
    """Start `command`; kill once `moment(seconds since it printed cue)` holds. Its exit status."""
    with tempfile.NamedTemporaryFile("w") as log:
        process = psutil.Popen(command, stdout=log, stderr=log)
        while process.poll() is None and cue not in Path(log.name).read_text():
            time.sleep(0.005)
        start = time.perf_counter()
        while process.poll() is None and not moment(time.perf_counter() - start):
            time.sleep(0.0005)
        with suppress(psutil.NoSuchProcess):
            victim(process).kill()
        status = process.wait(300)
        assert status in (0, -9), Path(log.name).read_text()
        return status


def kill_preparation(folder: Path, kills: int, frames: int = 400) -> Counter[str]:
    """Also kills one worker. Returns where each kill landed; images are written with depth."""
    dataset, store, rng = toy.write(folder / "data", frames), folder / "store", random.Random(0)
    prepare = toy.command("micdrop-prep", "depth", "--dataset", dataset, "--workers", 2, "--out")
    _run([*prepare, str(folder / "whole")])
    expected, landed = toy.arrays(folder / "whole"), Counter[str]()

    def receipts() -> int:
        return sum(1 for _ in store.glob("train/*/receipts/*.json"))

    def worker(process: psutil.Process) -> psutil.Process:
        return next(
            child
            for child in process.children(recursive=True)
            if "spawn_main" in str(child.cmdline())
        )

    assert _kill_when([*prepare, str(store)], "Frames:", lambda _: receipts() > 2, worker) == 0
    assert toy.arrays(store) == expected
    shutil.rmtree(store)
    while landed.total() < kills:
        delay = rng.uniform(0, 0.9)
        if _kill_when([*prepare, str(store)], "Frames:", lambda seconds: seconds > delay):  # noqa: B023
            begun = [name for name in ("label", "depth") if (store / "train" / name).exists()]
            landed[["plan", *begun][-1]] += 1
        if (store / "manifest.json").exists():
            assert toy.arrays(store) == expected
            shutil.rmtree(store)
    _run([*prepare, str(store)])
    assert toy.arrays(store) == expected
    return landed


def kill_training(folder: Path, kills: int, steps: int = 60) -> Counter[str]:
    """Loader workers alternate between 0 and 2. Returns where the kills landed."""
    store, run, rng = folder / "store", folder / "run", random.Random(0)
    _run(
        toy.command(
            "micdrop-prep", "depth", "--dataset", toy.write(folder / "data"), "--out", store
        )
    )
    settings = [
        f"source={store}",
        f"target={store}",
        "batch=2",
        "checkpoint_every=5",
        "log_every=1",
    ]
    settings += [f"baseline.steps={steps}", f"micdrop.steps={steps}"]
    train = toy.command("micdrop-train", "--manifest", "tiny", "--device", "cpu")
    train += [word for setting in settings for word in ("--set", setting)]
    _run([*train, "--out", str(folder / "whole")])

    def logged(path: Path) -> list[dict[str, object]]:
        lines = (path / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line) | dict.fromkeys(BY_THE_CLOCK) for line in lines]

    def phase() -> str:
        return "micdrop" if (run / "baseline.safetensors").exists() else "baseline"

    def saving() -> bool:
        return any((run / "checkpoints").glob(".*.partial"))

    landed = Counter[str]()
    for kill in range(kills):
        started_in, delay, aimed = phase(), rng.uniform(0.1, 1.5), kill % 3 == 1
        stale = saving()

        def moment(seconds: float) -> bool:
            if phase() != started_in:  # noqa: B023
                return True
            return (saving() and not stale) if aimed and seconds < 3 else seconds > delay  # noqa: B023

        command = [*train, "--set", f"workers={kill % 2 * 2}", "--out", str(run)]
        # A last phase that is over has no progress bar, and the run ends by itself.
        if _kill_when(command, f"{started_in}: ", moment):
            between = phase() != started_in
            landed[
                "between phases" if between else "in a save" if saving() and not stale else phase()
            ] += 1
        if kill == kills - 1 or (run / "model.safetensors").exists():
            _run(command)
            for name in ("baseline", "model", "checkpoints/micdrop"):
                ours, whole = (each / f"{name}.safetensors" for each in (run, folder / "whole"))
                assert ours.read_bytes() == whole.read_bytes(), name
            assert logged(run) == logged(folder / "whole")
            shutil.rmtree(run)
    return landed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(
            "Preparation, same arrays after kills in",
            dict(kill_preparation(Path(scratch, "a"), 50)),
        )
        print("Training, same weights after kills:", dict(kill_training(Path(scratch, "b"), 21)))
