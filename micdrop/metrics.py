"""IoU and Boundary IoU (Cheng et al., CVPR 2021), pooled over a set of images."""

import numpy as np

BOUNDARY_RATIO = 0.005  # of the diagonal, as in the paper


def boundary(label: np.ndarray, ratio: float = BOUNDARY_RATIO) -> np.ndarray:
    """(H, W) bool: where a pixel of a uint8 map lies in its own class's boundary band.

    A pixel survives the erosion of its class when its whole window has one value, which is when
    every 2x2 cell in the window has. So one dilation gives the bands of all classes.
    """
    width = max(1, round(ratio * float(np.hypot(*label.shape))))
    pixels, row, side = label.ravel(), label.shape[1], 2 * width
    band = np.ones(label.shape, bool)  # outside the image is background, so its rim is in the band
    if min(label.shape) > side:
        # On the flat map each filter is a few shifted ORs. What wraps around lands in the rim.
        across = pixels[1:] != pixels[:-1]
        mixed = (pixels[row:-1] != pixels[: -row - 1]) | across[:-row] | across[row:]
        for step in (1, row):
            covered = 1
            while covered < side:
                shift = min(covered, side - covered)
                mixed = mixed[: -shift * step] | mixed[shift * step :]
                covered += shift
        band.ravel()[width * (row + 1) :][: len(mixed)] = mixed
        band[:, :width] = band[:, -width:] = True
    return band


def runs(*maps: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Each map's value in, and the length of, every run of pixels in which none of them changes.

    Masks have far fewer runs than pixels, so counting by runs is quick.
    """
    flat = [array.ravel() for array in maps]
    changes = np.zeros(flat[0].size, bool)
    changes[0] = True
    for values in flat:
        changes[1:] |= values[1:] != values[:-1]
    starts = np.flatnonzero(changes)
    return [values[starts] for values in flat], np.diff(starts, append=len(changes))


def overlaps(
    truth: np.ndarray, prediction: np.ndarray, classes: int, ratio: float = BOUNDARY_RATIO
) -> np.ndarray:
    """One image's counts, (2, 2, classes): IoU and Boundary IoU, by intersection and union.

    Both maps are (H, W) uint8 train ids. Pixels whose truth is ignored count nowhere.
    """
    bands = boundary(truth, ratio), boundary(prediction, ratio)
    (true, guess, in_truth, in_guess), lengths = runs(truth, prediction, *bands)
    # Pixels by true class, predicted class (ignored being last), and the bands that they are in.
    shape = (classes + 1, classes + 1, 2, 2)
    cells = np.minimum(true, classes).astype(np.int32) * shape[1] + np.minimum(guess, classes)
    table = np.bincount((2 * cells + in_truth) * 2 + in_guess, lengths, np.prod(shape))
    table = table.reshape(shape)[:classes].astype(np.int64)
    counts = []
    for band in (slice(0, 2), slice(1, 2)):  # in a band or not; in it
        shared = table[:, :, band, band].sum((2, 3)).diagonal()
        in_either = table[:, :, band].sum((1, 2, 3)) + table[:, :classes, :, band].sum((0, 2, 3))
        counts.append([shared, in_either - shared])
    return np.array(counts)


def iou(counts: np.ndarray) -> np.ndarray:
    """(2, classes) shares from summed `overlaps`; NaN for a class in neither map."""
    with np.errstate(invalid="ignore"):
        return counts[:, 0] / counts[:, 1]
