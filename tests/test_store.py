"""Stores: what they hold, what is redone, and how damage shows."""

import errno
import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import kills, toy
from micdrop.config import Size
from micdrop.errors import InputError
from micdrop.images import palette, read_image, read_values, write_png
from micdrop.pipeline.folders import claim
from micdrop.pipeline.store import layout
from micdrop.pipeline.store.reader import Store, Window
from tests.commands import BRIEF, append, prep, train


def computed(dataset, *options):
    """Prepare `store`, and return how many rows of each array were computed."""
    said = prep("depth", "--dataset", dataset, "--out", "store", "--workers", 0, *options).stderr
    return {name: int(count) for name, count in re.findall(r"(\w+): computed (\d+)", said)}


def assert_as_if_fresh(dataset, *options):
    shutil.rmtree("fresh", ignore_errors=True)
    prep("depth", "--dataset", dataset, "--out", "fresh", "--workers", 0, *options)
    assert toy.arrays(Path("store")) == toy.arrays(Path("fresh"))
    prep("verify", "store")


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(layout, "SHARD_ROWS", 3)


def test_plain_zarr_opens_a_store(store, toy_file):
    manifest, group = (
        json.loads((store / "manifest.json").read_text()),
        zarr.open_group(store, mode="r"),
    )
    assert manifest["format"] == 2 and manifest["depth"]["unit"] == "1/m"
    row, folder = manifest["splits"]["val"]["ids"].index("00003"), toy_file.parent / "val"
    np.testing.assert_array_equal(group["val/rgb"][row], read_image(folder / "rgb/00003.png"))
    np.testing.assert_array_equal(group["val/label"][row], read_values(folder / "seg/00003.png"))
    metres = read_values(folder / "depth/00003.png") / 1000
    np.testing.assert_allclose(group["val/depth"][row], 1 / metres, rtol=1e-3)


@settings(max_examples=6)
@given(
    st.lists(st.tuples(st.integers(8, 600), st.integers(8, 70)), min_size=1, max_size=3), st.data()
)
def test_mixed_sizes_round_trip_and_windows_equal_resize_then_crop(tmp_path_factory, sizes, data):
    folder = tmp_path_factory.mktemp("mixed")
    dataset = toy.write(folder, 0, 0)
    frames = [toy.frame(np.random.default_rng(0), *size) for size in sizes]
    for index, frame in enumerate(frames):
        for kind, array in zip(("rgb", "seg", "depth"), frame, strict=True):
            write_png(folder / f"train/{kind}/{index}.png", array)
    prep("depth", "--dataset", dataset, "--out", folder / "store")
    split = Store(folder / "store").split("train")
    for row, (image, label, _) in enumerate(frames):
        np.testing.assert_array_equal(split.image(row), image)
        np.testing.assert_array_equal(split.label(row), label)
        scale = data.draw(st.sampled_from([0.6, 1, 1.34, 2]))
        frame = Size(*(round(side * scale) for side in Size.of(image)))
        left, top = (data.draw(st.integers(0, side - 2)) for side in frame)
        width, height = data.draw(st.integers(1, frame.width - left)), frame.height - top
        window = Window(frame, top, left, Size(width, height))
        expected = window.cut(cv2.resize(image, frame)).astype(int)
        assert np.abs(split.image(row, window) - expected).max() <= (scale != 1)
        expected = window.cut(cv2.resize(split.depth(row), frame))
        np.testing.assert_allclose(split.depth(row, window), expected, atol=1e-3)


def test_only_what_changed_is_redone(dataset, small_shards):
    folder = dataset.parent
    assert computed(dataset) == {}  # all of it
    stamps = {path: path.stat().st_mtime_ns for path in Path("store").glob("*/*/c/*/0/0")}
    assert computed(dataset) == {"label": 0, "rgb": 0, "depth": 0}

    write_png(folder / "train/seg/00004.png", np.ones((64, 80), np.uint8))
    assert computed(dataset) == {"label": 1, "rgb": 0, "depth": 0}
    shards = [path for path in stamps if path.parts[2] in ("label", "depth")]
    changed = [path for path in shards if path.stat().st_mtime_ns != stamps[path]]
    assert changed == [Path("store/train/label/c/1/0/0")]

    for kind, array in zip(
        ("rgb", "seg", "depth"), toy.frame(np.random.default_rng(9), 90, 70), strict=True
    ):
        write_png(folder / f"train/{kind}/00000a.png", array)
    assert computed(dataset) == {"label": 1, "rgb": 1, "depth": 1}
    assert_as_if_fresh(dataset)
    assert computed(dataset, "--exclude", "00000a") == {"label": 0, "rgb": 0, "depth": 0}
    assert_as_if_fresh(dataset, "--exclude", "00000a")

    dataset.write_text(dataset.read_text().replace("millimetres", "synthia"))
    assert computed(dataset, "--exclude", "00000a", "--split", "val") == {"label": 0, "rgb": 0}
    assert_as_if_fresh(dataset, "--exclude", "00000a")


