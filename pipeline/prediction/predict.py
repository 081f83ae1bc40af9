"""`predict`: a mask for each frame of files, folders, videos or a data set."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from micdrop.depth.encodings import DepthEncoding
from micdrop.errors import InputError
from micdrop.files import StrPath, expand
from micdrop.inference.model import Model
from micdrop.pipeline.datasets.dataset import Dataset
from micdrop.pipeline.engine import ranks
from micdrop.pipeline.prediction.inputs import from_dataset, from_files
from micdrop.pipeline.prediction.outputs import claim_outputs, ids_of
from micdrop.pipeline.prediction.stream import Stream
from micdrop.pipeline.progress import bar, log


def predict(
    model: StrPath | Model,
    inputs: StrPath | Sequence[StrPath],
    *,
    out: StrPath,
    right: StrPath | None = None,
    depth: StrPath | None = None,
    depth_encoding: str | DepthEncoding | None = None,
    split: str | None = None,
    overlay: bool = False,
    label_ids: StrPath | None = None,
    flip: bool = False,
    scales: Sequence[float] = (1,),
    device: str = "auto",
    precision: str = "auto",
) -> list[Path]:
    """Write the masks of images, folders and videos, or of a data set file, and return their paths.

    `right` and `depth` are a file or a folder. A data set file names its own, and takes a `split`.
    `label_ids` is a data set, whose ids the masks hold in place of train ids.
    `flip` and `scales` are those of `Model.averaged`.
    """
    out = expand(out)
    paths = [
        expand(path) for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)
    ]
    is_dataset = any(path.suffix.lower() in (".yaml", ".yml") for path in paths)
    if is_dataset and (len(paths) > 1 or right or depth):
        raise InputError("Give a data set file as the only input, with no --right or --depth.")
    if right and depth:
        raise InputError("Give --right or --depth, and not both.")
    if (split and not is_dataset) or (depth_encoding and not (depth or is_dataset)):
        raise InputError("--split needs a data set file, and --depth-encoding needs depth files.")
    if not isinstance(model, Model):
        model = Model.read(model, ranks.join(device, precision))
    model = model.averaged(flip, scales)
    ids = ids_of(Dataset.open(label_ids), model.classes) if label_ids else None
    if (right or depth) and not model.card.depth:
        log.warning("This model takes RGB alone, so --depth and --right are not used.")

    with tempfile.TemporaryDirectory() as scratch:
        if is_dataset:
            needs = model.estimator.needs if model.card.depth else None
            found = from_dataset(Dataset.open(str(paths[0])), split, needs, Path(scratch))
        else:
            found = from_files(paths, right, depth, out)
        if not model.card.depth:
            found = found.images_alone()
        encoding = None
        if any(sample.depth for sample in found.samples.values()):
            given = depth_encoding or found.file.depth_encoding
            encoding = model.preparer.import_recipe(given).encoding
        claim_outputs(found.samples, out, overlay)
        reader = found.reader(encoding, model.card.image_range)
        written = Stream(model, reader, encoding, out, overlay, ids).write(found.samples)
        has_video = any(sample.image_source.is_video for sample in found.samples.values())
        total = None if has_video else len(found.samples)
        return list(bar(written, total=total, desc="predicting", unit="frame"))
