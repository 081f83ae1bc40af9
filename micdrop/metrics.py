"""IoU and Boundary IoU (Cheng et al., CVPR 2021), pooled over a set of images."""

import cv2
import numpy as np

from micdrop.config import IGNORE

BOUNDARY_RATIO = 0.005  # of the diagonal, as in the paper


def boundary(label: np.ndarray, ratio: float = BOUNDARY_RATIO) -> np.ndarray:
    """Non-zero where a pixel of a uint8 map lies in its own class's boundary band.

    A pixel survives the erosion of its class when its whole window has one value. So one
    minimum and one maximum filter give the bands of all classes.
    """
    width = max(1, round(ratio * float(np.hypot(*label.shape))))
    window = np.ones((2 * width + 1, 2 * width + 1), np.uint8)
    band = cv2.morphologyEx(label, cv2.MORPH_GRADIENT, window)
    # Outside the image is background.
    band[:width] = band[-width:] = band[:, :width] = band[:, -width:] = 1
    return band


def confusion(truth: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    """(256, 256) pixel counts of two uint8 maps, by true and predicted id."""
    # Masks are long runs of one value: count the runs, not the pixels.
    truth, prediction = truth.ravel(), prediction.ravel()
    changes = (truth[1:] != truth[:-1]) | (prediction[1:] != prediction[:-1])
    starts = np.concatenate([[0], np.flatnonzero(changes) + 1])
    pairs = truth[starts].astype(np.intp) * 256 + prediction[starts]
    counts = np.bincount(pairs, np.diff(starts, append=len(truth)), minlength=256 * 256)
    return counts.astype(np.int64).reshape(256, 256)


def overlaps(
    truth: np.ndarray, prediction: np.ndarray, classes: int, ratio: float = BOUNDARY_RATIO
) -> np.ndarray:
    """One image's counts, (2, 2, classes): IoU and Boundary IoU, by intersection and union.

    Both maps are (H, W) uint8 train ids. Pixels whose truth is ignored count nowhere.
    """
    inside = np.uint8(IGNORE - 1)  # no class has this id

    def band(label: np.ndarray) -> np.ndarray:
        return cv2.copyTo(label, boundary(label, ratio), np.full_like(label, inside))

    true_band = cv2.copyTo(truth, (truth == IGNORE).view(np.uint8), band(truth))
    counts = []
    for matrix in (confusion(truth, prediction), confusion(true_band, band(prediction))):
        matrix = matrix[:IGNORE]
        shared = matrix.diagonal()[:classes]
        counts.append([shared, matrix.sum(0)[:classes] + matrix.sum(1)[:classes] - shared])
    return np.array(counts)


def iou(counts: np.ndarray) -> np.ndarray:
    """(2, classes) shares from summed `overlaps`; NaN for a class in neither map."""
    with np.errstate(invalid="ignore"):
        return counts[:, 0] / counts[:, 1]
