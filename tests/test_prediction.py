"""`micdrop-predict` accounts for every input, reads it as training did, and spares other files."""

from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import micdrop
from benchmarks import toy
from micdrop.config import Class
from micdrop.images import read_image, read_values, write_png
from micdrop.inference.card import read_card, read_tensors, save_model
from micdrop.inference.model import BATCH_PIXELS
from micdrop.networks.layers import bilinear
from micdrop.video import read_timed
from tests.commands import evaluate, predict, score, train


def frame(seed):
    return toy.frame(np.random.default_rng(seed), 80, 64)


def agreement(mask, seed):
    return (read_values(Path(mask)) == frame(seed)[1]).mean()


def film(path, seeds):
    Path(path).parent.mkdir(exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 10, width=80, height=64)
        for seed in seeds:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame(seed)[0], "rgb24")))
        container.mux(stream.encode())


def test_every_file_of_a_folder_is_accounted_for(run):
    model = run / "baseline.safetensors"
    write_png(Path("photos/a.png"), frame(0)[0])
    Image.fromarray(frame(1)[0]).save("photos/b.jfif", "JPEG")
    Path("photos/notes.txt").touch()
    Path("photos/c.HEIC").touch()
    predict(model, "photos", "--out", "masks", fails=["c.HEIC", "does not read"])
    assert not Path("masks").exists()
    Path("photos/c.HEIC").unlink()
    assert "notes.txt" in predict(model, "photos", "--out", "masks").stderr
    assert agreement("masks/a.png", 0) > 0.9 and agreement("masks/b.png", 1) > 0.9


def test_another_video_of_the_same_name_does_not_mix_with_the_first(run):
    model = micdrop.load(run / "baseline.safetensors")
    film("monday/drive.mp4", [0, 1, 2])
    film("tuesday/drive.mp4", [3])
    for _ in range(2):
        masks = micdrop.predict(model, "monday/drive.mp4", out="masks")
    assert masks == sorted(Path("masks/drive").glob("*.png")) and agreement(masks[2], 2) > 0.9
    with pytest.raises(micdrop.InputError, match="not known to be of tuesday"):
        micdrop.predict(model, "tuesday/drive.mp4", out="masks")
    assert agreement(masks[0], 0) > 0.9


def test_another_image_of_the_same_name_does_not_take_the_firsts_mask(run):
    model = micdrop.load(run / "baseline.safetensors")
    for seed, day in enumerate(["monday", "tuesday"]):
        write_png(Path(day, "0.png"), frame(seed)[0])
    micdrop.predict(model, "monday", out="masks")
    with pytest.raises(micdrop.InputError, match="mask of another image than tuesday"):
        micdrop.predict(model, "tuesday", out="masks")
    assert agreement("masks/0.png", 0) > 0.9
    # A file that has moved, or that has been written anew, is still the same input.
    micdrop.predict(model, Path("monday").rename("moved"), out="masks")
    write_png(Path("moved/0.png"), frame(2)[0])
    micdrop.predict(model, "moved", out="masks")
    assert agreement("masks/0.png", 2) > 0.9


@pytest.mark.parametrize(("out", "count"), [("photos", 2), ("photos/day2", 1)])
def test_earlier_results_are_no_inputs_and_other_files_among_them_are_named(run, out, count):
    Path("photos/day2").mkdir(parents=True)
    for name in ("a.jpg", "day2/b.jpg"):
        Image.fromarray(frame(0)[0]).save(f"photos/{name}")
    for _ in range(2):
        said = predict(run / "baseline.safetensors", "photos", "--out", out, "--overlay")
        assert said.stdout.startswith(f"{count} masks")
        assert ("lie in --out: day2/b.jpg." in said.stderr) == (count == 1)


def test_frames_of_a_data_set_never_share_a_mask(run):
    for seed, scene in enumerate("xy"):
        write_png(Path("rgb", scene, "0.png"), frame(seed)[0])
    Path("set.yaml").write_text("splits: {val: {images: 'rgb/*/*.png'}}")
    predict(run / "baseline.safetensors", "set.yaml", "--out", "masks", fails="share the mask")


def test_masks_score_as_their_model_when_the_classes_are_in_another_order(run, dataset):
    values = yaml.safe_load(dataset.read_text())
    dataset.write_text(yaml.safe_dump(values | {"classes": values["classes"][::-1]}))
    micdrop.prepare(dataset, out="store")
    predict(run, dataset, "--split", "val", "--out", "masks")
    scored = score("--predictions", "masks", "--dataset", dataset)
    assert scored == score(run, "--store", "store") and scored["miou"] > 80

    # The data set may have a class that the model lacks, unless it may be one under another name.
    arguments, (first, *others) = (
        ("--predictions", "masks", "--dataset", dataset),
        values["classes"],
    )
    dataset.write_text(
        yaml.safe_dump(values | {"classes": [{"name": "sky", "values": [99]}, first, *others]})
    )
    assert score(*arguments, "--skip", "sky")["miou"] == pytest.approx(scored["miou"])
    dataset.write_text(yaml.safe_dump(values | {"classes": [first | {"name": "Floor"}, *others]}))
    evaluate(*arguments, fails=["Floor", "ground instead"])

    dataset.write_text(yaml.safe_dump(values | {"classes": [*others, first]}))
    mask = min(Path("masks").iterdir())
    write_png(mask, read_values(mask))
    evaluate(*arguments, fails="number their classes differently")


