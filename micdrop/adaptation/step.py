"""One step of DACS self-training, which serves every recipe and both phases.

Shapes are static, and nothing here reads a value on the host or branches on one.
"""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn

from micdrop.adaptation.augment import class_mask, class_mix, recolour
from micdrop.adaptation.draws import Draws
from micdrop.adaptation.losses import class_prior, cross_entropy, feature_distance
from micdrop.adaptation.settings import SelfTraining
from micdrop.adaptation.teacher import Teacher, pseudo_label
from micdrop.config import Class
from micdrop.networks.dropout import hide
from micdrop.networks.hrda import crop
from micdrop.networks.inputs import Normalise, stack
from micdrop.networks.segmenter import Pass, Segmenter, View


class Crops(NamedTuple):
    image: Tensor  # (B, H, W, 3) uint8
    depth: Tensor | None  # (B, H, W) in [0, 1]
    label: Tensor  # (B, H, W) uint8. Source: train ids. Target: 1 where pseudo-labels may count


class Batch(NamedTuple):
    source: Crops
    target: Crops | None  # None trains on the source alone


class Step(nn.Module):
    """Adds a batch's gradients to the student's, and returns named measurements.

    Build it once the student's frozen parts are frozen. `pixels` are each class's in the source.
    """

    things: Tensor
    prior: Tensor

    def __init__(
        self,
        student: Segmenter,
        classes: Sequence[Class],
        settings: SelfTraining,
        autocast: Callable[[], AbstractContextManager[object]] = nullcontext,
        pixels: Sequence[int] = (1,),
    ) -> None:
        super().__init__()
        self.settings, self.autocast, self.classes = settings, autocast, len(classes)
        self.student = student.train()
        self.teacher = Teacher(student)
        self.normalise = Normalise()
        things = [entry.thing for entry in classes] + [False] * (256 - len(classes))
        self.register_buffer("things", torch.tensor(things), persistent=False)
        self.register_buffer("prior", class_prior(pixels, settings.balance), persistent=False)
        # The feature distance reaches the RGB encoder alone, so it is idle once that is frozen.
        learns = any(weight.requires_grad for weight in student.encoder.pretrained().parameters())
        self.imagenet = None
        if settings.feature_distance and learns and any(things):
            self.imagenet = copy.deepcopy(student.encoder).requires_grad_(False).eval()

    def forward(self, batch: Batch, draws: Draws) -> dict[str, Tensor]:
        settings, log = self.settings, {}

        # Source loss, and the distance that keeps thing features near ImageNet's.
        source, label = stack(batch.source.image, batch.source.depth), batch.source.label.long()
        seen = recolour(source, draws.source.colour) if settings.recolour_source else source
        loss, result = self._loss(self.normalise(seen), label, None, draws.source.view)
        log["source_loss"] = loss
        if self.imagenet is not None:
            with self.autocast():
                anchor = self.imagenet(result.encoded)[-1]
            distance = feature_distance(result.features, anchor, label, self.things)
            log["feature_distance_loss"] = settings.feature_distance * distance
        # Each pass goes backward at once, so that only one pass's activations are ever held.
        torch.stack(list(log.values())).sum().backward()

        if batch.target is not None:
            # Pseudo-labels, from the teacher's view of the plain target.
            target = stack(batch.target.image, batch.target.depth)
            with self.autocast():
                logits = self.teacher(self.normalise(target)) + self.prior
            pseudo, weight, log["confidence"] = pseudo_label(
                logits, batch.target.label, settings.threshold
            )

            # ClassMix, then colour.
            pasted = class_mask(label, draws.mix_scores)
            mixed, *truth = class_mix(pasted, source, target, label, pseudo, weight)
            mixed = self.normalise(recolour(mixed, draws.mixed.colour))
            log["mixed_loss"], result = self._loss(mixed, truth[0], truth[1], draws.mixed.view)
            log["mixed_loss"].backward()
            log |= self._watch(logits, result.terms[0].logits, batch.target.label, pasted)

            # MIC: the same pseudo-labels, from an input with most of its blocks hidden.
            if settings.mic is not None:
                masked = self.normalise(recolour(target, draws.masked.colour))
                masked = hide(masked, draws.mic_blocks > settings.mic.ratio)
                log["masked_loss"], _ = self._loss(masked, pseudo, weight, draws.masked.view)
                log["masked_loss"].backward()

        return {name: value.detach() for name, value in log.items()}

    def _loss(
        self, x: Tensor, label: Tensor, weight: Tensor | None, view: View
    ) -> tuple[Tensor, Pass]:
        with self.autocast():
            result = self.student.student_pass(x, view)
        losses = [
            share
            * cross_entropy(
                logits + self.prior,
                crop(label, window),
                None if weight is None else crop(weight, window),
            )
            for logits, share, window in result.terms
        ]
        return torch.stack(losses).sum(), result

    @torch.no_grad()
    def _watch(
        self, teacher: Tensor, student: Tensor, usable: Tensor, pasted: Tensor
    ) -> dict[str, Tensor]:
        """What can be known without target labels, measured at the logits' own size."""
        chosen, answer = teacher.argmax(1), (student + self.prior).argmax(1)
        usable, pasted = (
            nn.functional.interpolate(mask[:, None].float(), chosen.shape[-2:])[:, 0]
            for mask in (usable, pasted)
        )
        shown = usable * (1 - pasted)
        counts = usable.new_zeros(self.classes).scatter_add(0, chosen.flatten(), usable.flatten())
        return {
            "agreement": (shown * (answer == chosen)).sum() / shown.sum().clamp(min=1),
            "class_shares": counts / counts.sum().clamp(min=1),
        }
