"""Data set files, patterns and labels, as people write and save them."""

import json
import shutil
import unicodedata
from pathlib import Path

import cv2
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchmarks import toy
from micdrop.errors import InputError
from micdrop.images import IMAGE_SUFFIXES, write_png
from micdrop.pipeline.datasets.dataset import BUILT_IN, Dataset
from micdrop.pipeline.datasets.labels import LabelTable
from micdrop.pipeline.datasets.samples import find_samples
from micdrop.pipeline.patterns import Pattern
from micdrop.pipeline.store.reader import Store
from tests.commands import append, prep

MASK = np.random.default_rng(0).integers(0, 3, (12, 16)).astype(np.uint8)
PALETTE = np.array([(10, 200, 30), (0, 0, 142), (255, 255, 255)], np.uint8)


def stored(dataset, *options, fails=None, out="store"):
    result = prep("depth", "--dataset", dataset, "--out", out, *options, fails=fails)
    return result if fails else Store(Path(out))


def table(values, **more):
    classes = [{"name": str(index), "values": [value]} for index, value in enumerate(values)]
    return LabelTable.parse({"classes": classes, **more}, "test")


def test_one_mask_in_every_form_gives_the_same_ids():
    path, noise = Path("mask.png"), np.full_like(MASK, 77)
    forms = [
        (lambda: write_png(path, MASK), table([0, 1, 2])),
        (lambda: write_png(path, MASK, PALETTE), table([0, 1, 2])),
        (lambda: write_png(path, MASK, PALETTE), table(PALETTE.tolist())),
        (lambda: write_png(path, PALETTE[MASK]), table(PALETTE.tolist())),
        (lambda: write_png(path, np.dstack([PALETTE[MASK], noise])), table(PALETTE.tolist())),
        (lambda: write_png(path, np.dstack([MASK] * 3)), table([0, 1, 2])),
        (lambda: write_png(path, MASK * np.uint16(1000)), table([0, 1000, 2000])),
        (
            lambda: write_png(path, np.dstack([noise, MASK, noise])),
            table([0, 1, 2], label_channel="green"),
        ),
        (
            lambda: cv2.imwrite(str(path), np.dstack([noise, noise, MASK]).astype(np.uint16)),
            table([0, 1, 2], label_channel="red"),
        ),
    ]
    for write, labels in forms:
        write()
        np.testing.assert_array_equal(labels.read(path), MASK)


@pytest.mark.parametrize("mode", ["L", "1"])
def test_masks_of_0_and_255_are_two_classes(mode):
    Image.fromarray((MASK > 0) * np.uint8(255)).convert(mode).save("mask.png")
    np.testing.assert_array_equal(table([0, 255]).read(Path("mask.png")), MASK > 0)


@given(st.permutations(range(0, 600, 50)), st.integers(1, 11))
def test_values_map_to_their_class_or_to_ignore(tmp_path_factory, values, classes):
    path = tmp_path_factory.mktemp("label") / "mask.png"
    write_png(path, np.array([values], np.uint16))
    ids = table(values[:classes], ignore=values[classes:]).read(path)
    assert ids[0].tolist() == [*range(classes), *[255] * (12 - classes)]


def test_an_undeclared_value_stops_before_any_depth(dataset):
    write_png(dataset.parent / "train/seg/00003.png", np.full((64, 80), 9, np.uint8))
    stored(dataset, fails=["00003.png", "value 9"])
    assert not Path("store/train/depth").exists()


def test_a_value_in_two_classes_is_refused():
    with pytest.raises(InputError, match=r"\[1, 2, 3\] belongs to both '0' and '1'"):
        table([[1, 2, 3], [1, 2, 3]])


def test_a_label_a_little_off_its_image_is_listed_and_a_far_one_refused(dataset):
    path = dataset.parent / "train/seg/00002.png"
    write_png(path, np.zeros((61, 80), np.uint8))
    assert "00002" in prep("depth", "--dataset", dataset).stderr.partition("differ in size")[2]
    write_png(path, np.zeros((80, 40), np.uint8))
    stored(dataset, fails=["00002.png", "40x80"])


