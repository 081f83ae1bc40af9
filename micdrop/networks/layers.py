"""Layers that several networks share."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def resize(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Bilinear, as everywhere in the reference: (B, C, h, w) to (B, C, *shape)."""
    if not torch.compiler.is_exporting() and x.shape[-2:] == tuple(shape):
        return x
    return F.interpolate(x, tuple(shape), mode="bilinear", align_corners=False)


def to_tokens(x: Tensor) -> Tensor:
    """(B, C, H, W) to (B, H, W, C): a free view when `x` is channels-last."""
    return x.permute(0, 2, 3, 1)


def to_map(x: Tensor) -> Tensor:
    """(B, H, W, C) to channels-last (B, C, H, W)."""
    return x.permute(0, 3, 1, 2)


def attention(query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
    """softmax(Q K' / sqrt(d)) V per head: (B, N, C), (B, M, C), (B, M, C) to (B, N, C)."""
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (query, key, value))
    if q.is_cpu and q.dtype == torch.bfloat16:
        # The fused CPU kernel gains nothing from bf16, while two matrix products do.
        mixed = ((q * q.shape[-1] ** -0.5) @ k.mT).softmax(-1) @ v
    else:
        mixed = F.scaled_dot_product_attention(q, k, v)
    return mixed.transpose(1, 2).flatten(2)


class ConvBlock(nn.Sequential):
    """Convolution, BatchNorm, ReLU, keeping the size."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
        self.bn = nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        nn.init.kaiming_normal_(self.conv.weight, mode="fan_out")
