"""Moving the borders of a coarse prediction onto edges of colour and depth. Nothing here learns.

After the pixel-adaptive mask refinement of Araslanov and Roth (CVPR 2020).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from micdrop.networks.layers import bilinear

CELL = 4  # pixels; the filter works on this grid, which is as fine as the heads' logits
DILATIONS = (1, 2, 4, 8)  # cells
COLOUR_SCALE = 0.1  # a neighbour whose channels differ by this much in sum counts 1/e
DEPTH_SCALE = 0.1  # and one whose inverse depth differs by this fraction
FAR = 0.05  # added to inverse depth, whose ratios are noise near 0
# More iterations clean up more, but erode thin objects unless depth sets them apart.
ITERATIONS, ITERATIONS_WITH_DEPTH = 2, 4

REACH = max(DILATIONS)
OFFSETS = sorted({(i * d, j * d) for d in DILATIONS for i in (-1, 0, 1) for j in (-1, 0, 1)})


def _neighbours(x: Tensor) -> list[Tensor]:
    """(B, C, h, w) shifted by each of the `OFFSETS`."""
    height, width = x.shape[-2:]
    padded = F.pad(x, (REACH,) * 4, "replicate")
    # Each band is cut once, since an export's time grows with the square of the slices.
    bands = {i: padded[..., REACH + i : REACH + i + height, :] for i in dict(OFFSETS)}
    return [bands[i][..., REACH + j : REACH + j + width] for i, j in OFFSETS]


def _distances(cells: Tensor) -> Tensor:
    """(B, offsets, h, w): how unlike its neighbours each of the (B, 3 or 4, h, w) cells is."""
    colour, depth = cells[:, :3], cells[:, 3:] + FAR
    differences = [(other - colour).abs().sum(1) for other in _neighbours(colour)]
    distances = torch.stack(differences, dim=1) / COLOUR_SCALE
    if depth.shape[1] == 0:
        return distances
    others = torch.cat(_neighbours(depth), dim=1)
    return distances + (others - depth).abs() / (others + depth) * (2 / DEPTH_SCALE)


def refine(logits: Tensor, x: Tensor) -> Tensor:
    """Average each cell's probabilities over its neighbours of like colour and depth.

    From (B, classes, h, w) logits and their (B, 3 or 4, H, W) input in [0, 1] to logits at (H, W).
    """
    cells = F.avg_pool2d(x.contiguous(), CELL)
    weights = (-_distances(cells)).softmax(1).split(1, dim=1)
    probability = bilinear(logits.contiguous(), cells.shape[-2:]).softmax(1)
    for _ in range(ITERATIONS if x.shape[1] == 3 else ITERATIONS_WITH_DEPTH):
        total = torch.zeros_like(probability)
        for weight, other in zip(weights, _neighbours(probability), strict=True):
            total.addcmul_(weight, other)
        probability = total
    probability = probability.contiguous(memory_format=torch.channels_last)
    return to_logits(bilinear(probability, x.shape[-2:]))


def to_logits(probability: Tensor) -> Tensor:
    """In place. They stay finite, so that they can be interpolated."""
    return probability.clamp_(min=1e-20).log_()