NAMES = st.text("ab1é ._-+()[]", min_size=1, max_size=5).filter(lambda name: name[0] != ".")


@given(st.sets(st.lists(NAMES, min_size=1, max_size=3).map("/".join), min_size=1, max_size=5))
def test_a_pattern_finds_exactly_the_ids_written(tmp_path_factory, ids):
    root = tmp_path_factory.mktemp("pattern")
    for id in ids:
        (path := root / "rgb" / unicodedata.normalize("NFD", f"{id}_x.JPG")).parent.mkdir(
            parents=True, exist_ok=True
        )
        for name in (path.name, f"._{path.name}", "Thumbs.db", f"{path.stem}.txt"):
            path.with_name(name).touch()
    assert Pattern("rgb/{id}_x.*", root, IMAGE_SUFFIXES).find().keys() == ids


def test_missing_files_are_named_with_their_pattern(dataset):
    stored(dataset, "--root", "nowhere", fails=["0 images", "train/rgb/{id}.*"])
    prep("depth", "--dataset", "cityscapes", fails="leftImg8bit_trainvaltest.zip")
    prep("depth", "--dataset", "cityscape", fails="Did you mean 'cityscapes'")
    stored(dataset, "--estimator", "sgbm", fails="no 'right' pattern")
    (dataset.parent / "train/depth/00004.png").unlink()
    stored(dataset, fails=["train/depth/{id}.*", "7 of 8", "00004"])
    assert not Path("store").exists()
    (dataset.parent / "train/seg/00001.png").unlink()
    assert stored(dataset, "--estimator", "none").split("train").unlabelled == ["00001"]


def test_splits_by_name_pattern_list_and_stride(dataset):
    (dataset.parent / "ids.txt").write_bytes(b"\xef\xbb\xbf00002\r\n\r\ntrain\\rgb\\00005.png \r\n")
    append(dataset, '  a: {images: "train/rgb/{id}.*", only: "0000[1-3]", skip: ["*2"]}')
    append(dataset, '  b: {images: "train/rgb/{id}.*", list: ids.txt}')
    append(dataset, '  c: {images: "train/rgb/{id}.*", every: 4}')
    found = find_samples(Dataset.open(str(dataset)))
    ids = [[int(sample.id) for sample in found[name]] for name in "abc"]
    assert ids == [[1, 3], [2, 5], [0, 4]]


def test_an_image_in_two_splits_is_named(dataset):
    shutil.copy(dataset.parent / "train/rgb/00006.png", dataset.parent / "val/rgb/00001.png")
    assert "00001 (as 00006 in train)" in prep("depth", "--dataset", dataset).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(dataset, encoding, monkeypatch):
    text = dataset.read_text().replace("ground", "no").replace("red", "1").replace("blue", "vélo")
    dataset.write_bytes(text.replace("\n", "\r\n").replace("train/", "train\\\\").encode(encoding))
    monkeypatch.setenv("HOME", str(dataset.parent))
    assert [c.name for c in stored("~/dataset.yaml").manifest.classes] == ["no", "1", "vélo"]


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{f'*a{n - 1}, ' * 8}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("sise: 64x64", "Did you mean 'size'"),
        ("depth_encoding: carla", "'depth_encoding' is given twice"),
        ("size: 100000x100000", "limits"),
        ("margins: {bottom: 120}", "margins.bottom"),
        ("extends: dataset.yaml", "circle"),
        ("mask: !!python/object/apply:os.getcwd []", "mask"),
        pytest.param("x: " + "[" * 5000, "nested", id="deep"),
        pytest.param("#" * 2**20, "larger than", id="long"),
        pytest.param(BOMB, "more than the limit", id="anchors"),
    ],
)
def test_faulty_files_get_one_clear_message(dataset, text, words):
    append(dataset, text)
    stored(dataset, fails=words)


def test_too_many_classes_or_pixels_are_refused(dataset):
    with pytest.raises(InputError, match="at most 250"):
        table(range(251))
    Image.new("1", (16_385, 8)).save(dataset.parent / "train/rgb/00000.png")
    stored(dataset, fails=["00000.png", "16384"])


