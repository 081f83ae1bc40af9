"""A model as one ONNX file: resizing, normalisation, the network and the argmax."""

import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from micdrop.config import Size
from micdrop.depth.estimator import FLOAT16_MAX
from micdrop.errors import InputError, import_extra
from micdrop.files import atomic
from micdrop.inference.averaging import SINGLE
from micdrop.inference.model import Model
from micdrop.inference.onnx_file import join, trace
from micdrop.inference.onnx_graph import ToInput, ToMask
from micdrop.runtime import Runtime

LEAST_AGREEMENT = 0.995  # of the pixels, between ONNX Runtime and the graph in float32 PyTorch
TRACED_SIZE = Size(421, 275)
CHECKED = {Size(320, 192): 1, Size(203, 257): 2}  # the size, and the batch
log = logging.getLogger("micdrop")


class Exported(NamedTuple):
    path: Path
    agreement: dict[Size, float]  # the fraction of pixels that equal `predict`'s, by frame size


class Graph(nn.Module):
    """The file's computation, in PyTorch."""

    def __init__(
        self, model: Model, depth_input: bool, probabilities: bool, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.to_input = ToInput(model, not depth_input, dtype)
        self.to_mask = ToMask(model, probabilities, dtype)
        self.takes_depth = bool(model.card.depth and not self.to_input.estimator)

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.to_mask(self.to_input(**inputs), inputs["pixels"])[0]

    def example(self, size: Size, batch: int) -> dict[str, Tensor]:
        inputs = {"pixels": (255 * _scenes(size, batch, 3)).floor()}
        return inputs | ({"depth": _scenes(size, batch, 1) + 0.1} if self.takes_depth else {})


def _scenes(size: Size, batch: int, channels: int) -> Tensor:
    """Detail at several scales, in [0, 1], standing in for photographs or their depth."""
    rng = np.random.default_rng(channels)

    def layer(cells: int) -> np.ndarray:
        return cv2.resize(rng.random((cells, cells, channels), np.float32), size)

    scenes = [0.6 * layer(7) + 0.2 * layer(30) + 0.2 * layer(150) for _ in range(batch)]
    return torch.from_numpy(np.stack(scenes))


@torch.no_grad()
def export(
    model: Model, path: Path, size: Size | None, depth_input: bool, half: bool, probabilities: bool
) -> Exported:
    """Write the file, if it agrees with PyTorch.

    It takes `image`, (B, H, W, 3) uint8 RGB, and gives `mask`, (B, H, W) uint8. Unless a monocular
    estimator is built in, a depth model also takes `depth`: (B, h, w) float32 inverse depth with no
    holes. `size` fixes the frame's size, which sliding windows need.
    """
    onnxruntime = import_extra("onnxruntime", "onnx")
    import_extra("onnxscript", "onnx")
    if path.exists():
        raise InputError(f"{path} exists. Delete it, or choose another name.")
    if model.card.window and size is None:
        raise InputError("This model slides a window, so its graph has one size: give --size WxH.")
    if depth_input and not model.card.depth:
        raise InputError("This model takes RGB alone, so it cannot have --depth-input.")
    if model.averaging != SINGLE:
        raise InputError("The file takes one view of a frame. Export the model before `averaged`.")
    log.info("Exporting, which can take minutes.")
    runtime = Runtime(torch.device("cpu"), torch.float32, exporting=True)
    model = Model(model.card, model.tensors, runtime, model.estimator_tensors)
    exact = Graph(model, depth_input, probabilities, torch.float32)
    graph = Graph(model, depth_input, probabilities, torch.float16) if half else exact

    inputs = exact.example(size or TRACED_SIZE, 1)
    if half:
        with _refusing_overflow(exact):
            exact(inputs)
    inputs["x"] = exact.to_input(**inputs)
    with atomic(path) as scratch:
        scratch.touch()  # a folder that cannot be written to fails before the long work
        whole = _traced(graph, inputs, any_size=size is None)
        for key, value in _metadata(model).items():
            whole.metadata_props.add(key=key, value=json.dumps(value))
        scratch.write_bytes(whole.SerializeToString())
        any_batch = bool(whole.graph.input[0].type.tensor_type.shape.dim[0].dim_param)
        checked = {size: 1 + any_batch} if size else CHECKED
        cure = "Try it without --half." if half else "" if size else "Try one fixed --size."
        with _refusing_failure(cure):
            session = onnxruntime.InferenceSession(scratch, providers=["CPUExecutionProvider"])
        agreement = {
            tried: _check(session, exact, model, exact.example(tried, batch), cure)
            for tried, batch in checked.items()
        }
    return Exported(path, agreement)


def _traced(graph: Graph, example: dict[str, Tensor], any_size: bool) -> Any:
    """The ModelProto. At one size, a network that has no graph for any batch gets one for 1."""
    outputs = ["best", "probabilities"][: 1 + graph.to_mask.probabilities]

    def traced(any_batch: bool) -> Any:
        inputs = {
            name: torch.cat([x] * (1 + any_batch)).contiguous() for name, x in example.items()
        }
        between = {"x": inputs.pop("x"), "pixels": inputs["pixels"]}
        second = trace(graph.to_mask, between, outputs, any_size, any_batch)
        return join(trace(graph.to_input, inputs, ["x"], any_size, any_batch), second)

    try:
        return traced(any_batch=True)
    except InputError:
        if any_size:
            raise
    log.warning("This network has no graph for any batch, so the file takes one frame at a time.")
    return traced(any_batch=False)


@contextmanager
def _refusing_overflow(graph: nn.Module) -> Iterator[None]:
    """On a CPU, ONNX Runtime computes most of a float16 graph in float32, and would miss that."""

    def check(layer: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.abs().max() > FLOAT16_MAX:
            raise InputError("This network's activations overflow float16, so it cannot be --half.")

    with ExitStack() as hooks:
        for layer in graph.modules():
            hooks.enter_context(layer.register_forward_hook(check))
        yield


@contextmanager
def _refusing_failure(cure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no other base
        raise InputError(
            f"ONNX Runtime cannot run the graph, so nothing was written. {cure}\n{error}"
        ) from None


def _metadata(model: Model) -> dict[str, Any]:
    card = model.card
    facts = {
        "classes": model.classes,
        "colors": model.palette[: len(model.classes)].tolist(),
        "stored_size": card.stored_size,
        "image_range": card.image_range,
        "licences": card.licences,
    }
    if card.depth and "max_disparity" in card.depth.settings:
        facts["max_disparity"] = card.depth.settings["max_disparity"]
    return facts


def _check(session: Any, exact: Graph, model: Model, inputs: dict[str, Tensor], cure: str) -> float:
    """Refuse a file that disagrees with PyTorch. Returns its agreement with `predict`."""
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    images = arrays["image"] = arrays.pop("pixels").astype(np.uint8)
    with _refusing_failure(cure):
        masks = session.run(["mask"], arrays)[0]
    same = np.mean(masks == exact(inputs).numpy())
    if same < LEAST_AGREEMENT:
        raise InputError(
            f"ONNX Runtime agrees with PyTorch on only {same:.1%} of the pixels at "
            f"{Size.of(images[0])}, so nothing was written. {cure}"
        )
    # `predict` resizes with OpenCV, whose fixed-point rounding tips some near-ties.
    depth = arrays["depth"][-1] if exact.takes_depth else None
    return float(np.mean(masks[-1] == model.predict(images[-1], None, depth, "stored")))
