"""ClassMix and the colour changes of DACS, batched, as functions of their draws."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from micdrop.networks.layers import bilinear

# The reference's kernels are 51 or 103 wide, but at sigma 1.15 all but a millionth lies in 11.
BLUR_KERNEL = (11, 11)


class Lighting(NamedTuple):
    """What a real camera adds to a simulator's image. All zeros change nothing."""

    log_gain: Tensor  # (B, 1, rows, columns), stretched smoothly over the image
    log_gamma: Tensor  # (B, 1, 1, 1)
    grain: Tensor  # (B, 1, H / 2, W / 2) noise in proportion to the brightness
    read_noise: Tensor  # (B, 1, 1, 1) the deviation of each pixel's own noise


class Colour(NamedTuple):
    """The draws of one colour change. All zeros change nothing."""

    jitter: Tensor  # (4 turns, B, 4): brightness, contrast, saturation, hue; one of them per turn
    sigma: Tensor  # (B,) of the blur, in pixels
    lighting: Lighting | None = None


def class_mask(label: Tensor, scores: Tensor) -> Tensor:
    """ClassMix: True at the pixels of the classes that each image pastes.

    Of the n values in the whole batch's labels (B, H, W), the ignored one included, an image takes
    the ceil(n / 2) with the lowest `scores`, (B, 256) in [0, 1).
    """
    present = torch.zeros(256, dtype=torch.bool, device=label.device)
    present = present.scatter(0, label.flatten(), True)
    rank = torch.where(present, scores, 2).argsort(dim=1).argsort(dim=1)
    chosen = rank < (present.sum() + 1) // 2
    return chosen.gather(1, label.flatten(1)).view_as(label)


def mix_inputs(pasted: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """The source where `pasted`, (B, H, W), and else the target."""
    return torch.where(pasted[:, None], source, target)


def mix_labels(
    pasted: Tensor, label: Tensor, pseudo: Tensor, weight: Tensor, pasted_weight: Tensor | float = 1
) -> tuple[Tensor, Tensor]:
    """The label and weight of the mixed input. In DACS the source's pixels have weight 1."""
    return torch.where(pasted, label, pseudo), torch.where(pasted, pasted_weight, weight)


def _saturate_and_turn(rgb: Tensor, factor: Tensor, turn: Tensor) -> Tensor:
    """In HSV: multiply the saturation by `factor`, and turn the hue by a fraction of the circle."""
    value, low = rgb.amax(1, keepdim=True), rgb.amin(1, keepdim=True)
    chroma = value - low
    r, g, b = ((rgb - low) / chroma.clamp(min=1e-8)).split(1, dim=1)
    # One of the three is now 0 and one 1, so a single formula serves all six sectors.
    hue = (1 - r + g + b).copysign(g - b) / 6 + turn
    away = hue - torch.arange(3, device=rgb.device).view(3, 1, 1) / 3  # from red, green and blue
    fade = (6 * (away - away.round()).abs() - 1).clamp(0, 1)
    return value - torch.minimum(chroma * factor, value) * fade


def jitter(rgb: Tensor, turns: Tensor) -> Tensor:
    """Colour jitter of (B, 3, H, W) in [0, 1] as kornia 0.5.8 does it, unlike torchvision.

    Each turn applies all four changes, three of them by nothing, so their order is data.
    """
    for amounts in turns:
        brightness, contrast, saturation, hue = amounts[..., None, None].split(1, dim=1)
        rgb = ((rgb + brightness) * (1 + contrast)).clamp(0, 1)
        rgb = _saturate_and_turn(rgb, 1 + saturation, hue)
    return rgb


def relight(rgb: Tensor, lighting: Lighting) -> Tensor:
    """Of (B, 3, H, W) in [0, 1]. Highlights clip, as a sensor's do."""
    gain, grain = (bilinear(x, rgb.shape[-2:]) for x in (lighting.log_gain, lighting.grain))
    exposed = (rgb.pow(lighting.log_gamma.exp()) * gain.exp()).clamp(max=1)
    return (exposed * (1 + grain) + lighting.read_noise * torch.randn_like(rgb)).clamp(0, 1)


def blur(rgb: Tensor, sigma: Tensor, kernel: tuple[int, int] = BLUR_KERNEL) -> Tensor:
    """Separable Gaussian blur with a reflected border; `kernel` is its height and width."""
    sigma = sigma.clamp(min=1e-3)[:, None].expand(-1, 3).reshape(-1, 1)
    down, across = (
        (-0.5 * ((torch.arange(size, device=rgb.device) - size // 2) / sigma) ** 2).softmax(1)
        for size in kernel
    )
    rows, columns = kernel[0] // 2, kernel[1] // 2
    planes = F.pad(rgb, (columns, columns, rows, rows), "reflect").flatten(0, 1)[None]
    planes = F.conv2d(planes, down[:, None, :, None], groups=len(sigma))
    return F.conv2d(planes, across[:, None, None, :], groups=len(sigma)).view(rgb.shape)


def recolour(x: Tensor, colour: Colour) -> Tensor:
    """Jitter, relight and blur the RGB channels of an input in [0, 1]. Depth stays as it is."""
    rgb = jitter(x[:, :3].contiguous(), colour.jitter)
    if colour.lighting is not None:
        rgb = relight(rgb.clamp(min=0), colour.lighting)
    return torch.cat([blur(rgb, colour.sigma), x[:, 3:]], dim=1)
