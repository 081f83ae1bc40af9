"""Inputs on which neighbouring tools fail their users, and properties of the readers."""

import shutil
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from benchmarks import toy
from micdrop import cli
from micdrop.config import Size
from micdrop.depth.encodings import DepthEncoding
from micdrop.errors import InputError
from micdrop.images import IMAGE_SUFFIXES, depth_preview, read_values, write_png
from micdrop.pipeline.datasets.labels import LabelTable
from micdrop.pipeline.patterns import Pattern
from micdrop.pipeline.store.reader import Store
from micdrop.pipeline.training.loading import load_manifest
from tests.commands import BRIEF, append, call, evaluate, options, predict, prep, score, train

RGB_ONLY = "baseline.steps=2", "micdrop.steps=0"


@pytest.fixture(scope="module")
def brief(store, tmp_path_factory):
    train(store, path := tmp_path_factory.mktemp("brief") / "run", *BRIEF)
    return path


def said(command, *arguments):
    """Standard error, where a warning and a refusal are both right."""
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False).stderr


def test_without_a_network_a_run_stops_and_names_the_file_to_get(store, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "cache")
    encoder = "encoder={name: mit-b0, weights: pretrained}"
    train(store, "run", encoder, fails=["mit-b0/resolve/main/pytorch_model.bin", "give its path"])
    assert not Path("run").exists()


def test_two_classes_of_0_and_255_from_files_to_score(dataset):
    for path in dataset.parent.glob("*/seg/*"):
        write_png(path, (mask := read_values(path) > 0) * np.uint8(255))
        write_png(Path("ids", path.parts[-3], path.name), mask.astype(np.uint8))
    classes = "classes: [{name: no, values: 0}, {name: yes, values: 255}]"
    (own := dataset.with_name("two.yaml")).write_text(f"extends: dataset.yaml\n{classes}")
    prep("depth", "--dataset", own)
    label = Store(Path("stores/two")).split("val").label(0)
    np.testing.assert_array_equal(label, read_values(Path("ids/val/00000.png")))
    assert score("--predictions", "ids/val", "--dataset", own)["miou"] == 100
    assert "value 255" in said(cli.evaluate.main, "--predictions", "data/val/seg", "--dataset", own)


def test_a_label_whose_image_is_missing_is_named(dataset):
    (dataset.parent / "val/rgb/00001.png").unlink()
    assert "00001" in said(cli.prep.main, "depth", "--dataset", dataset)
    assert "00001" in said(cli.evaluate.main, "--predictions", "data/val/seg", "--dataset", dataset)


def test_odd_images_train_and_get_upright_masks_and_their_names_stay_text():
    dataset, exif = toy.write(Path(), 0, 0), Image.Exif()
    exif[0x0112] = 6
    sizes = {"<b>.png": (20, 16), "=1+1.PNG": (200, 90), "a b.png": (45, 90), "é.JPG": (96, 64)}
    Path("train/rgb").mkdir(parents=True)
    savers = [
        lambda rgb, path: Image.fromarray(rgb).convert("L").save(path),
        lambda rgb, path: Image.fromarray(rgb).convert("RGBA").save(path),
        lambda rgb, path: cv2.imwrite(str(path), rgb[..., ::-1] * np.uint16(257)),
        lambda rgb, path: Image.fromarray(np.rot90(rgb)).save(path, exif=exif),
    ]
    for (name, size), save in zip(sizes.items(), savers, strict=True):
        rgb, label, depth = toy.frame(np.random.default_rng(0), *size)
        save(rgb, path := Path("train/rgb", name))
        path.with_name(f"._{name}").touch()
        write_png(Path(f"train/seg/{path.stem}.png"), label)
        write_png(Path(f"train/depth/{path.stem}.png"), depth)
    prep("depth", "--dataset", dataset, "--out", "store")
    train("store", "run", *BRIEF)
    predict("run", "train/rgb", "--depth", "train/depth", "--out", "masks")
    masks = {path.stem: Size.of(read_values(path)) for path in Path("masks").iterdir()}
    assert masks == {Path(name).stem: size for name, size in sizes.items()}
    assert '<p class="note">&lt;b&gt;</p>' in Path("run/report.html").read_text("utf-8")


def test_an_image_of_one_pixel_is_stored_or_named(dataset):
    write_png(dataset.parent / "train/rgb/00002.png", np.zeros((1, 1, 3), np.uint8))
    write_png(dataset.parent / "train/seg/00002.png", np.zeros((1, 1), np.uint8))
    write_png(dataset.parent / "train/depth/00002.png", np.ones((1, 1), np.uint16))
    words = said(cli.prep.main, "depth", "--dataset", dataset, "--workers", 0)
    assert "00002" in words or Path("stores/data/manifest.json").exists()


def test_a_coloured_preview_is_not_taken_for_packed_depth(dataset):
    dataset.write_text(dataset.read_text().replace("millimetres", "carla"))
    for path in dataset.parent.glob("*/depth/*"):
        write_png(path, depth_preview(np.linspace(0, 1, 64 * 80).reshape(64, 80)).copy())
    assert "preview" in said(cli.prep.main, "depth", "--dataset", dataset)


