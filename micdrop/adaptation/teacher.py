"""The teacher: an exponential moving average of the student, and its pseudo-labels."""

import copy

import torch
from torch import Tensor, nn

from micdrop.networks.layers import resize
from micdrop.networks.mit import DropPath


class Teacher(nn.Module):
    """Copy a student that is in training mode, and leave the copy's mode alone.

    As in the reference, BatchNorm uses each batch's statistics while dropout is off.
    """

    def __init__(self, student: nn.Module) -> None:
        super().__init__()
        frozen = {id(weight): weight for weight in student.parameters() if not weight.requires_grad}
        self.network = copy.deepcopy(student, frozen)  # frozen weights are shared, not copied
        self.leading = [weight for weight in student.parameters() if weight.requires_grad]
        self.following = [weight for weight in self.network.parameters() if weight.requires_grad]
        self.network.requires_grad_(False)
        for module in self.network.modules():
            if isinstance(module, DropPath | nn.Dropout2d):
                module.eval()

    @torch.no_grad()
    def follow(self, share: float) -> None:
        """teacher = share * teacher + (1 - share) * student, for parameters but not buffers."""
        torch._foreach_lerp_([*self.following], [*self.leading], 1 - share)

    @torch.no_grad()
    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)


def pseudo_label(logits: Tensor, usable: Tensor, threshold: float) -> tuple[Tensor, Tensor, Tensor]:
    """Labels and weights, both shaped like `usable` (B, H, W), and the confident share.

    Every usable pixel of the batch gets the same weight: the share of all pixels whose top
    probability reaches `threshold`.
    """
    probability, label = resize(logits.float().contiguous(), usable.shape[-2:]).softmax(1).max(1)
    confident = (probability >= threshold).float().mean()
    return label, confident * usable, confident
