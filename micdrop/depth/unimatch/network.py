"""UniMatch stereo, end to end: features, Transformer, matching, propagation, refinement.

Xu et al., "Unifying Flow, Stereo and Depth Estimation", TPAMI 2023. Written from a description of
the network, and tested against outputs of github.com/autonomousvision/unimatch, whose tensor names
it keeps. It is for inference only.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from micdrop.depth.unimatch import matching
from micdrop.depth.unimatch.backbone import WIDTH, Backbone
from micdrop.depth.unimatch.refinement import UpdateBlock, mask_head
from micdrop.depth.unimatch.transformer import Transformer
from micdrop.networks.layers import to_map, to_tokens


@contextmanager
def _in_float32(device: torch.device) -> Iterator[None]:
    """Switch off bf16 and cuDNN's TF32: rounded features move the matches by whole pixels."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        convolutions.fp32_precision = before


class UniMatch(nn.Module):
    """Published as scale1 (1, 0), scale2 (2, 0) and scale2-regrefine3 (2, 3).

    Under autocast, only the refinement's convolutions run in the lower precision.
    """

    def __init__(self, scales: int, refinements: int) -> None:
        super().__init__()
        self.scales, self.refinements = scales, refinements
        self.factor = 8 // scales  # from the finest features to the image
        self.multiple = 16 * scales  # of which the image's sides must be
        self.backbone = Backbone(scales)
        self.transformer = Transformer()
        self.feature_flow_attn = matching.Propagation()
        if refinements:
            self.refine_proj = nn.Conv2d(WIDTH, 2 * WIDTH, 1)
            self.refine = UpdateBlock(self.factor)
        else:
            self.upsampler = mask_head(2 + WIDTH, self.factor)

    @torch.no_grad()
    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        """Two normalised (B, 3, H, W) views to the left one's (B, H, W) disparity in pixels."""
        with _in_float32(left.device):
            lefts, rights = ([to_tokens(x) for x in self.backbone(view)] for view in (left, right))
            d, features = self._at_one_eighth(lefts[0], rights[0])
            if self.scales == 2:
                d, features = self._at_one_quarter(lefts[1], rights[1], d)
            if not self.refinements:
                # The upsampler is shared with optical flow, and reads disparity as such.
                flow = torch.stack([-d, torch.zeros_like(d)], -1)
                logits = self.upsampler(to_map(torch.cat([flow, features], -1)))
        if self.refinements:
            d, logits = self._refine(lefts[-1], rights[-1], d, features)
        return matching.upsample(d, logits, self.factor)

    def _at_one_eighth(self, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
        """Disparity from scratch, and the left Transformer features."""
        left, right = self.transformer(left, right, splits=2, row_splits=self.scales)
        return self.feature_flow_attn.globally(left, matching.match_globally(left, right)), left

    def _at_one_quarter(self, left: Tensor, right: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor]:
        """The `coarse` disparity corrected, and the left Transformer features."""
        d = 2 * matching.stretch(coarse[:, None], left.shape[1:3])[:, 0]
        left, right = self.transformer(left, matching.warp(right, d), splits=8, row_splits=8)
        d = (d + matching.match_locally(left, right)).clamp(min=0)
        return self.feature_flow_attn.locally(left, d), left

    def _refine(
        self, left: Tensor, right: Tensor, d: Tensor, features: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Disparity corrected by the backbone's features, and the logits to upsample it by."""
        state, context = self.refine_proj(to_map(features)).chunk(2, 1)
        gru = self.refine.gru.given(state.tanh(), context.relu())
        for _ in range(self.refinements):
            with _in_float32(d.device):
                correlation = matching.correlate(left, right, d)
            state = gru(self.refine.encoder(to_map(correlation), to_map(d[..., None])))
            d = (d + self.refine.flow_head(state)[:, 0]).clamp(min=0)
        return d, self.refine.mask(state)