def test_predicting_names_a_preview_another_polarity_and_a_flat_map(brief, toy_file):
    arguments = brief, toy_file.parent / "val/rgb/00000.png", "--out", "masks", "--depth", "z.png"
    write_png(Path("z.png"), np.ones((64, 80), np.uint8))
    predict(*arguments, fails="preview")
    write_png(Path("z.png"), np.zeros((64, 80), np.uint16))
    predict(*arguments, "--depth-encoding", "corda", fails="cannot be converted")
    assert "flat" in predict(*arguments).stderr


def test_predicting_names_swapped_views():
    prep("render", "--out", "st", "--size", "128x64", "--train", 1, "--val", 0, "--frames", 1)
    prep("depth", "--dataset", "st/camera/dataset.yaml", "--estimator", "sgbm")
    train("stores/camera", "run", "baseline.steps=0", "micdrop.steps=1")
    left, right = (f"st/camera/train/{side}" for side in ("left", "right"))
    predict("run", right, "--right", left, "--out", "masks", fails="swapped")


def test_a_synthia_model_file_scores_16_classes_and_keeps_names_and_colours():
    ids = {"synthia": [*range(1, 13), 15, 17, 19, 21], "cityscapes": range(34)}
    files = {
        "synthia": ["RGB/a.png", "GT/LABELS/a.png"],
        "cityscapes": [
            f"{kind}/{split}/a/a_{suffix}.png"
            for split in ("train", "val")
            for kind, suffix in (("leftImg8bit", "leftImg8bit"), ("gtFine", "gtFine_labelIds"))
        ],
    }
    for name, paths in files.items():
        for path in paths:
            write_png(Path("data", name, path), np.resize(np.uint8(ids[name]), (64, 64)))
        prep("depth", "--dataset", name, "--estimator", "none", "--size", "64x64", "--out", name)
    train("synthia", "run", *RGB_ONLY, "target=cityscapes")
    model = shutil.move("run/model.safetensors", "alone.safetensors")
    caption = "mean of 16 classes (left out: terrain, truck, train)"
    assert caption in evaluate(model, "--store", "cityscapes").stdout
    result = score(model, "--store", "cityscapes")
    ious = [each["iou"] for each in result["per_class"].values()]
    assert result["miou"] == pytest.approx(sum(ious) / 16) and "rider" in result["per_class"]
    predict(model, "data/synthia/RGB", "--out", "masks")
    assert Image.open("masks/a.png").getpalette()[:6] == [128, 64, 128, 244, 35, 232]


def test_only_different_seeds_of_one_recipe_are_averaged(brief, store):
    train(store, "other", "baseline.steps=0", "micdrop.steps=1")
    assert "±" not in evaluate(brief, "other", "--manifest", "tiny", "--store", store).stdout
    assert "±" not in evaluate(brief, brief / "model.safetensors").stdout


def test_class_names_that_the_terminal_lacks_still_give_a_result(dataset):
    dataset.write_text(dataset.read_text().replace("ground", "道路"), "utf-8")
    prep("depth", "--dataset", dataset)
    training = [*options("stores/data", *RGB_ONLY, "skip=道路"), "--out", "run"]
    for command, arguments in (
        (cli.train.main, training),
        (cli.evaluate.main, ["run"]),
    ):
        for charset in ("ascii", "cp1252"):
            result = CliRunner(charset=charset).invoke(command, arguments, catch_exceptions=False)
            assert result.exit_code == 0 and "mIoU" in result.stdout


