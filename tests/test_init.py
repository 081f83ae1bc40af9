"""init on folders that no tool lays out, and the ways in which a split pairs and chooses files."""

import random
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from micdrop.errors import InputError
from micdrop.pipeline.datasets.dataset import Dataset
from micdrop.pipeline.datasets.samples import find_samples, mask_names
from micdrop.pipeline.drafting.draft import init
from micdrop.pipeline.drafting.inputs import pair_inputs
from tests.commands import prep
from tests.exports import (
    COLOURS,
    assert_frames,
    film,
    ids,
    metres,
    millimetres,
    named,
    photo,
    prepared,
    save,
)

NUMBERED = ["class-0", "class-1", "class-2"]
CLASSES = (
    "classes: [{name: class-0, values: 0}, {name: class-1, values: 1}, {name: class-2, values: 2}]"
)
LAYOUTS = [
    "{scene}/{kind}/{frame}",
    "{kind}/{scene}/{frame}",
    "{scene}/{kind}/{kind}_{frame}",
    "{scene}/{frame}_{kind}",
    "{scene}/{kind}-{frame}",
    "{scene}/{frame}/{kind}",
    "{scene}_{kind}/{frame}",
    "{kind}/{scene}_{frame}",
    "{scene}_{kind}_{frame}",
    "{frame}.{kind}.{scene}",
    "train/{scene}/front/{kind}/{frame}",
]
KINDS = {
    "images": ["rgb", "images", "color", "leftImg8bit", "cam", "a"],
    "labels": ["labels", "semseg", "mask", "gtFine", "annot", "b"],
    "depth": ["depth", "Depth", "distance", "c"],
}
SCENES = [
    *("Town01", "Town02", "Town10", "valley", "test_track", "trainyard", "night", "normal", "7"),
    *("segment_3", "right_turn", "left_turn", "day 1", "Zürich", "[old]", "rain", "depth_lab"),
]


def scatter(rng, folder):
    """One data set in a random layout, with parts missing. Returns each file's kind and frame."""
    layout, files = rng.choice(LAYOUTS), {}
    words = {kind: rng.choice(choices) for kind, choices in KINDS.items()}
    suffix, digits = rng.choice([".png", ".jpg"]), rng.choice([1, 6])
    makers = {"images": photo, "labels": ids, "depth": millimetres}
    kinds = ["images", "labels", "depth"][: rng.choice([2, 3])]
    for place, scene in enumerate(rng.sample(SCENES, rng.randint(1, 3))):
        first, lost = rng.choice([0, 0, 100]), rng.choice([*kinds, *[None] * 6])
        for kind in kinds:
            for number in range(2 * (kind != lost)):
                frame, k = f"{first + number:0{digits}}", 13 * place + 5 * number
                name = layout.format(scene=scene, kind=words[kind], frame=frame)
                path = Path(folder, name + (suffix if kind == "images" else ".png")).resolve()
                save(path, makers[kind](k))
                files[path] = kind, k
    return files


def test_init_pairs_a_scattered_data_set_rightly_or_refuses():
    refused = []
    for seed in range(150):
        files = scatter(random.Random(seed), str(seed))
        try:
            dataset = Dataset.open(init(str(seed)))
        except InputError:
            refused.append(seed)
            continue
        kinds = ["labels", "depth"][: 1 + (dataset.file.estimator == "import")]
        (samples,) = find_samples(dataset, partners=kinds).values()
        found = {}
        for sample in samples:
            k = files[sample.image][1]
            paths = {"images": sample.image, "labels": sample.label, "depth": sample.depth}
            found |= {path: (kind, k) for kind, path in paths.items() if path}
        assert found == {p: v for p, v in files.items() if v[0] in ("images", *kinds)}, seed
    assert len(refused) < 75


