"""MICDrop's cross-modality fusion, and the alternatives of the paper's ablation.

A fusion block takes RGB and depth features of one level, both (B, C, H, W), and returns the same
shape. The blocks are plain modules, for use in any model.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from micdrop.networks.cmx import CMXFusion
from micdrop.networks.layers import ConvBlock, DotProductAttention, bilinear, to_map, to_tokens

HEADS = (1, 2, 5, 8)
POOLING = ((2, 4), (1, 2), (1, 1), (1, 1))  # per level: in training, at inference


class GlobalBranch(nn.Module):
    """Attention that gathers RGB features from places of similar depth features."""

    def __init__(self, width: int, heads: int, pooling: tuple[int, int]) -> None:
        super().__init__()
        self.pooling = pooling
        self.attention = DotProductAttention(heads)
        self.qk = nn.Linear(width, 2 * width)
        self.v = nn.Linear(width, width)

    def forward(self, rgb: Tensor, depth: Tensor) -> Tensor:
        shape = rgb.shape[-2:]
        pooling = self.pooling[0 if self.training else 1]
        if pooling > 1:
            rgb, depth = F.avg_pool2d(rgb, pooling), F.avg_pool2d(depth, pooling)
        value = self.v(to_tokens(rgb))
        query, key = self.qk(to_tokens(depth)).flatten(1, 2).chunk(2, dim=-1)
        mixed = self.attention(query, key, value.flatten(1, 2))
        return bilinear(to_map(mixed.reshape(value.shape)), shape)


class LocalBranch(nn.Module):
    """sigmoid(conv(depth)) * conv(depth), which passes on depth's edges."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, 2 * width, 3, padding=1)  # both convolutions in one

    def forward(self, rgb: Tensor, depth: Tensor) -> Tensor:
        return to_map(F.glu(to_tokens(self.conv(depth))))


class Fusion(nn.Module):
    """F_rgb + ReLU(BN(conv(concat(global, local)))), for `level` 0 (fine) to 3 (coarse).

    `start_scale` is the BatchNorm's first scale. Small, it leaves the adapted RGB model, and so
    the first pseudo-labels, nearly as they were; at zero the ReLU would pass no gradient.
    """

    def __init__(
        self,
        width: int,
        level: int = 0,
        start_scale: float = 0.1,
        use_global: bool = True,
        use_local: bool = True,
    ) -> None:
        super().__init__()
        self.branches = nn.ModuleList()
        if use_global:
            self.branches.append(GlobalBranch(width, _heads(width, level), POOLING[level]))
        if use_local:
            self.branches.append(LocalBranch(width))
        self.merge = ConvBlock(len(self.branches) * width, width)
        nn.init.constant_(self.merge.bn.weight, start_scale)

    def forward(self, rgb: Tensor, depth: Tensor) -> Tensor:
        return rgb + self.merge(torch.cat([branch(rgb, depth) for branch in self.branches], dim=1))


class Add(nn.Module):
    def forward(self, rgb: Tensor, depth: Tensor) -> Tensor:
        return rgb + depth


class Side(nn.Module):
    """Ours: `Add`, from a projection that starts at zero, at all levels but the last.

    There a foundation encoder names the classes, and a short run learns to trust depth too far.
    """

    starts_at_zero = True

    def __init__(self, level: int) -> None:
        super().__init__()
        self.adds = level < 3

    def forward(self, rgb: Tensor, depth: Tensor) -> Tensor:
        return rgb + depth if self.adds else rgb


def projection(inputs: int, width: int, fusion: nn.Module) -> nn.Module:
    """What brings depth features to the RGB features' `width`, ahead of `fusion`."""
    if not getattr(fusion, "starts_at_zero", False):
        return nn.Conv2d(inputs, width, 1) if inputs != width else nn.Identity()
    conv = nn.Conv2d(inputs, width, 1)
    for weight in conv.parameters():
        nn.init.zeros_(weight)
    return conv


def _heads(width: int, level: int) -> int:
    """MiT's head count at this level, or the next lower one that divides the width."""
    return next(heads for heads in range(HEADS[level], 0, -1) if width % heads == 0)


# Each takes the width, the level and the starting scale.
FUSIONS: dict[str, Callable[[int, int, float], nn.Module]] = {
    "both": Fusion,
    "local": partial(Fusion, use_global=False),
    "global": partial(Fusion, use_local=False),
    "add": lambda width, level, scale: Add(),
    "side": lambda width, level, scale: Side(level),
    "cmx": lambda width, level, scale: CMXFusion(width, _heads(width, level), scale),
}
