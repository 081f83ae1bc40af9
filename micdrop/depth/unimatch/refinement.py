"""UniMatch's regression refinement (Xu et al., TPAMI 2023), with the authors' tensor names.

It is RAFT's update block (Teed and Deng, ECCV 2020). Everything here is a map, (B, C, H, W).
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from micdrop.depth.unimatch.backbone import WIDTH
from micdrop.depth.unimatch.matching import RADIUS


def _conv(inputs: int, outputs: int, height: int, width: int | None = None) -> nn.Conv2d:
    width = width or height
    return nn.Conv2d(inputs, outputs, (height, width), padding=(height // 2, width // 2))


def mask_head(inputs: int, factor: int) -> nn.Module:
    """Gives the logits for convex upsampling by `factor`."""
    return nn.Sequential(_conv(inputs, 256, 3), nn.ReLU(inplace=True), _conv(256, 9 * factor**2, 1))


class MotionEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convc1 = _conv((2 * RADIUS + 1) ** 2, 256, 1)
        self.convc2 = _conv(256, 192, 3)
        self.convf1 = _conv(1, 128, 7)
        self.convf2 = _conv(128, 64, 3)
        self.conv = _conv(192 + 64, WIDTH - 1, 3)

    def forward(self, correlation: Tensor, d: Tensor) -> Tensor:
        c = self.convc2(self.convc1(correlation).relu_()).relu_()
        e = self.convf2(self.convf1(d).relu_()).relu_()
        motion = self.conv(torch.cat([c, e], 1)).relu_()
        return torch.cat([motion, d.to(motion.dtype)], 1)


def _partial(convs: list[nn.Conv2d], fixed: Tensor, start: int) -> Callable[..., Tensor]:
    """`convs` side by side, as a function of their input channels other than the `fixed` ones.

    The fixed ones, which begin at channel `start`, are convolved now and only once.
    """
    weight = torch.cat([conv.weight for conv in convs])
    bias = torch.cat([conv.get_parameter("bias") for conv in convs])
    before, within, after = weight.tensor_split([start, start + fixed.shape[1]], 1)
    constant = F.conv2d(fixed, within, bias, padding=convs[0].padding)
    rest = torch.cat([before, after], 1)
    return lambda *parts: F.conv2d(torch.cat(parts, 1), rest, None, 1, convs[0].padding).add_(
        constant
    )


class SeparableGRU(nn.Module):
    """A GRU pass along rows, then one along columns. Each reads [state, context, motion]."""

    def __init__(self) -> None:
        super().__init__()
        self.convz1, self.convr1, self.convq1 = (_conv(3 * WIDTH, WIDTH, 1, 5) for _ in range(3))
        self.convz2, self.convr2, self.convq2 = (_conv(3 * WIDTH, WIDTH, 5, 1) for _ in range(3))

    def given(self, state: Tensor, context: Tensor) -> Callable[[Tensor], Tensor]:
        """The new state as a function of the motion: every step starts from the same state."""
        gates1 = _partial([self.convz1, self.convr1], torch.cat([state, context], 1), start=0)
        gates2 = _partial([self.convz2, self.convr2], context, start=WIDTH)
        candidate1 = _partial([self.convq1], context, start=WIDTH)
        candidate2 = _partial([self.convq2], context, start=WIDTH)

        def step(motion: Tensor) -> Tensor:
            z, r = gates1(motion).sigmoid_().chunk(2, 1)
            h = state.lerp(candidate1(r * state, motion).tanh_(), z)
            z, r = gates2(h, motion).sigmoid_().chunk(2, 1)
            return h.lerp(candidate2(r * h, motion).tanh_(), z)

        return step


class FlowHead(nn.Sequential):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = _conv(WIDTH, 256, 3)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = _conv(256, 1, 3)


class UpdateBlock(nn.Module):
    def __init__(self, factor: int) -> None:
        super().__init__()
        self.encoder = MotionEncoder()
        self.gru = SeparableGRU()
        self.flow_head = FlowHead()
        self.mask = mask_head(WIDTH, factor)
