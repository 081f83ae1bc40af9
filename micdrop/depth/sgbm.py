"""OpenCV's semi-global block matching (after Hirschmueller, 2008): stereo with no weights."""

from math import ceil

import cv2
import numpy as np

from micdrop.config import Size
from micdrop.depth.encodings import fill_holes
from micdrop.images import resize

MAX_DISPARITY = 0.125  # of the width


def _match(left: np.ndarray, right: np.ndarray, max_disparity: float) -> np.ndarray:
    """(H, W) pixels, negative where no match is sure."""
    count = 16 * ceil(left.shape[1] * max_disparity / 16)
    matcher = cv2.StereoSGBM.create(
        numDisparities=count,
        blockSize=5,
        P1=600,
        P2=2400,
        disp12MaxDiff=1,
        uniquenessRatio=10,
        speckleWindowSize=100,
        speckleRange=2,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    # The matcher leaves its first `count` columns empty, so give it that many to waste.
    left, right = (
        cv2.copyMakeBorder(x, 0, 0, count, 0, cv2.BORDER_REPLICATE) for x in (left, right)
    )
    return matcher.compute(left, right)[:, count:].astype(np.float32) / 16


def disparity(left: np.ndarray, right: np.ndarray, max_disparity: float) -> np.ndarray:
    """(H, W) float32 pixels of a rectified uint8 pair, holes filled."""
    matched = _match(left, right, max_disparity)
    return fill_holes(matched, matched >= 0)


def looks_swapped(left: np.ndarray, right: np.ndarray) -> bool:
    """Whether far more of the pair matches with the views exchanged."""
    size = min(Size.of(left), Size.of(left).fit(Size(512, 512)))
    left, right = resize(left, size), resize(right, size)
    given, exchanged = (
        (_match(*pair, 0.25) > 0.5).mean() for pair in ((left, right), (right, left))
    )
    return bool(exchanged > 1.25 * given + 0.15)
