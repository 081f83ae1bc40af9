"""Running depth networks on images: resizing in and out, batching, device and precision."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image

from micdrop.config import Size
from micdrop.depth.estimators import Views
from micdrop.depth.recipe import DepthRecipe
from micdrop.images import resize
from micdrop.runtime import Runtime
from micdrop.weights import Tensors


class Learned:
    gpu_batch_pixels: int

    def __init__(self, recipe: DepthRecipe, tensors: Tensors, runtime: Runtime) -> None:
        self.recipe, self.runtime = recipe, runtime
        self.module = recipe.kind.module()
        self.network = runtime.place(self.module.build(tensors, recipe.settings))

    def _batches(self, inputs: Sequence[np.ndarray]) -> Iterator[torch.Tensor]:
        """Runs of one shape, stacked on the device. A CPU gains nothing from more than one."""
        budget = self.gpu_batch_pixels if self.runtime.device.type == "cuda" else 0
        for shape, group in itertools.groupby(inputs, np.shape):
            same, count = list(group), max(1, budget // (shape[-3] * shape[-2]))
            for first in range(0, len(same), count):
                yield self.runtime.send(torch.from_numpy(np.stack(same[first : first + count])))


class Monocular(Learned):
    """A network of one fixed input size, which takes RGB in [0, 1] and gives inverse depth."""

    gpu_batch_pixels = 8 * 1024 * 512

    def prepare(self, views: Views) -> np.ndarray:
        size = Size.parse(self.recipe.settings["size"])
        return np.asarray(Image.fromarray(views.image).resize(size, Image.Resampling.LANCZOS))

    @torch.inference_mode()
    def estimate(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        with self.runtime.autocast():
            maps = [self.network(x.permute(0, 3, 1, 2) / 255) for x in self._batches(inputs)]
        return [inverse[0] for batch in maps for inverse in batch.cpu().numpy()]


class Stereo(Learned):
    """A network that matches the pair at the stored size."""

    gpu_batch_pixels = 2 * 1024 * 512

    def prepare(self, views: Views) -> np.ndarray:
        assert views.right is not None
        return np.stack([resize(view, views.size) for view in (views.image, views.right)])

    @torch.inference_mode()
    def estimate(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        with self.runtime.autocast():
            maps = [
                self.module.disparity(self.network, *x.unbind(1)) for x in self._batches(inputs)
            ]
        return [disparity for batch in maps for disparity in batch.cpu().numpy()]
