"""Decode heads: DAFormer's (Hoyer et al., CVPR 2022) and DeepLabV2's (Chen et al., 2017)."""

from collections.abc import Sequence
from typing import Literal, cast

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from micdrop.config import Config
from micdrop.networks.layers import (
    ConvBlock,
    DilatedDepthwise,
    conv_block,
    resize,
    to_map,
    to_tokens,
)


class HeadConfig(Config):
    name: Literal["daformer", "deeplabv2"] = "daformer"
    width: PositiveInt = 256
    dilations: tuple[PositiveInt, ...] = (6, 12, 18)
    probe: bool = False  # DAFormer's head adds a linear classifier of the last level to its logits


def _blend(block: ConvBlock, levels: list[Tensor]) -> Tensor:
    """A 1x1 `block` on the stack of enlarged `levels`. It convolves each while that is small."""
    first, *others = block.conv.weight.chunk(len(levels), dim=1)
    total = F.conv2d(levels[0], first, block.conv.bias)
    for level, weight in zip(levels[1:], others, strict=True):
        total = total + resize(F.conv2d(level, weight), total.shape[-2:])
    return block.relu(block.bn(total))


class ASPP(nn.Module):
    """DAFormer's context-aware fusion: a 1x1 branch and separable dilated ones, merged by a 3x3."""

    def __init__(self, inputs: int, width: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.branches = nn.ModuleList([conv_block(inputs, width)])
        for dilation in dilations:
            depthwise = ConvBlock(DilatedDepthwise(inputs, dilation))
            self.branches.append(nn.Sequential(depthwise, conv_block(inputs, width)))
        self.bottleneck = conv_block(len(self.branches) * width, width, 3)

    def forward(self, levels: list[Tensor]) -> Tensor:
        plain, *dilated = self.branches
        stack = torch.cat([resize(level, levels[0].shape[-2:]) for level in levels], dim=1)
        branches = [_blend(cast(ConvBlock, plain), levels), *(branch(stack) for branch in dilated)]
        return self.bottleneck(torch.cat(branches, dim=1))


class DAFormerHead(nn.Module):
    """Four levels to logits at the finest one. With no dilations a 1x1 replaces the ASPP.

    The probe is ours. On foundation features it learns rare classes within a few hundred steps, in
    which the deep path learns only the common ones.
    """

    levels = (0, 1, 2, 3)

    def __init__(self, widths: Sequence[int], classes: int, config: HeadConfig) -> None:
        super().__init__()
        width, stacked = config.width, len(widths) * config.width
        self.embed = nn.ModuleList(nn.Linear(inputs, width) for inputs in widths)
        self.fuse = (
            ASPP(stacked, width, config.dilations)
            if config.dilations
            else conv_block(stacked, width)
        )
        self.dropout = nn.Dropout2d(0.1)
        self.conv_seg = _classifier(nn.Conv2d(width, classes, 1))
        self.probe = None
        if config.probe:
            linear = _classifier(nn.Conv2d(widths[-1], classes, 1))
            self.probe = nn.Sequential(nn.Dropout2d(0.3), linear)

    def forward(self, levels: list[Tensor]) -> Tensor:
        embedded = [
            to_map(embed(to_tokens(level))) for embed, level in zip(self.embed, levels, strict=True)
        ]
        fused = self.fuse(embedded) if isinstance(self.fuse, ASPP) else _blend(self.fuse, embedded)
        logits = self.conv_seg(self.dropout(fused))
        return logits + resize(self.probe(levels[-1]), logits.shape[-2:]) if self.probe else logits


class DeepLabV2Head(nn.Module):
    """The last level to logits, as a sum of dilated 3x3 convolutions."""

    levels = (3,)

    def __init__(self, widths: Sequence[int], classes: int, config: HeadConfig) -> None:
        super().__init__()
        self.conv_seg = nn.ModuleList(
            _classifier(nn.Conv2d(widths[-1], classes, 3, padding=dilation, dilation=dilation))
            for dilation in config.dilations or (1,)
        )

    def forward(self, levels: list[Tensor]) -> Tensor:
        first, *others = (conv(levels[-1]) for conv in self.conv_seg)
        return sum(others, first)


def _classifier(conv: nn.Conv2d) -> nn.Conv2d:
    assert conv.bias is not None
    nn.init.normal_(conv.weight, std=0.01)
    nn.init.zeros_(conv.bias)
    return conv


HEADS: dict[str, type[DAFormerHead | DeepLabV2Head]] = {
    "daformer": DAFormerHead,
    "deeplabv2": DeepLabV2Head,
}