def test_depth_pairs_by_the_names_that_init_pairs_even_in_one_folder(run):
    for seed in range(3):
        image, _, depth = frame(seed)
        write_png(Path(f"both/{seed}-color.png"), image)
        write_png(Path(f"both/{seed}-depth.png"), depth)
    masks = micdrop.predict(run, "both", depth="both", out="masks")
    assert [path.name for path in masks] == [f"{seed}-color.png" for seed in range(3)]
    model = micdrop.load(run)
    for seed, path in enumerate(masks):
        expected = model.predict(frame(seed)[0], depth=frame(seed)[2])
        np.testing.assert_array_equal(read_values(path), expected)


def test_a_data_set_file_gives_the_masks_that_were_scored(run, toy_file):
    predict(run, toy_file, "--split", "val", "--out", "masks")
    assert score("--predictions", "masks", "--dataset", toy_file) == score(run)
    assert predict(run, toy_file, "--out", "all").stdout.startswith("29 masks")
    assert score("--predictions", "all/val", "--dataset", toy_file) == score(run)
    predict(run, toy_file, "--depth", "masks", "--out", "other", fails="only input")
    predict(run, "masks", "--split", "val", "--out", "other", fails="needs a data set file")


def test_12_bit_frames_are_read_as_the_models_own_were(run, dataset):
    for path in dataset.parent.glob("*/rgb/*"):
        cv2.imwrite(str(path), read_image(path)[..., ::-1].astype(np.uint16) * 16)
    micdrop.prepare(dataset, out="store")
    train("store", "deep", f"baseline.checkpoint={run}", "micdrop.steps=0")
    # By itself this dark frame would pass for 10 bits, and be made four times as bright.
    dark = frame(0)[0] // 4
    cv2.imwrite("dark.png", dark[..., ::-1].astype(np.uint16) * 16)
    model = micdrop.load("deep")
    np.testing.assert_array_equal(model.as_stored("dark.png").image, dark)
    (mask,) = micdrop.predict(model, "dark.png", out="dark")
    np.testing.assert_array_equal(read_values(mask), model.predict(dark))
    # A model of 8-bit frames has no range, so the frames' own is found.
    predict(run / "baseline.safetensors", dataset.parent / "val/rgb", "--out", "masks")
    assert score("--predictions", "masks", "--dataset", dataset) == score("deep")


def test_depth_is_never_laid_upside_down_on_a_turned_photo(run):
    image, _, depth = frame(0)
    (exif := Image.Exif())[0x0112] = 3
    Image.fromarray(image[::-1, ::-1]).save("photo.png", exif=exif)
    write_png(Path("depth.png"), depth)
    predict(run, "photo.png", "--depth", "depth.png", "--out", "masks", fails="turn_with_image")
    with pytest.raises(micdrop.InputError, match="EXIF"):
        micdrop.load(run).predict("photo.png", depth="depth.png")


def test_predictions_whose_palettes_differ_are_not_scored_by_index(dataset):
    for number, path in enumerate(sorted(dataset.parent.glob("val/seg/*"))):
        order = np.roll(np.arange(3, dtype=np.uint8), number)
        colours = toy.COLOURS[np.argsort(order)].astype(np.uint8)
        write_png(Path("masks", path.name), order[read_values(path)], colours)
    evaluate("--predictions", "masks", "--dataset", dataset, fails="palettes differ")


def test_frames_of_mixed_sizes_keep_their_masks_in_batches(run, monkeypatch):
    monkeypatch.setitem(BATCH_PIXELS, "cpu", 3 * 80 * 64)
    sizes = [(80, 64)] * 7 + [(64, 80), (50, 33), (50, 33), (80, 64)]
    made = [toy.frame(np.random.default_rng(seed), *size) for seed, size in enumerate(sizes)]
    images, _, depths = (list(arrays) for arrays in zip(*made, strict=True))
    for index, (image, _, depth) in enumerate(made):
        write_png(Path(f"rgb/{index:02d}.png"), image)
        write_png(Path(f"depth/{index:02d}.png"), depth)
    model = micdrop.load(run, "cpu", "float32")
    alone = [model.predict(image, depth=depth) for image, _, depth in made]
    batches = []
    model.network.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    listed = model.predict(images, depth=depths)
    written = map(read_values, micdrop.predict(model, "rgb", depth="depth", out="masks"))
    assert batches == [3, 3, 1, 1, 2, 1] * 2
    for expected, *masks in zip(alone, listed, written, strict=True):
        np.testing.assert_array_equal(masks, [expected] * 2)


