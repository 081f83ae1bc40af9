"""A network's description, and the import of the reference's checkpoints into it."""

from pathlib import Path

from pydantic import Field

from micdrop import weights
from micdrop.config import MAX_CLASSES, Config, SizeField
from micdrop.networks.heads import HeadConfig
from micdrop.networks.hrda import HRDA
from micdrop.networks.segmenter import DepthBranch, Segmenter


class Architecture(Config):
    encoder: str
    head: HeadConfig = HeadConfig()
    classes: int = Field(ge=1, le=MAX_CLASSES)
    depth: DepthBranch | None = None
    detail: SizeField | None = None  # HRDA's detail crop; None is a single scale

    def build(self) -> Segmenter:
        parts = self.encoder, self.head, self.classes, self.depth
        return HRDA(*parts, self.detail) if self.detail else Segmenter(*parts)


# From the names in DAFormer, HRDA and MIC checkpoints to ours.
PUBLISHED: dict[str, str | None] = {
    r"^(ema_model|imnet_model)\.": None,
    r"^model\.": "",
    r"^backbone\.stem\.7\.": "encoder.trunk.bn1.",
    r"^backbone\.stem\.": "encoder.trunk.conv1.",
    r"^backbone\.layer": "encoder.trunk.layer",
    r"^backbone\.": "encoder.",
    r"dwconv\.dwconv": "dwconv",
    r"^decode_head\.scale_attention\.": "scale_attention.",
    r"^decode_head\.(head\.)?": "head.",
    r"embed_layers\.(\d)\.proj": r"embed.\1",
    r"fuse_layer\.aspp_modules": "fuse.branches",
    r"fuse_layer": "fuse",
    r"depthwise_conv": "0",
    r"pointwise_conv": "1",
    r"^head\.aspp_modules\.(\d)\.conv": r"head.conv_seg.\1",
}


def load_published(network: Segmenter, path: Path) -> None:
    """Fill an RGB segmenter from a checkpoint of the reference, or the archive that it came in."""
    weights.load_strictly(network, weights.read(path), path, PUBLISHED)
