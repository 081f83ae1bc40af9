"""The depth recipe: the one way from an image, a right view or a depth file to the stored map.

Preparation and prediction both follow it, so a model sees in use the depth that it trained on.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from micdrop.config import Config, Size
from micdrop.depth import sgbm
from micdrop.depth.encodings import UNITS, DepthEncoding
from micdrop.depth.estimators import ESTIMATORS, Estimator, Views
from micdrop.errors import InputError, look_up
from micdrop.files import digest, expand
from micdrop.images import resize

if TYPE_CHECKING:
    from micdrop.runtime import Runtime
    from micdrop.weights import Tensors


# Every float16 as float32: looking one up is several times as fast as numpy's cast.
_HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


class DepthRecipe(Config):
    estimator: str
    unit: str
    encoding: DepthEncoding | None = None  # of the data set's own depth files
    weights: str | None = None  # a published name, or the name of the file or folder given
    weights_hash: str | None = None
    published: bool = False  # whether the weights download by name
    settings: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)

    @classmethod
    def choose(
        cls,
        estimator: str,
        weights: str | None,
        encoding: DepthEncoding | None,
        frame: Size,
        max_disparity: float = sgbm.MAX_DISPARITY,
    ) -> tuple[DepthRecipe, Tensors]:
        """A recipe for frames of about the size `frame`, and its network's weights, if any."""
        kind = look_up(ESTIMATORS, estimator, "estimator")
        recipe = cls(estimator=estimator, unit=kind.unit, encoding=encoding)
        if kind.network:
            from micdrop.weights import fingerprint

            name = weights or str(kind.weights)
            path = expand(name)
            tensors, settings = kind.module().fetch(name)
            if kind.any_model:
                settings["size"] = str(kind.module().input_size(name, frame))
            return recipe.replace(
                weights=path.resolve().name if path.exists() else name,
                weights_hash=fingerprint(tensors),
                published=not path.exists(),
                settings=settings,
            ), tensors
        if weights:
            raise InputError(f"The {estimator} estimator takes no weights, but got {weights}.")
        if kind.reads == "depth":
            if encoding is None:
                raise InputError("To import depth, give depth_encoding in the data set file.")
            return recipe.replace(unit=UNITS[encoding.quantity]), {}
        settings = {"max_disparity": max_disparity} if kind.reads == "right" else {}
        return recipe.replace(settings=settings), {}

    @property
    def kind(self) -> Estimator:
        return look_up(ESTIMATORS, self.estimator, "estimator")

    @property
    def identity(self) -> str:
        """Equal for recipes that give equal maps."""
        encoding = (
            self.encoding.model_dump() if self.encoding and self.kind.reads == "depth" else None
        )
        return digest(self.estimator, self.weights_hash, self.settings, encoding)

    @property
    def licence(self) -> str | None:
        """Of the network's weights."""
        known = self.weights == self.kind.weights or (self.published and not self.kind.any_model)
        return self.kind.licence if known else "the terms that those weights came with"

    def __str__(self) -> str:
        return f"{self.estimator} ({self.weights})" if self.weights else self.estimator

    def matches(self, other: DepthRecipe) -> bool:
        """Whether a model trained on this depth can read the other's."""
        if self.kind.reads == other.kind.reads == "depth":
            # Disparity is proportional to 1/m, and normalising removes the factor.
            return (self.unit == "relative") == (other.unit == "relative")
        return (self.estimator, self.weights_hash) == (other.estimator, other.weights_hash)


class DepthMaker:
    """Follows a recipe. `prepare` is per frame and thread-safe, so it can overlap `finish`."""

    def __init__(
        self, recipe: DepthRecipe, tensors: Tensors | None = None, runtime: Runtime | None = None
    ) -> None:
        self.recipe, self.network = recipe, None
        if recipe.kind.network:
            from micdrop.depth.learned import Monocular, Stereo

            assert tensors is not None and runtime is not None
            runner = Stereo if recipe.kind.reads == "right" else Monocular
            self.network = runner(recipe, tensors, runtime)

    def prepare(self, views: Views) -> np.ndarray:
        """The network's input; without a network, the map itself."""
        if self.recipe.kind.reads == "depth":
            assert self.recipe.encoding and views.depth is not None
            return self.recipe.encoding.decode(views.depth, views.size)
        if views.right is not None and views.right.shape != views.image.shape:
            raise InputError(
                f"The right view is {Size.of(views.right)} and the left {Size.of(views.image)}: "
                "a rectified pair has one size."
            )
        if self.network:
            return self.network.prepare(views)
        assert views.right is not None
        left, right = resize(views.image, views.size), resize(views.right, views.size)
        return sgbm.disparity(left, right, self.recipe.settings["max_disparity"])

    def finish(self, prepared: Sequence[np.ndarray], sizes: Sequence[Size]) -> list[np.ndarray]:
        """The stored maps: (H, W) float16 inverse depth, larger being nearer, with no holes."""
        maps = self.network.estimate(prepared) if self.network else prepared
        if not all(np.isfinite(inverse).all() for inverse in maps):
            raise InputError(f"{self.recipe} gave depth that is not finite. Check its weights.")
        largest = float(np.finfo(np.float16).max)
        return [
            resize(inverse, size).clip(0, largest).astype(np.float16)
            for inverse, size in zip(maps, sizes, strict=True)
        ]

    def __call__(self, views: Views) -> np.ndarray:
        return self.finish([self.prepare(views)], [views.size])[0]


def depth_range(stored: np.ndarray) -> tuple[float, float]:
    """The 2nd and 98th percentile of a stored map, by nearest rank; its extremes if those meet."""
    # Non-negative float16 values sort as their bits do, so counting replaces sorting.
    below = np.bincount(stored.view(np.uint16).ravel() & 0x7FFF).cumsum()
    ranks = percentile_ranks(stored.size)
    least, low, high, most = (
        np.searchsorted(below, ranks, "right").astype(np.uint16).view(np.float16)
    )
    return (float(low), float(high)) if high > low else (float(least), float(most))


def percentile_ranks(count: int) -> list[int]:
    return [0, count // 50, count - 1 - count // 50, count - 1]


def normalise(stored: np.ndarray, limits: Sequence[float]) -> np.ndarray:
    """Float32 in [0, 1], from part or all of a stored map and the whole map's `depth_range`."""
    low, high = map(np.float32, limits)
    depth = _HALVES.take(stored.view(np.uint16))
    depth -= low
    depth /= high - low or 1
    return depth.clip(0, 1, out=depth)
