"""The networks' input: one (B, 3 or 4, H, W) tensor of normalised RGB, then depth if used."""

import torch
from torch import Tensor, nn

from micdrop.networks.layers import to_map

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
# Depth in [0, 1] is standardised like a grey image, which is what its encoder was trained on.
DEPTH_MEAN, DEPTH_STD = 0.449, 0.226


def stack(image: Tensor, depth: Tensor | None) -> Tensor:
    """uint8 (B, H, W, 3) RGB and (B, H, W) depth in [0, 1] to one map in [0, 1]."""
    rgb = image / 255
    return to_map(rgb if depth is None else torch.cat([rgb, depth[..., None]], dim=-1))


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        mean, std = torch.tensor([[*MEAN, DEPTH_MEAN], [*STD, DEPTH_STD]])[..., None, None]
        self.register_buffer("mean", mean, persistent=False)
        self.register_buffer("std", std, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        channels = x.shape[1]
        return (x - self.mean[:channels]) / self.std[:channels]
