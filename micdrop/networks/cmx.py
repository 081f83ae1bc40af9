"""The rectification and fusion modules of CMX (Zhang et al., T-ITS 2023), for the ablation.

Two departures follow from the frozen, already adapted RGB encoder: rectified features go to the
fusion alone and not to the encoder's next stage, and the result is added to the RGB features.
"""

import torch
from torch import Tensor, nn

from micdrop.networks.layers import to_map, to_tokens


class Rectification(nn.Module):
    """Each modality gains half of the other weighted by channel, and half weighted by place."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.by_channel = nn.Sequential(
            nn.Linear(4 * width, 4 * width), nn.ReLU(), nn.Linear(4 * width, 2 * width)
        )
        self.by_place = nn.Sequential(
            nn.Conv2d(2 * width, width, 1), nn.ReLU(), nn.Conv2d(width, 2, 1)
        )

    def forward(self, rgb: Tensor, depth: Tensor) -> tuple[Tensor, Tensor]:
        both = torch.cat([rgb, depth], dim=1)
        pooled = torch.cat([both.mean((2, 3)), both.amax((2, 3))], dim=1)
        rgb_channel, depth_channel = self.by_channel(pooled).sigmoid()[..., None, None].chunk(2, 1)
        rgb_place, depth_place = self.by_place(both).sigmoid().chunk(2, dim=1)
        return (
            rgb + depth * (depth_channel + depth_place) / 2,
            depth + rgb * (rgb_channel + rgb_place) / 2,
        )


class Exchange(nn.Module):
    """One modality's side of the cross-attention, on (B, H, W, C) tokens."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.split = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU())
        self.kv = nn.Linear(width, 2 * width, bias=False)
        self.join = nn.Linear(2 * width, width)
        self.norm = nn.LayerNorm(width)

    def _by_head(self, x: Tensor) -> Tensor:
        return x.flatten(1, 2).unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def offer(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """This side's residual and interactive vectors, and its context softmax(K' V)."""
        vectors = self.split(x)
        key, value = map(self._by_head, self.kv(vectors.chunk(2, dim=-1)[1]).chunk(2, dim=-1))
        return vectors, (key.mT @ value * key.shape[-1] ** -0.5).softmax(dim=-2)

    def forward(self, x: Tensor, vectors: Tensor, other_context: Tensor) -> Tensor:
        residual, interactive = vectors.chunk(2, dim=-1)
        attended = (self._by_head(interactive) @ other_context).transpose(1, 2).reshape(x.shape)
        return self.norm(x + self.join(torch.cat([residual, attended], dim=-1)))


class CMXFusion(nn.Module):
    def __init__(self, width: int, heads: int, start_scale: float) -> None:
        super().__init__()
        self.rectify = Rectification(width)
        self.rgb, self.depth = Exchange(width, heads), Exchange(width, heads)
        self.shortcut = nn.Conv2d(2 * width, width, 1, bias=False)
        self.embed = nn.Sequential(
            nn.Conv2d(2 * width, width, 1),
            nn.Conv2d(width, width, 3, padding=1, groups=width),
            nn.ReLU(),
            nn.Conv2d(width, width, 1, bias=False),
            nn.BatchNorm2d(width),
        )
        self.bn = nn.BatchNorm2d(width)
        nn.init.constant_(self.bn.weight, start_scale)

    def forward(self, rgb: Tensor, depth: Tensor) -> Tensor:
        x, y = map(to_tokens, self.rectify(rgb, depth))
        (x_vectors, x_context), (y_vectors, y_context) = self.rgb.offer(x), self.depth.offer(y)
        exchanged = [self.rgb(x, x_vectors, y_context), self.depth(y, y_vectors, x_context)]
        both = to_map(torch.cat(exchanged, dim=-1))
        return rgb + self.bn(self.shortcut(both) + self.embed(both))