def test_scenes_join_one_split_and_every_file_is_accounted_for():
    for k, town in enumerate(["Town01", "valley"]):
        save(f"d/{town}/rgb/0.png", photo(k))
        save(f"d/{town}/semseg/0.png", ids(k))
        save(f"d/{town}/instance/0.png", ids(9))
    save("d/notes.txt", "")
    assert prep("init", "d").stderr.splitlines()[:4] == [
        "train: images: 2 files ({scene}/rgb/{id}.png)",
        "train: labels: for 2 of 2 frames ({scene}/semseg/{id}.png)",
        "Not used: 2 files (Town01/instance/0.png, valley/instance/0.png): "
        "other views of the same frames.",
        "Not used: 1 file (notes.txt): no images or labels that we read.",
    ]
    assert_frames(prepared(), [0, 1], names=NUMBERED)


@pytest.mark.parametrize(
    ("photos", "masks", "words"),
    [
        ("Town01/rgb/0.png", "Town02/semseg/0.png", ["Town02/semseg/0.png", "no images match"]),
        ("0_color.png", "normal/0_semseg.png", ["normal/0_semseg.png", "no images match"]),
        ("Town01/0.jpg", "Town02/0.png", ["Town02/0.png", "no images match"]),
        ("rgb/0.png", "masks/0.png semantic/0.png", ["masks/", "semantic/", "Say which"]),
        ("rgb_front/0.png rgb_rear/0.png", "seg/0.png", ["rgb_front", "rgb_rear", "Say which"]),
        ("rgb/1.png rgb/2.png", "seg/0.png seg/1.png", ["seg/0.png", "have no image"]),
        ("rgb/0.png cover.jpg", "seg/0.png", ["cover.jpg", "Are they frames?"]),
        ("1a.png 2a.png", "1b.png 2b.png", ["some are photos and some are not"]),
        ("0.jpg", "task-1-annotation-2-by-1-tag-Car-0.png", ["Label Studio", "Export JSON"]),
    ],
)
def test_what_is_left_over_or_has_two_readings_is_refused(photos, masks, words):
    for names, data in ((photos, photo(0)), (masks, ids(0))):
        for name in names.split():
            save(f"d/{name}", data)
    for _ in range(2):
        prep("init", "d", fails=[*words, "finish the draft d/dataset.undecided.yaml"])
    assert not Path("d/dataset.yaml").exists()
    save("d/dataset.undecided.yaml", "edited")
    prep("init", "d", fails="earlier run")
    assert Path("d/dataset.undecided.yaml").read_text() == "edited"


def test_a_store_with_no_classes_has_a_contact_sheet():
    save("d/0.png", photo(0))
    prepared()
    assert Image.open(prep("show", "store").stdout.strip()).height == 16 + 256


@pytest.mark.parametrize("name", ["rgb/2.HEIC", "depth/1.npz", "Annotations/1.xml", "gt/1.json"])
def test_formats_that_we_do_not_read_are_not_passed_over(name):
    save("d/rgb/1.jpg", photo(0))
    save(f"d/{name}", "{}")
    prep("init", "d", fails=[name, "do not read"])


def test_masks_beside_their_photos_are_never_photos():
    for k in range(2):
        save(f"d/images/{k}.png", photo(k))
        save(f"d/images/{k}_L.png", ids(k))
    assert_frames(prepared(), [0, 1], names=NUMBERED)


def test_a_cameras_name_may_run_into_the_name_of_a_kind():
    save("d/1.camera.png", photo(0))
    save("d/1.camera.Semantic.png", ids(0))
    save("d/1.camera.Instance.png", ids(9))
    assert_frames(prepared(), [0], names=NUMBERED)


def test_unshaded_renderings_are_frames_if_nothing_else_is():
    save("d/0.png", COLOURS[ids(0)])
    save("d/0_mask.png", ids(0))
    assert_frames(prepared(), [0], names=NUMBERED)


def test_words_of_kinds_may_name_scenes_and_frames():
    for k, name in enumerate(["depth_lab/{}/1", "normal/{}/1", "rain/{}/normal_1"]):
        save(f"d/{name.format('images')}.jpg", photo(k))
        save(f"d/{name.format('masks')}.png", ids(k))
    assert_frames(prepared(), [0, 1, 2], names=NUMBERED)


def test_right_is_a_view_only_if_it_shows_the_same():
    for k, folder in enumerate(["left_turn", "right_turn"]):
        save(f"d/{folder}/0.png", photo(9 * k))
    save("e/zed_left/0.png", photo(3))
    save("e/zed_right/0.png", np.roll(photo(3), -2, axis=1))
    assert_frames(prepared(), [0, 9], names=None)
    assert Dataset.open(init("e")).file.splits["train"].right == "zed_right/{id}.png"