def test_grey_transparent_deep_and_turned_images_are_stored_upright():
    Path("rgb").mkdir()
    grey = np.random.default_rng(0).integers(0, 256, (20, 30), np.uint8)
    Image.fromarray(grey).save("rgb/grey.png")
    Image.fromarray(grey).convert("RGBA").save("rgb/rgba.PNG")
    Image.fromarray(grey * np.uint16(257)).save("rgb/deep.png")
    (exif := Image.Exif())[0x0112] = 6
    for suffix in ("png", "tif"):
        Image.fromarray(np.rot90(grey)).save(f"rgb/turned {suffix}.{suffix}", exif=exif)
    Path("own.yaml").write_text("splits: {train: {images: 'rgb/{id}.*'}}")
    stored("own.yaml", "--estimator", "none")
    np.testing.assert_array_equal(zarr.open_array("store/train/rgb"), [np.dstack([grey] * 3)] * 5)


@pytest.mark.parametrize(
    ("name", "files"),
    [
        (
            "cityscapes",
            "leftImg8bit/val/a/a_1_leftImg8bit.png gtFine/val/a/a_1_gtFine_labelIds.png",
        ),
        ("gta", "images/00001.png labels/00001.png"),
        ("synthia", "RGB/0000001.png GT/LABELS/0000001.png"),
        ("synthia", "RAND_CITYSCAPES/RGB/0000001.png RAND_CITYSCAPES/GT/LABELS/0000001.png"),
        ("acdc", "rgb_anon/fog/val/G/G_1_rgb_anon.png gt/fog/val/G/G_1_gt_labelIds.png"),
        ("dark-zurich", "rgb_anon/val/night/G/G_1_rgb_anon.png gt/val/night/G/G_1_gt_labelIds.png"),
        ("kitti", "training/image_2/000001_10.png training/semantic/000001_10.png"),
        ("viper", "train/img/001/001_00001.jpg"),
        ("synthia-seq", "SYNTHIA-SEQS-05-SPRING/RGB/Stereo_Left/Omni_F/000000.png"),
    ],
)
def test_built_in_data_sets_are_read_as_they_unpack(name, files):
    assert len(BUILT_IN) == 8
    for file in files.split():
        write_png(Path("data", name, file), np.full((8, 16), 7, np.uint8))
    prep("depth", "--dataset", name, "--estimator", "none", "--size", "32x32")
    (split,) = json.loads(Path(f"stores/{name}-32x32/manifest.json").read_text())["splits"].values()
    assert (len(split["ids"]), len(split["unlabelled"])) == (1, 2 - len(files.split()))


def test_init_drafts_a_file_that_prepares_as_it_is(dataset, store):
    dataset.unlink()
    prep("init", dataset.parent)
    assert "values: [2]}  # 1" in dataset.read_text()
    prep("init", dataset.parent, fails="exists")
    drafted = stored(dataset).split("val")
    np.testing.assert_array_equal(drafted.label(1), Store(store).split("val").label(1))
    np.testing.assert_array_equal(
        drafted.stored_depth(1), Store(store).split("val").stored_depth(1)
    )


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("{}.jpg", "{}_mask.png"),
        ("{}.jpg", "{}.png"),
        ("rgb_{}.png", "seg_{}.png"),
        ("a/{}.png", "b/{}.png"),
    ],
)
def test_init_pairs_other_layouts_from_another_folder(image, label):
    for index in range(3):
        rgb, ids, _ = toy.frame(np.random.default_rng(index), 80, 64)
        write_png(Path("own", label.format(index)), PALETTE[ids] if "_" in label else ids)
        Path("own", image).parent.mkdir(exist_ok=True)
        Image.fromarray(rgb).save(Path("own", image.format(index)))
    prep("init", "own", "--out", "files/own.yaml")
    opened = stored("files/own.yaml", "--estimator", "none")
    assert (len(opened.manifest.classes), opened.split("train").ids) == (3, ["0", "1", "2"])
    assert not opened.split("train").unlabelled