@pytest.mark.parametrize("kept", [0, 200])
def test_an_unreadable_image_costs_only_itself(dataset, small_shards, kept):
    path = dataset.parent / "train/rgb/00004.png"
    path.write_bytes(path.read_bytes()[:kept])
    prep(
        "depth",
        "--dataset",
        dataset,
        "--out",
        "store",
        "--workers",
        0,
        fails=[path, "--exclude train/00004"],
    )
    prep("verify", "store", fails="unfinished")
    assert computed(dataset, "--exclude", "00004") == {"label": 0, "rgb": 0, "depth": 0}
    assert_as_if_fresh(dataset, "--exclude", "00004")


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 4
    path.write_bytes(content)


def swap(path):
    other = path.parents[2] / "0/0/0"
    path.rename(aside := path.with_name("aside"))
    other.rename(path)
    aside.rename(other)


DAMAGE = {
    "missing": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "flipped": flip,
    "swapped": swap,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_stops_verify_and_training_and_is_mended(dataset, small_shards, damage):
    computed(dataset)
    DAMAGE[damage](shard := Path("store/train/depth/c/1/0/0"))
    prep("verify", "store", fails=[shard, "micdrop-prep depth --dataset"])
    train("store", "run", *BRIEF, fails=[shard, "micdrop-prep depth --dataset"])
    assert computed(dataset) == {"label": 0, "rgb": 0, "depth": 6 if damage == "swapped" else 3}
    assert_as_if_fresh(dataset)


@pytest.mark.parametrize("damage", ["missing", "empty", "cut", "flipped"])
def test_damage_after_opening_is_caught_when_read(own_store, damage):
    frames = Store(own_store).split("val")
    DAMAGE[damage](shard := own_store / "val/rgb/c/0/0/0/0")
    with pytest.raises(InputError, match=str(shard)):
        [frames.image(row) for row in range(len(frames))]


def test_a_reader_stops_when_its_store_is_prepared_from_other_inputs(dataset):
    computed(dataset)
    frames = Store(Path("store")).split("train")
    computed(dataset)
    frames.image(0)
    computed(dataset, "--exclude", "train/00001")
    with pytest.raises(InputError, match="changed while"):
        frames.image(0)


def test_other_data_or_settings_never_replace_a_store(dataset):
    computed(dataset)
    before = toy.arrays(Path("store"))
    other = toy.write(Path("other"), seed=1)
    prep("depth", "--dataset", other, "--out", "store", fails="other data")
    prep("depth", "--dataset", dataset, "--out", "store", "--size", "40x32", fails="size")
    prep("depth", "--dataset", dataset, "--out", "store", "--estimator", "none", fails="discard")
    prep("depth", "--dataset", dataset, "--out", "other", fails="not a store")
    shutil.copytree(dataset.parent, "fewer")
    for index in range(5):
        Path(f"fewer/train/rgb/0000{index}.png").unlink()
    prep("depth", "--dataset", "fewer/dataset.yaml", "--out", "store", fails="5 of its 8 train")
    append(dataset, "estimator: sgbm")
    prep("depth", "--dataset", dataset, "--out", "store", fails="depth from import")
    with claim(Path("store"), "store", "plan.json"):
        prep("depth", "--dataset", dataset, "--out", "store", fails="Another process")
    assert toy.arrays(Path("store")) == before
    prep("verify", "store")


def test_an_idle_exclusion_in_the_file_is_named(dataset):
    append(dataset, "exclude: [00001.png]")
    assert "excluded id 00001.png" in prep("depth", "--dataset", dataset).stderr


def test_a_full_disk_keeps_the_finished_shards(dataset, small_shards, monkeypatch):
    def sync(path):
        if "depth/c/1" in str(path):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("micdrop.pipeline.store.shards.sync", sync)
        prep("depth", "--dataset", dataset, "--out", "store", "--workers", 0, fails="disk is full")
    # Of 11 frames, two shards of images were written, and one of depth.
    assert computed(dataset) == {"label": 0, "rgb": 11 - 6, "depth": 11 - 3}
    assert_as_if_fresh(dataset)


def test_a_newer_format_is_refused(own_store):
    manifest = own_store / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format": 2', '"format": 3'))
    prep("verify", own_store, fails="newer MICDrop")


def test_show_and_export(own_store):
    sheet = read_image(Path(prep("show", own_store, "--rows", 2).stdout.strip()))
    frames, legend = np.split(sheet, [4 * (256 + 16)])
    assert frames.shape[1:] == (3 * 384, 3)
    swatches = legend[16, 10::288]
    np.testing.assert_array_equal(
        swatches, palette(Store(own_store).manifest.classes)[[0, 1, 2, 255]]
    )
    prep("export", own_store, "--to", "all.h5")
    with h5py.File("all.h5") as file:
        assert {name: file[name][:].tobytes() for name in toy.arrays(own_store)} == toy.arrays(
            own_store
        )
        assert file["val/ids"].asstr()[2] == "00002"
    prep("export", own_store, "--to", "all.h5", fails="exists")


def test_margins_and_mask_mark_what_is_usable(dataset):
    write_png(dataset.parent / "body.png", np.array([[0, 255], [255, 255]], np.uint8))
    append(dataset, "mask: body.png\nmargins: {bottom: 0.25}")
    computed(dataset)
    usable = Store(Path("store")).usable(Window(Size(4, 4), 0, 1, Size(3, 4)))
    assert usable.tolist() == [[0, 1, 1], [0, 1, 1], [1, 1, 1], [0, 0, 0]]


def test_kills_of_the_command_or_a_worker_change_nothing(tmp_path):
    assert kills.kill_preparation(tmp_path, kills=3, frames=200).total() == 3


def test_a_cluster_started_separately(dataset):
    addresses = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    addresses += ["--scheduler-file", "cluster.json"]
    commands = [["scheduler", "--port", 0], *[["worker", "--nthreads", 1, "--no-nanny"]] * 2]
    processes = [
        subprocess.Popen(toy.command("dask", *command, *addresses), stderr=subprocess.DEVNULL)
        for command in commands
    ]
    try:
        for _ in range(600):
            if Path("cluster.json").exists() and Path("cluster.json").read_text().endswith("}"):
                break
            time.sleep(0.1)
        computed(dataset, "--scheduler", json.loads(Path("cluster.json").read_text())["address"])
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert_as_if_fresh(dataset)


def test_real_gta_synthia_and_carla_labels(samples):
    prep("depth", "--dataset", "gta", "--root", samples / "originals/gta", "--estimator", "none")
    frames = Store(Path("stores/gta")).split("train")
    assert (frames.image(0).shape, frames.label(0).shape) == ((704, 1280, 3), (1052, 1914))
    raw = read_values(samples / "originals/gta/labels/00002.png")
    np.testing.assert_array_equal(frames.label(1) == 13, raw == 26)

    root = samples / "originals/synthia_seqs"
    prep("depth", "--dataset", "synthia", "--root", root, "--estimator", "none")
    raw = cv2.imread(str(root / "GT/LABELS/000000.png"), cv2.IMREAD_UNCHANGED)[..., 2]
    label = Store(Path("stores/synthia")).split("train").label(0)
    assert (raw == 3).mean() > 0.3 and ((label == 0) == (raw == 3)).all()

    from micdrop.pipeline.datasets.labels import LabelTable

    folder = samples / "originals/carla/encodings"
    ids, colours = (
        read_values(folder / name / "00001235.png") for name in ("semseg_raw", "semseg_palette")
    )
    pairs = (
        np.unique(np.dstack([ids[..., :1], colours]).view(np.uint32))
        .view(np.uint8)
        .reshape(-1, 4)
        .tolist()
    )
    by_id = LabelTable(
        classes=[{"name": id, "values": [id]} for id, *_ in pairs], label_channel="red"
    )
    by_colour = LabelTable(classes=[{"name": id, "values": [rgb]} for id, *rgb in pairs])
    label = by_id.read(folder / "semseg_raw/00001235.png")
    assert (
        len(pairs) > 5 and (label == by_colour.read(folder / "semseg_palette/00001235.png")).all()
    )
