"""What the segmenter asks of an encoder."""

from pathlib import Path

from torch import nn


class Encoder(nn.Module):
    """Normalised (B, 3, H, W) images to four feature maps, fine to coarse."""

    widths: tuple[int, ...]  # the channels of each level
    licence: str  # of the pretrained weights

    def download(self) -> Path:
        """The file of the published pretrained weights."""
        raise NotImplementedError

    def load_pretrained(self, path: Path) -> None:
        raise NotImplementedError

    def pretrained(self) -> nn.Module:
        """The part that pretrained weights fill. The rest is new, and learns as the head does."""
        return self

    def layers_above(self, parameter: str) -> int:
        """How many layers follow a parameter of `pretrained()`, for layer-wise rate decay."""
        return 0

    def checkpoint_activations(self) -> None:
        """Recompute activations in the backward pass instead of keeping them."""
        raise NotImplementedError
