"""Doing to a frame in use what stage 1 did to the target's frames."""

import logging
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from micdrop import images
from micdrop.config import Size
from micdrop.depth.encodings import ENCODINGS, DepthEncoding, by_name
from micdrop.depth.estimator import Estimator, Views
from micdrop.depth.imported import Imported
from micdrop.depth.learned import Learned
from micdrop.depth.recipe import DepthRecipe
from micdrop.depth.scaling import depth_range, normalise
from micdrop.errors import InputError
from micdrop.files import StrPath, expand
from micdrop.image_range import guess_image_range
from micdrop.inference.card import Card
from micdrop.orientation import UPRIGHT

Picture = np.ndarray | StrPath
Encoding = str | DepthEncoding | None


class StoredFrame(NamedTuple):
    """A frame as the target's store would hold it."""

    image: np.ndarray  # (h, w, 3) uint8
    depth: np.ndarray | None  # (h, w) float32 in [0, 1]
    native: Size


class PreparedFrame(NamedTuple):
    """A stored frame, but for the depth that a network has yet to make."""

    stored: StoredFrame
    depth_input: np.ndarray | None = None  # of that network


class Preparer:
    """`prepare` runs no network and suits any thread, so it can overlap `finish`."""

    def __init__(self, card: Card, estimator: Estimator | None) -> None:
        self.card, self.estimator = card, estimator
        self._seen_flat = False

    def prepare(
        self,
        image: Picture,
        right: Picture | None = None,
        depth: Picture | None = None,
        depth_encoding: Encoding = None,
    ) -> PreparedFrame:
        if self.estimator:
            _refuse_unclear_turn(image, right if depth is None else depth)
        files = [expand(view) for view in (image, right) if isinstance(view, str | os.PathLike)]
        levels = self.card.image_range or guess_image_range(files)  # one for both views
        image = _read(image, "image", levels)
        native = Size.of(image).within_limits("The image")
        size = native.fit(self.card.stored_size)
        frame = StoredFrame(images.resize(image, size), None, native)
        if self.estimator is None:
            return PreparedFrame(frame)

        if depth is not None:
            recipe = self.import_recipe(depth_encoding)
            assert recipe.encoding is not None
            if isinstance(depth, str | os.PathLike):
                depth = recipe.encoding.read(expand(depth))
            inverse = Imported(recipe)(Views(size, image, depth=depth))
            return PreparedFrame(self._with_depth(frame, inverse))

        views = Views(size, image, None if right is None else _read(right, "right view", levels))
        needs = self.estimator.needs
        if needs and getattr(views, needs) is None:
            raise InputError(
                f"This model gets its depth by {self.card.depth}, so it needs each frame's "
                f"{needs} (--{needs}). The run's baseline.safetensors takes RGB alone."
            )
        if isinstance(self.estimator, Learned):
            return PreparedFrame(frame, self.estimator.prepare(views))
        return PreparedFrame(self._with_depth(frame, self.estimator(views)))

    def finish(self, batch: Sequence[PreparedFrame]) -> list[StoredFrame]:
        """Run the depth network for the frames that wait for it."""
        frames = [frame.stored for frame in batch]
        waiting = {at: x for at, (_, x) in enumerate(batch) if x is not None}
        if waiting and self.estimator:
            sizes = [Size.of(frames[at].image) for at in waiting]
            maps = self.estimator.finish([*waiting.values()], sizes)
            for at, inverse in zip(waiting, maps, strict=True):
                frames[at] = self._with_depth(frames[at], inverse)
        return frames

    def import_recipe(self, given: Encoding = None) -> DepthRecipe:
        """The recipe for depth that the caller supplies, if the model can read it exactly."""
        trained = self.card.depth
        assert trained is not None
        encoding = by_name(given) or trained.encoding
        if encoding is None:
            raise InputError(
                f"This model gets its depth by {trained}. To supply depth, name its encoding "
                f"(--depth-encoding): {', '.join(ENCODINGS)}."
            )
        relative = encoding.quantity == "relative"
        if encoding != ENCODINGS["stored"] and relative != (trained.unit == "relative"):
            raise InputError(
                f"This model learned {trained.unit} depth from {trained}, which "
                f"{encoding.quantity} cannot be converted to. Leave the depth out, or supply maps "
                "made by that recipe with the encoding 'stored'."
            )
        return DepthRecipe(estimator="import", unit=trained.unit, encoding=encoding)

    def _with_depth(self, frame: StoredFrame, inverse: np.ndarray) -> StoredFrame:
        unit = normalise(inverse, depth_range(inverse))
        if not unit.any() and not self._seen_flat:
            self._seen_flat = True
            logging.getLogger("micdrop").warning("A depth map is flat, so its mask may be poor.")
        return frame._replace(depth=unit)


def _read(picture: Picture, name: str, image_range: images.ImageRange | None) -> np.ndarray:
    if isinstance(picture, str | os.PathLike):
        return images.read_image(expand(picture), image_range)
    array = np.asarray(picture)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3:
        raise InputError(
            f"The {name} must be a path or HxWx3 uint8 RGB, not {array.dtype} {array.shape}."
        )
    return np.ascontiguousarray(array)


def _refuse_unclear_turn(image: Picture, partner: Picture | None) -> None:
    """An untagged file may lie on a photo as that is stored, or as its EXIF tag turns it."""

    def is_turned(picture: Picture) -> bool:
        if isinstance(picture, np.ndarray) or not str(picture).lower().endswith(
            images.IMAGE_SUFFIXES
        ):
            return False
        return images.image_orientation(expand(picture)) != UPRIGHT

    if isinstance(partner, str | os.PathLike) and is_turned(image) and not is_turned(partner):
        raise InputError(
            f"{image} is turned by its EXIF orientation, and {partner} has none. "
            "Give that as an array that lies on the upright image."
        )
