"""The table of depth estimators. Importing it does not import torch."""

import importlib
from types import ModuleType
from typing import Literal, NamedTuple

import numpy as np

from micdrop.config import Size


class Views(NamedTuple):
    """What is known of one frame."""

    size: Size  # of the map that is wanted
    image: np.ndarray  # (H, W, 3) uint8, native
    right: np.ndarray | None = None
    depth: np.ndarray | None = None  # a depth file's stored numbers


class Estimator(NamedTuple):
    reads: Literal["image", "right", "depth"] | None  # besides the image
    unit: str = "relative"
    network: str | None = None  # its module in this package, which has fetch and build
    weights: str | None = None  # the default ones
    licence: str | None = None  # of those
    # It takes any model, so the licence is unknown, and its module's input_size fits the frames.
    any_model: bool = False
    caveat: str | None = None  # of the published weights

    def module(self) -> ModuleType:
        return importlib.import_module(f"micdrop.depth.{self.network}")


ESTIMATORS = {
    "monodepth2": Estimator(
        "image",
        "relative",
        "monodepth2",
        "mono+stereo_1024x320",
        "non-commercial research only",
        caveat="These MonoDepth2 weights learned KITTI, and are for non-commercial research. "
        "The paper fitted its own on simulator video: see micdrop-prep fit --help.",
    ),
    "unimatch": Estimator(
        "right",
        "px",
        "unimatch",
        "gmstereo-scale2-regrefine3-resumeflowthings-sceneflow-f724fee6",
        "MIT",
    ),
    "hub": Estimator(
        "image",
        "relative",
        "hub",
        "depth-anything/Depth-Anything-V2-Small-hf",
        "Apache-2.0",
        any_model=True,
    ),
    "sgbm": Estimator("right", "px"),
    "import": Estimator("depth"),
    "none": Estimator(None),
}
