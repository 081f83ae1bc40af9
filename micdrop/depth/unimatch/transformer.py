"""UniMatch's feature Transformer (Xu et al., TPAMI 2023), with the authors' tensor names.

Features are tokens, (B, H, W, C).
"""

import math
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from micdrop.depth.unimatch.backbone import WIDTH

HIDDEN = 1024

Band = tuple[slice, int]  # a stretch of one axis, and the length of the windows that tile it


def in_chunks(function: Callable[..., Tensor], width: int, *rows: Tensor) -> Tensor:
    """Apply `function` to a few of the rows at a time, given that it makes `width` numbers a row.

    Those numbers then stay in a CPU's cache, and within a bound on a GPU.
    """
    count = max(1, (2**20 if rows[0].is_cpu else 2**26) // width)
    chunks = zip(*(tensor.split(count) for tensor in rows), strict=True)
    return torch.cat([function(*chunk) for chunk in chunks])


def position_code(height: int, width: int, splits: int, device: torch.device) -> Tensor:
    """(H, W, C) sines and cosines of y, then of x, that start anew in every window."""
    periods = 10_000 ** (torch.arange(0, WIDTH // 2, 2, device=device) / (WIDTH // 2))

    def code(length: int) -> Tensor:
        position = torch.arange(1, length + 1, device=device) / (length + 1e-6) * 2 * math.pi
        angle = position[:, None] / periods
        return torch.stack([angle.sin(), angle.cos()], -1).flatten(1).repeat(splits, 1)

    y, x = code(height // splits), code(width // splits)
    return torch.cat(torch.broadcast_tensors(y[:, None], x[None]), -1)


def bands(length: int, splits: int, shifted: bool) -> Iterator[Band]:
    """Cut an axis into `splits` windows, or shift those by half, which leaves a part at each end.

    Swin rolls the two parts into one window and keeps them apart by a penalty of 100 on the logits.
    Taking them apart outright needs no mask, no roll and less work.
    """
    window = length // splits
    shift = window // 2 if shifted and splits > 1 else 0
    if shift:
        end = length - window + shift
        yield slice(0, shift), shift
        yield slice(shift, end), window
        yield slice(end, length), window - shift
    else:
        yield slice(0, length), window


def _windows(x: Tensor, rows: Band, columns: Band) -> Tensor:
    """A view of `x` as (B, windows down, windows across, height, width, C)."""
    x = x[:, rows[0], columns[0]]
    return x.unflatten(2, (-1, columns[1])).unflatten(1, (-1, rows[1])).transpose(2, 3)


class Attention(nn.Module):
    """One head of attention within windows, followed by LayerNorm."""

    def __init__(self) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.merge = (
            nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4)
        )
        self.norm1 = nn.LayerNorm(WIDTH)

    def message(self, x: Tensor, source: Tensor, splits: tuple[int, int], shifted: bool) -> Tensor:
        """What `x` gathers from `source`, in `splits` windows down and across."""
        # With one head and no biases, the four projections come down to two,
        # and `source` serves as it is for keys and values.
        to_query = self.k_proj.weight.T @ self.q_proj.weight
        to_message = self.merge.weight @ self.v_proj.weight

        def attend(x: Tensor, source: Tensor) -> Tensor:
            mixed = F.scaled_dot_product_attention(F.linear(x, to_query), source, source)
            return self.norm1(F.linear(mixed, to_message))

        message = torch.empty_like(x)
        for rows in bands(x.shape[1], splits[0], shifted):
            for columns in bands(x.shape[2], splits[1], shifted):
                own, other, out = (_windows(t, rows, columns) for t in (x, source, message))
                shape = (-1, 1, rows[1] * columns[1], WIDTH)
                out.copy_(attend(own.reshape(shape), other.reshape(shape)).view(out.shape))
        return message


class CrossAttention(Attention):
    def __init__(self) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(2 * WIDTH, HIDDEN, bias=False),
            nn.GELU(),
            nn.Linear(HIDDEN, WIDTH, bias=False),
        )
        self.norm2 = nn.LayerNorm(WIDTH)

    def feed_forward(self, x: Tensor, message: Tensor) -> Tensor:
        return x + self.norm2(self.mlp(torch.cat([x, message], -1)))


class Block(nn.Module):
    def __init__(self, shifted: bool) -> None:
        super().__init__()
        self.shifted = shifted
        self.self_attn = Attention()
        self.cross_attn_ffn = CrossAttention()

    def forward(self, x: Tensor, other: Tensor, splits: int, row_splits: int) -> Tensor:
        cross = self.cross_attn_ffn
        x = self.self_attn.message(x, x, (splits, splits), self.shifted).add_(x)
        message = cross.message(x, other, (x.shape[1], row_splits), self.shifted)
        rows = (x.flatten(0, 2), message.flatten(0, 2))
        return in_chunks(cross.feed_forward, HIDDEN, *rows).view(x.shape)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Block(shifted=index % 2 == 1) for index in range(6))

    def forward(
        self, left: Tensor, right: Tensor, splits: int, row_splits: int
    ) -> tuple[Tensor, Tensor]:
        """Self-attention has `splits` x `splits` windows; cross-attention `row_splits` a row."""
        code = position_code(left.shape[1], left.shape[2], splits, left.device)
        left, right = left + code, right + code
        for block in self.layers:
            left, right = (
                block(left, right, splits, row_splits),
                block(right, left, splits, row_splits),
            )
        return left, right
