"""From features to disparity, as in UniMatch (Xu et al., TPAMI 2023).

Features are tokens, (B, H, W, C). Disparity d is (B, H, W), in pixels of that same grid: the left
view's column x shows what the right view has at x - d.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from micdrop.depth.unimatch.backbone import WIDTH
from micdrop.depth.unimatch.transformer import in_chunks
from micdrop.networks.layers import to_map, to_tokens

RADIUS = 4  # of local matching and of the refinement's correlation
SCALE = WIDTH**-0.5  # of every dot product


def stretch(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Bilinear with aligned corners, as everywhere in UniMatch: (B, C, h, w) to (B, C, *shape)."""
    return F.interpolate(x, tuple(shape), mode="bilinear", align_corners=True)


def _columns(x: Tensor) -> Tensor:
    return torch.arange(x.shape[2], device=x.device)


def warp(right: Tensor, d: Tensor) -> Tensor:
    """The right features at x - d; zero beyond the image."""
    height, width = d.shape[1:]
    x = (_columns(d) - d) * (2 / (width - 1)) - 1
    y = torch.linspace(-1, 1, height, device=d.device)[:, None].expand_as(x)
    warped = F.grid_sample(to_map(right), torch.stack([x, y], -1), align_corners=True)
    return to_tokens(warped).contiguous()


def match_globally(left: Tensor, right: Tensor) -> Tensor:
    """The expected disparity over all right columns that make it at least zero."""
    candidates = (_columns(left)[:, None] - _columns(left)).float()
    scores = ((left * SCALE) @ right.mT).masked_fill_(candidates < 0, -torch.inf)
    return (scores.softmax(-1) * candidates).sum(-1)


def _products(left: Tensor, right: Tensor, columns: Tensor) -> Tensor:
    """Each left token's dot products with the given `columns` (B, H, W, N) of the same right row.

    Multiplying whole rows and picking from the result is far quicker than picking features first.
    Columns beyond the image give zero.
    """
    width = left.shape[2]
    inside = columns.clamp(0, width - 1)
    rows = (tensor.flatten(0, 1) for tensor in (left, right, inside))
    picked = in_chunks(lambda a, b, index: (a @ b.mT).gather(-1, index), width**2, *rows)
    return picked.view(columns.shape) * (SCALE * (columns == inside))


def match_locally(left: Tensor, right: Tensor) -> Tensor:
    """The expected disparity between -4 and 4, over the right columns inside the image."""
    candidates = torch.arange(-RADIUS, RADIUS + 1, device=left.device)
    columns = _columns(left)[:, None] - candidates
    scores = _products(left, right, columns.expand(*left.shape[:3], -1))
    scores.masked_fill_((columns < 0) | (columns >= left.shape[2]), -torch.inf)
    return (scores.softmax(-1) * candidates).sum(-1)


def correlate(left: Tensor, right: Tensor, d: Tensor) -> Tensor:
    """(B, H, W, 81) dot products with the right features at (x - d + dx, y + dy), dx fastest."""
    height = d.shape[1]
    position = (_columns(d) - d)[..., None]
    columns = position.floor().long() + torch.arange(-RADIUS, RADIUS + 2, device=d.device)
    right = F.pad(right, (0, 0, 0, 0, RADIUS, RADIUS))
    rows = [_products(left, right[:, y : y + height], columns) for y in range(2 * RADIUS + 1)]
    # Dot products are linear, so interpolating them is interpolating the features.
    return torch.cat([row[..., :-1].lerp(row[..., 1:], position % 1) for row in rows], -1)


def _neighbours(x: Tensor) -> list[Tensor]:
    """Nine views of (B, H, W, C) that give each pixel its 3x3 neighbours; zero beyond the image."""
    height, width = x.shape[1:3]
    x = F.pad(x, (0, 0, 1, 1, 1, 1))
    return [x[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]


class Propagation(nn.Module):
    """Lets pixels that have no match take the disparity of those that look like them."""

    def __init__(self) -> None:
        super().__init__()
        self.q_proj = nn.Linear(WIDTH, WIDTH)
        self.k_proj = nn.Linear(WIDTH, WIDTH)

    def globally(self, features: Tensor, d: Tensor) -> Tensor:
        queries = self.q_proj(features).flatten(1, 2)
        keys = self.k_proj(queries) * SCALE  # of the queries: so the weights were trained

        def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            # The fused kernels would want values as wide as the keys, which doubles the work.
            return in_chunks(lambda rows: (rows @ key.T).softmax(-1) @ value, len(key), query)

        return torch.stack(list(map(attend, queries, keys, d.flatten(1)))).view(d.shape)

    def locally(self, features: Tensor, d: Tensor) -> Tensor:
        query = self.q_proj(features) * SCALE
        scores = [(query * key).sum(-1) for key in _neighbours(self.k_proj(features))]
        return (torch.stack(scores, -1).softmax(-1) * torch.cat(_neighbours(d[..., None]), -1)).sum(
            -1
        )


def upsample(d: Tensor, logits: Tensor, factor: int) -> Tensor:
    """RAFT's convex upsampling, by (B, 9 x factor x factor, H, W) logits over 3x3 neighbours."""
    shares = to_tokens(logits).float().unflatten(-1, (9, -1)).softmax(-2)
    fine = (shares * torch.stack(_neighbours(factor * d[..., None]), -2)).sum(-2)
    return F.pixel_shuffle(to_map(fine), factor)[:, 0]