def jpeg_mask(k):
    Image.fromarray(np.uint8(255 * (ids(k) == 1)).repeat(3, 0).repeat(3, 1)).save(
        f"d/masks/{k}.jpg"
    )


def smoothed_mask(k):
    mask = Image.fromarray(np.uint8([0, 250, 0])[ids(k)].repeat(3, 0).repeat(3, 1))
    mask.rotate(1, Image.Resampling.BILINEAR).save(f"d/masks/{k}.png")


def alpha_mask(k):
    save(f"d/masks/{k}.png", np.uint8([(0, 0, 0, 0), (0, 0, 0, 255)])[np.uint8(ids(k) == 1)])


def renumbered_palette_mask(k):
    mask = Image.fromarray(np.uint8((ids(k) == 1) ^ k))
    mask.putpalette(np.roll(COLOURS[:2], k, axis=0).tobytes())
    mask.save(f"d/masks/{k}.png")


@pytest.mark.parametrize("write", [jpeg_mask, smoothed_mask, alpha_mask, renumbered_palette_mask])
def test_masks_of_two_classes_are_drafted_as_two(write):
    Path("d/masks").mkdir(parents=True)
    for k in range(2):
        save(f"d/images/{k}.png", photo(k))
        write(k)
    store = prepared()
    assert len(store.manifest.classes) == 2
    for k in range(2):
        label = np.asarray(Image.fromarray(store.split("train").label(k)).resize((48, 32), 0))
        assert (label == (ids(k) == 1)).mean() > 0.98


def test_a_sky_of_zeros_is_drafted_as_far():
    save("d/rgb/0.png", photo(0))
    save("d/depth/0.npy", np.where(ids(0) == 0, 0, metres(0)))
    assert (prepared("import").split("train").stored_depth(0)[ids(0) == 0] == 0).all()


def test_depth_pairs_by_nearest_time_within_its_own_recording():
    times = {"a": [(0, 0.004), (1, 0.029), (2, None), (3, 0.108)], "b": [(4, None), (5, 0.04)]}
    for bag, frames in times.items():
        for place, (k, time) in enumerate(frames):
            save(f"d/{bag}/rgb/{1305031102 + place / 30:.6f}.png", photo(k))
            if time is not None:
                save(f"d/{bag}/depth/{1305031102 + time:.6f}.png", millimetres(k))
    save("d/a/depth/1305031102.500000.png", millimetres(9))
    assert_frames(prepared("import"), [0, 1, 3, 5], names=None)


def test_frame_numbers_are_not_times():
    for k in range(3):
        save(f"d/rgb/{2 * k:010}.png", photo(k))
        save(f"d/depth/{2 * k + 1:010}.png", millimetres(k))
    prep("init", "d", fails="no images match")


@pytest.mark.parametrize("form", ["pictures", "one video", "two videos"])
def test_stereo_in_one_picture_or_in_videos(form):
    pairs = [(photo(k), np.roll(photo(k), -2, axis=1)) for k in range(6)]
    if form == "pictures":
        for k in (0, 5):
            save(f"d/images/{k}.png", np.hstack(pairs[k]))
            save(f"d/labels/{k}.png", np.hstack([ids(k), ids(9)]) if k else ids(k))
    elif form == "one video":
        film("d/zed.mkv", [np.hstack(pair) for pair in pairs])
    else:
        film("d/left/a.mkv", [left for left, _ in pairs])
        film("d/right/a.mkv", [right for _, right in pairs])
    store = prepared("sgbm")
    assert_frames(store, [0, 5], names=NUMBERED if form == "pictures" else None)
    assert np.median(store.split("train").stored_depth(1)) == pytest.approx(2, 0.1)


def test_a_few_labelled_frames_of_a_drive_make_a_val_split():
    film("d/drives/monday.mkv", [photo(k) for k in range(9)])
    for k in (0, 7):
        save(f"d/labels/monday/{k:06}.png", ids(k))
    store = prepared()
    assert_frames(store, [0, 7], "val", NUMBERED)
    assert_frames(store, [1, 6], names=None)
    save("d/labels/monday/000009.png", ids(9))
    prepared(fails=["ends at the frame monday/000008", "monday/000009"])