def test_a_damaged_frame_among_many_is_named(run):
    for seed in range(9):
        write_png(Path(f"rgb/{seed}.png"), frame(seed)[0])
    Path("rgb/6.png").write_bytes(Path("rgb/6.png").read_bytes()[:200])
    predict(run / "baseline.safetensors", "rgb", "--out", "masks", fails="6.png cannot be read")


@pytest.mark.parametrize(
    ("name", "codec", "tenths"),
    [("a.mkv", "ffv1", [5, 6, 9, 20]), ("a.h264", "libx264rgb", [0, 1, 2, 3])],
)
def test_a_videos_overlay_is_a_video_at_the_same_pace(run, name, codec, tenths):
    images = [toy.frame(np.random.default_rng(seed), 81, 63)[0] for seed in tenths]
    with av.open(name, "w") as container:
        stream = container.add_stream(codec, 10, width=81, height=63, pix_fmt="bgr0")
        for image, time in zip(images, tenths, strict=True):
            picture = av.VideoFrame.from_ndarray(image, "rgb24")
            picture.pts = time
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    model, overlay = micdrop.load(run / "baseline.safetensors"), Path("masks/overlays/a.mp4")
    for _ in range(2):  # it replaces its own result
        masks = micdrop.predict(model, name, out="masks", overlay=True)
    assert list(overlay.parent.iterdir()) == [overlay]
    for timed, image, mask, time in zip(read_timed(overlay), images, masks, tenths, strict=True):
        assert timed.start == pytest.approx((time - tenths[0]) / 10)
        blend = image / 2 + model.palette[read_values(mask)] / 2
        assert np.abs(timed.image[:63, :81] - blend).mean() < 6

    film(str(overlay), [0])
    theirs = overlay.read_bytes()
    with pytest.raises(micdrop.InputError, match="would replace"):
        micdrop.predict(model, name, out="masks", overlay=True)
    assert overlay.read_bytes() == theirs


def test_flip_and_scales_average_the_probabilities_of_each_view(run):
    model, (image, _, depth) = micdrop.load(run, "cpu", "float32"), frame(3)
    rgb = torch.tensor(image).permute(2, 0, 1)[None].float()
    unit = torch.tensor(model.as_stored(image, depth=depth).depth)[None, None]
    views = []
    for shape in ((48, 60), (64, 80), (96, 120)):
        scaled = torch.cat([bilinear(rgb, shape).round() / 255, bilinear(unit, shape)], dim=1)
        views += [model.logits(scaled), model.logits(scaled.flip(-1)).flip(-1)]
    expected = torch.cat([bilinear(view, (64, 80)).softmax(1) for view in views]).mean(0)
    averaged = model.averaged(flip=True, scales=[0.75, 1, 1.5]).probabilities(image, depth=depth)
    np.testing.assert_allclose(averaged, expected, atol=1e-5)
    assert np.abs(model.probabilities(image, depth=depth) - averaged).max() > 0.05


def test_flip_and_scales_predict_what_they_score(run, toy_file):
    options = "--flip", "--scales", "0.5,1.25"
    predict(run, toy_file, "--split", "val", "--out", "masks", *options)
    masks = "--predictions", "masks", "--dataset", toy_file
    assert score(*masks) == score(run, *options) != score(run)
    assert "tested with flipping and scales 0.5, 1.25" in evaluate(run, *options).output
    evaluate(*masks, "--flip", fails="--flip")
    for wrong in ("0", "nan", "1,x", "50"):
        predict(run, toy_file, "--out", "other", "--scales", wrong, fails="0.75,1,1.25")


def test_cityscapes_test_split_gives_masks_of_label_ids(run):
    image = toy.frame(np.random.default_rng(0), 80, 64)[0]
    name = "berlin/berlin_000000_000019_leftImg8bit.png"
    write_png(Path("leftImg8bit/test", name), image)
    write_png(Path("rightImg8bit/test", name.replace("left", "right")), image)
    arguments = (
        "leftImg8bit/test",
        "--right=rightImg8bit/test",
        "--label-ids=cityscapes",
        "--out=ids",
    )
    predict(run / "baseline.safetensors", *arguments, fails="no id for ground, red, blue")

    card, (tensors, _) = (
        read_card(run / "baseline.safetensors"),
        read_tensors(run / "baseline.safetensors"),
    )
    classes = tuple(Class(name=each) for each in ("road", "car", "person"))
    save_model(Path("street.safetensors"), card.replace(classes=classes), tensors, {})
    predict("street.safetensors", *arguments)
    with Image.open(Path("ids", name)) as saved:
        assert saved.mode == "L"
        expected = np.array([7, 26, 24])[micdrop.load("street.safetensors").predict(image)]
        np.testing.assert_array_equal(saved, expected)
