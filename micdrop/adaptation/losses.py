"""The losses of DAFormer. Both are float32, whatever the networks ran in."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from micdrop.config import IGNORE
from micdrop.networks.layers import resize

THING_SHARE = 0.75  # of a cell, for the feature distance


def cross_entropy(logits: Tensor, label: Tensor, weight: Tensor | None = None) -> Tensor:
    """Of (B, C, h, w) logits resized to (B, H, W) labels: the mean over all pixels, ignored too."""
    logits = resize(logits.float().contiguous(), label.shape[-2:])
    loss = F.cross_entropy(logits, label, ignore_index=IGNORE, reduction="none")
    return (loss if weight is None else loss * weight).mean()


def class_prior(pixels: Sequence[int], balance: float) -> Tensor:
    """(C, 1, 1): `balance` times the log of each class's pixels over the commonest one's.

    Added to the logits in training alone, it is what the network need not learn, and so lacks at
    inference (logit adjustment: Menon et al., ICLR 2021). A class with no pixel is not favoured.
    """
    counts = torch.tensor(pixels, dtype=torch.float32)
    return balance * torch.where(counts > 0, counts / counts.max(), 1).log()[:, None, None]


def thing_cells(label: Tensor, things: Tensor, shape: tuple[int, int]) -> Tensor:
    """Which cells of a (B, *shape) grid one of the `things`, (256,) bool, nearly fills."""
    rows, columns = (
        torch.arange(pixels, device=label.device) * cells // pixels
        for pixels, cells in zip(label.shape[-2:], shape, strict=True)
    )
    bins = ((rows[:, None] * shape[1] + columns) * 256 + label).flatten(1)
    counts = torch.zeros(len(label), shape[0] * shape[1] * 256, device=label.device)
    counts = counts.scatter_add(1, bins, torch.ones_like(bins, dtype=counts.dtype))
    counts = counts.view(-1, *shape, 256)
    return (counts * things).amax(-1) >= THING_SHARE * counts.sum(-1)


def feature_distance(student: Tensor, imagenet: Tensor, label: Tensor, things: Tensor) -> Tensor:
    """The mean L2 distance of two (B, C, h, w) maps over thing cells; zero if there are none."""
    cells = thing_cells(label, things, (student.shape[2], student.shape[3]))
    distance = torch.linalg.vector_norm(student.float() - imagenet.float(), dim=1)
    return (distance * cells).sum() / cells.sum().clamp(min=1)
