"""The segmenter: an RGB encoder and a head, with a depth encoder fused in between if asked."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

from pydantic import PositiveFloat
from torch import Tensor, nn

from micdrop import plugins
from micdrop.config import Config
from micdrop.networks.dropout import ComplementaryDropout
from micdrop.networks.encoder import Encoder
from micdrop.networks.encoders import build_encoder
from micdrop.networks.fusion import FUSIONS, projection
from micdrop.networks.heads import HEADS, HeadConfig
from micdrop.networks.layers import bilinear, to_map, to_tokens
from micdrop.networks.views import View, at_once


class DepthBranch(Config):
    encoder: str
    fusion: str = "both"
    start_scale: PositiveFloat = 0.1
    masking: str = "complementary"


class PassDraws(NamedTuple):
    """The chance in one student pass."""

    mask_ratio: Tensor  # () m(t)
    blocks: Tensor  # (scales, B, 4, rows, columns) uniform, for complementary dropout
    masked: Tensor  # (B,) bool: the images that complementary dropout applies to
    corner: Tensor  # (2,) row and column of HRDA's detail crop


class LossTerm(NamedTuple):
    """Logits to supervise."""

    logits: Tensor
    extras: Any = None  # for the head's own loss
    loss_weight: float = 1.0
    window: tuple[Tensor, Tensor] | None = None  # the input's rows and columns; None is all


class PassOutput(NamedTuple):
    """What a student pass gives. The first term covers the whole input."""

    terms: list[LossTerm]
    encoded: Tensor  # the image as the RGB encoder saw it
    features: Tensor  # the last level, which is the RGB encoder's own in a model without depth


class Segmenter(nn.Module):
    def __init__(
        self, encoder: str, head: HeadConfig, classes: int, depth: DepthBranch | None = None
    ) -> None:
        super().__init__()
        self.encoder = build_encoder(encoder)
        self.head = plugins.find("head", head.name, HEADS)(self.encoder.widths, classes, head)
        self.depth_encoder = build_encoder(depth.encoder) if depth else None
        if depth and self.depth_encoder:
            fusion = plugins.find("fusion", depth.fusion, FUSIONS)
            self.dropout = ComplementaryDropout(depth.masking)
            self.project, self.fusion = nn.ModuleList(), nn.ModuleList()
            for level in self.head.levels:
                inputs, width = self.depth_encoder.widths[level], self.encoder.widths[level]
                self.fusion.append(fusion(width, level, depth.start_scale))
                self.project.append(projection(inputs, width, self.fusion[-1]))

    @property
    def encoders(self) -> list[Encoder]:
        return [self.encoder, self.depth_encoder] if self.depth_encoder else [self.encoder]

    def views(self, x: Tensor, draws: PassDraws | None = None) -> Iterator[View]:
        """What the encoders take of an input in a student pass, or without `draws` in `forward`."""
        yield View(x)

    def encode_rgb(self, views: Sequence[View]) -> None:
        """Give the views that lack them their RGB levels."""
        views = [view for view in views if not view.rgb]
        images = [to_map(to_tokens(view.x[:, :3]).contiguous()) for view in views]
        for view, levels in zip(views, at_once(self.encoder, images), strict=True):
            view.rgb = [levels[level] for level in self.head.levels]

    def encode_views(self, views: Sequence[View]) -> None:
        """Give the views whichever levels they lack."""
        self.encode_rgb(views)
        if self.depth_encoder is not None:
            views = [view for view in views if not view.depth]
            images = [to_map(to_tokens(view.x[:, 3:]).repeat(1, 1, 1, 3)) for view in views]
            for view, levels in zip(views, at_once(self.depth_encoder, images), strict=True):
                view.depth = [levels[level] for level in self.head.levels]

    def fused(self, view: View, draws: PassDraws | None = None, scale: int = 0) -> list[Tensor]:
        """The levels that the head reads."""
        self.encode_views([view])
        rgb = view.rgb
        if self.depth_encoder is None:
            return rgb
        depth = [
            bilinear(project(level), features.shape[-2:])
            for level, project, features in zip(view.depth, self.project, rgb, strict=True)
        ]
        if draws is not None:
            rgb, depth = self.dropout(
                rgb, depth, draws.mask_ratio, draws.blocks[scale], draws.masked
            )
        return [fuse(*pair) for fuse, *pair in zip(self.fusion, rgb, depth, strict=True)]

    def encode(self, x: Tensor) -> list[Tensor]:
        """The unmasked levels that the head reads, from an input of `micdrop.networks.inputs`."""
        return self.fused(View(x))

    def forward(self, x: Tensor, views: Sequence[View] | None = None) -> Tensor:
        """Unmasked logits, (B, classes, h, w), at the head's stride.

        `views` are those of `x`, if the caller has had them encoded beside others.
        """
        return self.head(self.fused(views[0]) if views else self.encode(x))

    def student_pass(self, views: Sequence[View], draws: PassDraws) -> PassOutput:
        (view,) = views
        levels = self.fused(view, draws)
        return PassOutput([LossTerm(*self.head.forward_train(levels))], view.x[:, :3], levels[-1])

    def train(self, mode: bool = True) -> Self:
        """As usual, except that frozen parts stay in eval mode."""
        super().train(mode)
        for encoder in self.encoders:
            for part in (encoder, encoder.pretrained()):
                if not any(parameter.requires_grad for parameter in part.parameters()):
                    part.eval()
        return self
