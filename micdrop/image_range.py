"""Which numbers of a data set's 16- or 32-bit images are black and white."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from micdrop.errors import InputError, warn_once
from micdrop.images import FULL_RANGE, ImageRange, is_deep, read_values

FRAMES_READ = 48
OUTLIERS = 0.001  # the fraction of a frame's pixels, at each end, that may be dead or hot


def sample_pixels(paths: Sequence[Path]) -> list[np.ndarray]:
    """Some numbers from each of a few evenly spread files. 8-bit and unreadable ones give none."""
    step = max(1, -(-len(paths) // FRAMES_READ))
    samples = []
    for path in paths[::step]:
        try:
            if is_deep(path):
                samples.append(read_values(path)[::3, ::3].ravel())
        except InputError:
            continue  # it is reported where the frame is needed
    return samples


def find_image_range(paths: Sequence[Path]) -> ImageRange | None:
    """The range that `read_image` should take for these files; None if all have 8 bits.

    A camera's data gets the range of its bits, such as (0, 4095), which keeps its exposure.
    Thermal data lies in a narrow band far from 0, and gets that band with some room.
    """
    samples = sample_pixels(paths)
    if not samples:
        return None
    ends = np.array([np.quantile(pixels, [OUTLIERS, 1 - OUTLIERS]) for pixels in samples])
    low, high = int(ends.min()), int(np.ceil(ends.max()))
    white = 2 ** max(8, high.bit_length()) - 1
    if low == high:  # flat frames tell nothing
        return FULL_RANGE
    if low >= 0 and (high - low >= white / 4 or white == 255):
        return 0, white
    room = (high - low) // 10
    return low - room, high + room


def guess_image_range(paths: Sequence[Path]) -> ImageRange | None:
    """For a model that learned from 8-bit frames, and so has no range of its own."""
    if found := find_image_range(paths):
        warn_once(
            "The model learned from 8-bit frames, and these have more bits, so black and white "
            "are guessed. To set them, predict a data set file that has an image_range."
        )
    return found