@pytest.mark.parametrize(
    "path", ["../my données", "~/my données", r"..\my données", r"~\my données"]
)
def test_paths_in_both_kinds_of_file_as_people_write_them(path, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    description = toy.write(Path("my données"), 2, 0).read_text()
    Path("files").mkdir()
    Path("files/own.yaml").write_text(f"{description}root: {path}\n", "utf-8-sig", newline="\r\n")
    prep("depth", "--dataset", "files/own.yaml", "--out", "my données/store")
    text = f"extends: tiny\nsource: {path}/store\ntarget: {path}/store\nbaseline: {{steps: 1}}"
    Path("files/run.yaml").write_text(text, "utf-16", newline="\r\n")
    call(
        cli.train.main,
        "--manifest",
        "files/run.yaml",
        "--set=micdrop.steps=0",
        "--device=cpu",
    )


def test_a_tilde_that_names_no_user_gets_a_message(store):
    prep("depth", "--dataset", "~my-data/dataset.yaml", fails="~my-data")
    train(store, "run", "source=~my-stores/sim", fails="~my-stores")


def test_a_folder_named_pretrained_does_not_replace_the_published_weights():
    Path("project/pretrained").mkdir(parents=True)
    Path("project/own.yaml").write_text("extends: tiny\nencoder: {weights: pretrained}")
    assert load_manifest("project/own.yaml").encoder.weights == "pretrained"


def test_tabs_and_old_encodings_are_refused_by_name(dataset):
    Path("own.yaml").write_text("extends: tiny\nskip: vélo", "cp1252")
    call(cli.train.main, "--manifest", "own.yaml", fails=["own.yaml", "not UTF-8"])
    append(dataset, "margins:\n\ttop: 0.1")
    prep("depth", "--dataset", dataset, fails=[dataset, r"'\t'", "line 10"])


NAME = st.text("ab1é +()[]$^", min_size=1, max_size=4)


@given(NAME, NAME, NAME, st.lists(NAME, min_size=1, max_size=2).map("/".join), st.booleans())
def test_a_pattern_is_literal_but_for_its_placeholders(tmp_path_factory, top, end, drive, id, dos):
    root, text = tmp_path_factory.mktemp("pattern"), f"{top}/{{drive}}/x/{{drive}}-{{id}}.{end}.png"
    wanted = text.format(drive=drive, id=id)
    misses = [wanted.replace("/x/", "/y/x/"), wanted.replace("-", "z-"), f"{wanted}.bak"]
    for name in (wanted, wanted.replace(".", "_", 1), *misses):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    pattern = Pattern(text.replace("/", "\\") if dos else text, root, IMAGE_SUFFIXES)
    assert pattern.find() == {f"{drive}/{id}": str(root / wanted)}


@given(st.lists(st.tuples(*[st.integers(0, 255)] * 3), min_size=4, max_size=9, unique=True))
def test_colours_merge_and_any_undeclared_one_is_named(tmp_path_factory, colours):
    path, (first, ignored, *merged) = tmp_path_factory.mktemp("label") / "a.png", colours
    write_png(path, np.array([colours], np.uint8))
    classes = [{"name": "a", "values": merged}, {"name": "b", "values": [first]}]
    ids = LabelTable(classes=classes, ignore=[ignored]).read(path)
    assert ids[0].tolist() == [1, 255, *[0] * len(merged)]
    with pytest.raises(InputError) as refusal:
        LabelTable(classes=classes).read(path)
    assert f"{path} has the value {list(ignored)}," in str(refusal.value)


@given(arrays(np.uint16, (4, 6)), st.floats(1e-4, 10), st.floats(0, 5), st.booleans())
def test_decoding_follows_the_formula_and_invents_no_value(stored, scale, offset, metric):
    quantity, stored[0, 0] = "depth" if metric else "disparity", 1
    encoding = DepthEncoding(quantity=quantity, scale=scale, offset=offset)
    decoded, known = encoding.decode(stored, Size(6, 4)), stored > 0
    expected = (stored[known] * scale + offset) ** (-1 if metric else 1)
    np.testing.assert_allclose(decoded[known], expected, rtol=1e-5)
    assert np.isin(decoded[~known], decoded[known]).all()


KEYS = st.sampled_from([*load_manifest("tiny").settings(), "micdrop", "encoder", "seed.x", "x."])
WORDS = ["null", "no", "0", "1", "64", "-1", "0.5", "6e-5", "nan", "é", "²", *"[]{}'\",:x &*!"]


@settings(max_examples=100)
@given(KEYS, st.lists(st.sampled_from(WORDS), max_size=4).map("".join))
def test_any_set_is_refused_in_words_or_survives_being_saved(tmp_path_factory, key, value):
    manifest, path = None, tmp_path_factory.getbasetemp() / "saved.yaml"
    with suppress(InputError):
        manifest = load_manifest("tiny", [f"{key}={value}"])
    if manifest:
        path.write_text(yaml.safe_dump(manifest.model_dump(mode="json")))
        assert load_manifest(str(path)).settings() == manifest.settings()


@settings(max_examples=3)
@given(
    st.lists(
        st.dictionaries(NAME, st.integers(8, 90), min_size=1, max_size=2), min_size=2, max_size=2
    )
)
def test_a_growing_store_gives_back_each_ids_depth_and_counts(tmp_path_factory, rounds):
    dataset, frames = toy.write(folder := tmp_path_factory.mktemp("growing"), 0, 0), {}
    for number, widths in enumerate(rounds):
        for name, width in widths.items():
            frames[id := f"{name}_{number}"] = toy.frame(np.random.default_rng(width), width, 20)
            for kind, array in zip(("rgb", "seg", "depth"), frames[id], strict=True):
                write_png(folder / f"train/{kind}/{id}.png", array)
        prep("depth", "--dataset", dataset, "--out", folder / "store")
    split = Store(folder / "store").split("train")
    assert split.ids == sorted(frames)
    for row, (image, label, depth) in enumerate(map(frames.get, split.ids)):
        np.testing.assert_array_equal(split.image(row), image)
        np.testing.assert_allclose(split.stored_depth(row), 1000 / depth, rtol=1e-3)
        assert split.class_counts()[row].tolist() == np.bincount(label.ravel(), None, 3).tolist()