def test_frames_of_video_are_chosen_by_id():
    for name in ("a1", "a2"):
        film(f"d/{name}.mkv", [photo(k) for k in range(4)])
    save("d/ids.txt", "a2/000003\na1/000001\n")
    choices = {
        "only": {"only": ["a2/00000[12]"]},
        "skip": {"skip": ["*2", "*/000000"]},
        "list": {"list": "ids.txt"},
    }
    splits = {name: {"images": "{id}.mkv"} | keys for name, keys in choices.items()}
    save("d/dataset.yaml", yaml.safe_dump({"splits": splits}))
    dataset = Dataset.open("d/dataset.yaml")
    found = find_samples(dataset, frames=Path("frames"))
    assert {name: [sample.id for sample in found[name]] for name in found} == {
        "only": ["a2/000001", "a2/000002"],
        "skip": ["a1/000001", "a1/000002", "a1/000003"],
        "list": ["a1/000001", "a2/000003"],
    }
    assert mask_names(dataset, "list", found["list"])[Path("a2/000003.png")] == found["list"][1]


def test_lists_of_patterns_pair_by_place():
    for k, name in enumerate(["day/rgb/1.png", "night/1.jpg", "rain/1.png"]):
        save(f"d/{name}", photo(k))
    save("d/day/seg/1.png", ids(0))
    save("d/night/1_gt.npy", ids(1))
    images = "images: ['day/rgb/{id}.png', 'night/{id}.jpg', 'rain/{id}.*']"

    def write(labels):
        save("d/dataset.yaml", f"{CLASSES}\nsplits:\n  train:\n    {images}\n    labels: {labels}")

    write("['day/seg/{id}.png', 'night/{id}_gt.npy']")
    prepared(fails="one length")
    write("'day/seg/{id}.png'")
    prepared(fails=["would pair with both", "day/rgb/1", "night/1"])
    write("['day/seg/{id}.png', 'night/{id}_gt.npy', null]")
    store = prepared()
    assert store.split("train").ids == ["day/rgb/1", "night/1", "rain/1"]
    assert store.split("train").unlabelled == ["rain/1"]
    np.testing.assert_array_equal(named(store)[:2], np.array(NUMBERED)[[ids(0), ids(1)]])


def pair(folder, given, kind):
    inputs = {path.relative_to(folder).as_posix(): path for path in Path(folder).rglob("*.*")}
    return {name: path.as_posix() for name, path in pair_inputs(inputs, Path(given), kind).items()}


@pytest.mark.parametrize(
    ("kind", "image", "partner"),
    [
        ("depth", "a/{}.jpg", "b/{}.npy"),
        ("depth", "a/{}-color.png", "b/{}-depth.png"),
        ("depth", "a/{}-color.png", "a/{}-depth.png"),
        ("depth", "a/ulm/ulm_{}_leftImg8bit.png", "b/ulm/ulm_{}_disparity.png"),
        ("right", "a/ulm/ulm_{}_leftImg8bit.png", "b/ulm/ulm_{}_rightImg8bit.png"),
        ("right", "a/left_{}.png", "a/right_{}.png"),
        ("depth", "a/_Color_16000000{}00.25.png", "b/_Depth_16000000{}09.5.png"),
    ],
)
def test_a_predictions_inputs_pair_as_in_init(kind, image, partner):
    for name in (form.format(number) for form in (image, partner) for number in (101, 102)):
        save(name, "")
    expected = {image.format(number)[2:]: partner.format(number) for number in (101, 102)}
    assert pair("a", partner[0], kind) == expected
    save(image.format(103), "")
    with pytest.raises(InputError, match="2 of 3 inputs"):
        pair("a", partner[0], kind)


def test_a_predictions_input_never_takes_another_scenes_depth():
    save("a/Town01/1-color.png", "")
    save("b/Town02/1-depth.png", "")
    with pytest.raises(InputError, match="0 of 1 inputs"):
        pair("a", "b", "depth")
