"""A trained model in use. Scoring and prediction both end in `Model.segment_batch`."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import groupby, islice
from typing import TYPE_CHECKING, TypeVar, overload

import numpy as np
import torch
from torch import Tensor, nn

from micdrop import images, weights
from micdrop.config import Size
from micdrop.depth.estimator import Estimator
from micdrop.errors import InputError
from micdrop.files import StrPath, expand
from micdrop.inference.argmax import resized_argmax
from micdrop.inference.averaging import SINGLE, Averaging
from micdrop.inference.card import Card, read_card, read_tensors
from micdrop.inference.frames import Encoding, Picture, Preparer, StoredFrame
from micdrop.inference.inputs import network_input, working_shape
from micdrop.inference.refinement import refine
from micdrop.inference.runs import final_model
from micdrop.kernels.graphs import Graphed
from micdrop.networks.inputs import Normalise
from micdrop.networks.layers import bilinear
from micdrop.networks.windows import slide
from micdrop.runtime import Runtime

if TYPE_CHECKING:
    from micdrop.inference.export import Exported

T = TypeVar("T")
Pictures = list[np.ndarray] | list[str] | Sequence[os.PathLike[str]]

BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**21}  # on a CPU, larger batches only leave the cache
_REPLAYING = threading.Lock()  # a CUDA graph has one set of inputs, and all share one stream


def load(path: StrPath, device: str = "auto", precision: str = "auto") -> Model:
    """Open a model file, or the final model of a run, ready to `predict`."""
    return Model.read(path, Runtime.choose(device, precision))


class Model:
    """A segmenter, and the way to its depth. `classes` and `palette` go by train id."""

    def __init__(
        self,
        card: Card,
        tensors: weights.Tensors,
        runtime: Runtime,
        estimator_tensors: weights.Tensors | None = None,
        origin: object = "The model",
    ) -> None:
        self.card, self.runtime = card, runtime
        self.tensors, self.estimator_tensors = tensors, estimator_tensors
        self.classes = [entry.name for entry in card.classes]
        self.palette = images.palette(card.classes)
        with runtime.own_generator():
            network = card.build_network(origin)
        weights.load_strictly(network, tensors, origin)
        self.network: nn.Module = runtime.for_inference(network)
        runtime.cast_frozen(self.network)
        self.normalise = runtime.place(Normalise())
        self.averaging = SINGLE
        self._graphs: dict[object, Callable[..., Tensor]] = {}

    @classmethod
    def read(cls, path: StrPath, runtime: Runtime) -> Model:
        file = expand(path)
        file = final_model(file) if file.is_dir() else file
        card = read_card(file)
        tensors, estimator_tensors = read_tensors(file)
        return cls(card, tensors, runtime, estimator_tensors, file)

    def __repr__(self) -> str:
        encoder, depth = self.card.architecture.encoder, self.card.depth or "none"
        return f"Model({encoder}, {len(self.classes)} classes, depth: {depth}, on {self.runtime})"

    def averaged(self, flip: bool = False, scales: Sequence[float] = (1,)) -> Model:
        """This model under flip and multi-scale testing. `scales` multiply its working size."""
        averaging = Averaging.checked(flip, scales)
        if averaging == SINGLE:
            return self
        self.preparer  # noqa: B018 (cached, so that the twin shares the depth network)
        twin = copy.copy(self)
        twin.averaging, twin._graphs = averaging, {}
        return twin

    @property
    def origin(self) -> str:
        """Which weights these are and how they are tested, in words."""
        parts = [self.card.origin, "" if self.averaging == SINGLE else str(self.averaging)]
        return ", ".join(filter(None, parts))

    @overload
    def predict(
        self,
        image: Picture,
        right: Picture | None = None,
        depth: Picture | None = None,
        depth_encoding: Encoding = None,
    ) -> np.ndarray: ...

    @overload
    def predict(
        self,
        image: Pictures,
        right: Pictures | None = None,
        depth: Pictures | None = None,
        depth_encoding: Encoding = None,
    ) -> list[np.ndarray]: ...

    def predict(self, image, right=None, depth=None, depth_encoding=None):  # type: ignore[no-untyped-def]
        """The (H, W) uint8 train ids of an (H, W, 3) uint8 RGB array or a file. Lists give a list.

        A stereo model needs the `right` view, or `depth`; a model of imported depth needs `depth`.
        That is a depth file or its numbers, in the encoding of the data set that the model was
        adapted to unless `depth_encoding` names another.
        """
        if not isinstance(image, list | tuple):
            return self.segment(self.as_stored(image, right, depth, depth_encoding))
        rights, depths = _one_each(right, image, "right"), _one_each(depth, image, "depth")
        frames = zip(image, rights, depths, strict=True)
        prepared = (self.preparer.prepare(*views, depth_encoding) for views in frames)
        batches = map(self.preparer.finish, self.batches(prepared, lambda frame: frame.stored))
        return [mask for batch in batches for mask in self.segment_batch(batch)]

    def probabilities(
        self,
        image: Picture,
        right: Picture | None = None,
        depth: Picture | None = None,
        depth_encoding: Encoding = None,
    ) -> np.ndarray:
        """(classes, H, W) float32 of one frame, which is given as to `predict`."""
        frame = self.as_stored(image, right, depth, depth_encoding)
        return self.probabilities_batch([frame], frame.native)[0]

    @torch.inference_mode()
    def probabilities_batch(self, frames: Sequence[StoredFrame], size: Size) -> np.ndarray:
        """(B, classes, H, W) float32 of one of the `batches`, at `size`."""
        return bilinear(self._batch_logits(frames), size.shape).softmax(1).cpu().numpy()

    def export(
        self,
        to: StrPath,
        size: str | None = None,
        depth_input: bool = False,
        half: bool = False,
        probabilities: bool = False,
    ) -> Exported:
        """Write the model as ONNX, and check the file against PyTorch. See `micdrop-export`."""
        from micdrop.inference.export import export

        fixed = Size.parse(size) if size else None
        return export(self, expand(to), fixed, depth_input, half, probabilities)

    @cached_property
    def estimator(self) -> Estimator:
        """What made the depth that this model was adapted to."""
        assert self.card.depth is not None
        return self.card.depth.build(self.estimator_tensors, self.runtime)

    @cached_property
    def preparer(self) -> Preparer:
        return Preparer(self.card, self.estimator if self.card.depth else None)

    def as_stored(
        self,
        image: Picture,
        right: Picture | None = None,
        depth: Picture | None = None,
        depth_encoding: Encoding = None,
    ) -> StoredFrame:
        """Do to a frame what stage 1 did to the target's."""
        return self.preparer.finish([self.preparer.prepare(image, right, depth, depth_encoding)])[0]

    def segment(self, frame: StoredFrame, size: Size | None = None) -> np.ndarray:
        """The mask at `size`, which by default is the frame's native one."""
        return self.segment_batch([frame], [size or frame.native])[0]

    def batches(self, items: Iterable[T], frame: Callable[[T], StoredFrame]) -> Iterator[list[T]]:
        """Runs of items whose frames can share one call of `segment_batch`."""
        runs = groupby(items, lambda item: (frame(item).native, frame(item).image.shape))
        for (native, _), run in runs:
            height, width = working_shape(self.card, native.shape, max(self.averaging.scales))
            pixels = max(height * width, native.height * native.width)
            count = max(1, BATCH_PIXELS[self.runtime.device.type] // pixels)
            while batch := list(islice(run, count)):
                yield batch

    @torch.inference_mode()
    def segment_batch(
        self, frames: Sequence[StoredFrame], sizes: Sequence[Size] = ()
    ) -> list[np.ndarray]:
        """The masks of one of the `batches`, at `sizes` or else the native one."""
        logits, sizes = self._batch_logits(frames), sizes or [frames[0].native]
        if len(set(sizes)) == 1:
            return list(resized_argmax(logits, sizes[0]).cpu().numpy())
        pairs = zip(logits.split(1), sizes, strict=True)
        return [resized_argmax(*pair)[0].cpu().numpy() for pair in pairs]

    def _batch_logits(self, frames: Sequence[StoredFrame]) -> Tensor:
        image = torch.from_numpy(np.stack([frame.image for frame in frames]))
        depths = [frame.depth for frame in frames if frame.depth is not None]
        depth = torch.from_numpy(np.stack(depths)) if depths else None
        image, depth = self.runtime.send((image, depth))
        compute = partial(self._averaged_logits, frames[0].native)
        if not image.is_cuda:
            return compute(image, depth)
        key = image.shape, frames[0].native
        with _REPLAYING, torch.cuda.device(image.device):  # each thread has its own current one
            if key not in self._graphs:  # a graph holds memory, so keep the last alone
                self._graphs = {key: Graphed(compute)}
            return self._graphs[key](image, depth)

    def _averaged_logits(self, native: Size, image: Tensor, depth: Tensor | None) -> Tensor:
        scaled = partial(network_input, self.card, image, depth, native.shape)
        return self.averaging.logits(self.logits, scaled, working_shape(self.card, native.shape))

    def logits(self, x: Tensor) -> Tensor:
        """(B, classes, H, W) float32, from an input in [0, 1] at the working size."""

        def whole(x: Tensor) -> Tensor:
            with self.runtime.autocast():
                logits = self.network(self.normalise(x))
            if self.card.refine:
                return refine(logits.float(), x)
            return bilinear(logits.float(), x.shape[-2:])

        return slide(whole, x, self.card.window) if self.card.window else whole(x)


def _one_each(given: object, images: Sequence[object], name: str) -> Sequence[Picture | None]:
    if given is None:
        return [None] * len(images)
    if not isinstance(given, list | tuple) or len(given) != len(images):
        raise InputError(f"With a list of {len(images)} images, {name} must be a list as long.")
    return given
