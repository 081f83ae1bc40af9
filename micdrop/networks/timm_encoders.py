"""Encoders from timm: convolutional networks, the reference's ResNet-101, and DINOv2."""

import re
from pathlib import Path
from typing import Any, ClassVar

import timm
import torch
from torch import Tensor, nn

from micdrop import weights
from micdrop.errors import InputError
from micdrop.networks.encoder import Encoder
from micdrop.networks.inputs import MEAN, STD
from micdrop.networks.layers import resize, to_map, to_tokens


class TimmEncoder(Encoder):
    published: ClassVar[dict[str, str | None]] = {}  # renames from the published file to timm's

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__()
        try:
            trunk: Any = timm.create_model(name, **options)
        except (RuntimeError, TypeError) as error:
            raise InputError(f"timm cannot build '{name}' as an encoder: {error}") from error
        self.trunk: Any = trunk
        self.card: dict[str, Any] = trunk.pretrained_cfg
        self.licence = self.card.get("license") or "see the model's card"

    def pretrained(self) -> nn.Module:
        return self.trunk

    def checkpoint_activations(self) -> None:
        self.trunk.set_grad_checkpointing()

    def download(self) -> Path:
        if not self.card.get("hf_hub_id"):
            raise InputError(f"timm has no weights for {self.card['architecture']}: give a path.")
        return weights.from_hub(self.card["hf_hub_id"], "model.safetensors")

    def load_pretrained(self, path: Path) -> None:
        weights.load_strictly(self.trunk, weights.read(path), path, self.published)


class Convolutional(TimmEncoder):
    """The last four stages of any timm network that can return them."""

    scale: Tensor
    shift: Tensor

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, **options)
        stages = getattr(self.trunk, "feature_info", [])
        if len(stages) < 4 or not hasattr(self.trunk, "forward_intermediates"):
            raise InputError(f"timm's '{name}' does not give four feature levels.")
        self.widths = tuple(stage["num_chs"] for stage in stages[-4:])
        whole = set(self.trunk.state_dict())
        self.trunk.prune_intermediate_layers(4, prune_norm=True, prune_head=True)
        self.classifier_keys = whole - set(self.trunk.state_dict())
        # Some networks were trained under other statistics than ImageNet's.
        mean, std = torch.tensor([self.card["mean"], self.card["std"]])[..., None, None]
        ours_mean, ours_std = torch.tensor([MEAN, STD])[..., None, None]
        self.register_buffer("scale", ours_std / std, persistent=False)
        self.register_buffer("shift", (ours_mean - mean) / std, persistent=False)

    def forward(self, x: Tensor) -> list[Tensor]:
        x = torch.addcmul(self.shift, x, self.scale)
        return self.trunk.forward_intermediates(x, indices=4, intermediates_only=True)

    def load_pretrained(self, path: Path) -> None:
        unused = {f"^{re.escape(key)}$": None for key in self.classifier_keys}
        weights.load_strictly(self.trunk, weights.read(path), path, unused | self.published)


class ResNetV1c(Convolutional):
    """ResNet-101 with a stem of three 3x3 convolutions, dilated to an output stride of 8."""

    published: ClassVar = {r"^stem\.7\.": "bn1.", r"^stem\.": "conv1."}

    def __init__(self, name: str) -> None:
        super().__init__("resnet101c", output_stride=8)
        self.licence = "Apache-2.0 (OpenMMLab)"

    def download(self) -> Path:
        name = "resnet101_v1c-e67eebb6.pth"
        return weights.download(f"https://download.openmmlab.com/pretrain/third_party/{name}", name)


class DINOv2(TimmEncoder):
    """A DINOv2 ViT (Oquab et al., 2023) under a feature pyramid of strides 4, 8, 16 and 16.

    The levels read the blocks at each quarter of the depth. The last keeps its resolution, since
    it says most about the classes.
    """

    SIZES: ClassVar = {"dinov2-s": "small", "dinov2-b": "base", "dinov2-l": "large"}
    published: ClassVar = {r"^mask_token$": None}

    def __init__(self, name: str) -> None:
        super().__init__(f"vit_{self.SIZES[name]}_patch14_dinov2.lvd142m", dynamic_img_size=True)
        width, depth = self.trunk.embed_dim, len(self.trunk.blocks)
        self.taps = [depth * quarter // 4 - 1 for quarter in (1, 2, 3, 4)]
        self.widths = (width // 8, width // 4, width, width)
        self.pyramid = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(width, level, factor, factor), _ChannelNorm(level))
            for level, factor in zip(self.widths, (4, 2), strict=False)
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        # Shrinking by 14/16 makes each patch cover 16 pixels, in step with the other encoders.
        x = resize(x, [(side + 15) // 16 * 14 for side in x.shape[-2:]])
        taps = self.trunk.forward_intermediates(x, self.taps, norm=True, intermediates_only=True)
        taps = [to_map(to_tokens(tap).contiguous()) for tap in taps]
        return [*(up(tap) for up, tap in zip(self.pyramid, taps, strict=False)), *taps[2:]]

    def layers_above(self, parameter: str) -> int:
        depth = len(self.trunk.blocks)
        if block := re.match(r"blocks\.(\d+)\.", parameter):
            return depth - 1 - int(block[1])
        return 0 if parameter.startswith("norm.") else depth


class _ChannelNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return to_map(super().forward(to_tokens(x)))
