"""Sliding windows."""

from collections.abc import Callable

import torch
from torch import Tensor

from micdrop.config import Size


def _starts(length: int, window: int) -> list[int]:
    """Half a window apart, the last one moved back inside."""
    return [*range(0, length - window, max(1, window // 2)), length - window]


def slide(network: Callable[[Tensor], Tensor], x: Tensor, window: Size, at_once: int = 1) -> Tensor:
    """The mean of `network`'s outputs over overlapping windows of `x`, at the network's stride.

    `at_once` windows share a call, which matters to a BatchNorm in training mode.
    """
    height, width = x.shape[-2:]
    rows, columns = min(window.height, height), min(window.width, width)
    corners = [(top, left) for top in _starts(height, rows) for left in _starts(width, columns)]
    total = count = None
    for first in range(0, len(corners), at_once):
        group = corners[first : first + at_once]
        crops = [x[..., top : top + rows, left : left + columns] for top, left in group]
        outputs = network(torch.cat(crops)).float()
        h, w = outputs.shape[-2:]
        stride = round(rows / h)
        if total is None or count is None:
            shape = ((height - rows) // stride + h, (width - columns) // stride + w)
            total = outputs.new_zeros(len(x), outputs.shape[1], *shape)
            count = outputs.new_zeros(shape)
        for (top, left), output in zip(group, outputs.split(len(x)), strict=True):
            top, left = top // stride, left // stride
            total[..., top : top + h, left : left + w] += output
            count[top : top + h, left : left + w] += 1
    assert total is not None and count is not None
    return total / count
