"""How time and memory grow with the number of frames.

python -m benchmarks.scale
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

from benchmarks import toy


def measure(command: list[str], cue: str = "") -> tuple[float, float, float]:
    """Seconds in all, seconds until `cue` is printed, and the largest process's peak in MB."""
    start, until_cue, said = time.perf_counter(), 0.0, b""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert process.stderr is not None
    while text := os.read(process.stderr.fileno(), 4096):
        said += text
        if not until_cue and cue.encode() in said:
            until_cue = time.perf_counter() - start
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, said.decode()
    return time.perf_counter() - start, until_cue, usage.ru_maxrss / 1024


def row(folder: Path, frames: int) -> dict[str, float]:
    dataset, store = toy.write(folder / "data", frames, size=(64, 64)), folder / "store"
    prepare = toy.command("micdrop-prep", "depth", "--dataset", dataset, "--out", store)
    seconds, _, memory = measure(prepare)
    train = toy.command("micdrop-train", "--manifest", "tiny", "--out", folder / "run")
    _, started, training = measure(
        [*train, "--set", f"source={store}", "--set", f"target={store}"], "baseline: "
    )
    return {
        "frames": frames,
        "prepare, ms a frame": 1000 * seconds / frames,
        "prepare, MB": memory,
        "prepare again, s": measure(prepare)[0],
        "train, s to step 1": started,
        "train, MB": training,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = [row(Path(scratch, str(frames)), frames) for frames in (10, 2500, 25_000)]
    print(tabulate(rows, "keys", floatfmt=".1f"))
