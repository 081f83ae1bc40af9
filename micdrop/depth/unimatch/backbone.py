"""UniMatch's convolutional features (Xu et al., TPAMI 2023), with the authors' tensor names."""

import torch.nn.functional as F
from torch import Tensor, nn

WIDTH = 128  # channels, here and in all that follows


def _norm(x: Tensor) -> Tensor:
    """InstanceNorm without parameters, in place.

    With channels last, torch's instance_norm is five times slower on a CPU, and its group_norm
    loses two digits on large images.
    """
    x -= x.mean((2, 3), keepdim=True)
    return x.mul_((x.square().mean((2, 3), keepdim=True) + 1e-5).rsqrt())


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.downsample = (
            nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride)) if inputs != outputs else None
        )

    def forward(self, x: Tensor) -> Tensor:
        y = _norm(self.conv2(_norm(self.conv1(x)).relu_())).relu_()
        return y.add_(_norm(self.downsample(x)) if self.downsample else x).relu_()


class Backbone(nn.Module):
    def __init__(self, scales: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, padding=3, bias=False)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 96, 2), Block(96, 96))
        self.layer3 = nn.Sequential(Block(96, WIDTH, 2 if scales == 1 else 1), Block(WIDTH, WIDTH))
        self.conv2 = nn.Conv2d(WIDTH, WIDTH, 1)
        self.trident_conv = nn.Conv2d(WIDTH, WIDTH, 3, bias=False) if scales == 2 else None

    def forward(self, image: Tensor) -> list[Tensor]:
        """(B, 3, H, W) to (B, 128, H / 8, W / 8) and, with two scales, the same at 1/4."""
        x = _norm(self.conv1(image)).relu_()
        x = self.conv2(self.layer3(self.layer2(self.layer1(x))))
        if self.trident_conv is None:
            return [x]
        return [F.conv2d(x, self.trident_conv.weight, None, stride, padding=1) for stride in (2, 1)]
