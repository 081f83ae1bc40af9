"""One step of DACS self-training, which serves every recipe and both phases.

Shapes are static, and nothing here reads a value on the host or branches on one.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from micdrop import plugins
from micdrop.adaptation.augment import class_mask, mix_inputs, mix_labels, recolour
from micdrop.adaptation.draws import Draws
from micdrop.adaptation.losses import LOSSES, StudentPass, class_prior, feature_distance
from micdrop.adaptation.settings import SelfTraining
from micdrop.adaptation.teacher import Teacher, pseudo_label
from micdrop.config import IGNORE, Class
from micdrop.networks.dropout import hide
from micdrop.networks.hrda import crop
from micdrop.networks.inputs import Normalise, stack
from micdrop.networks.layers import bilinear
from micdrop.networks.segmenter import PassDraws, Segmenter
from micdrop.networks.views import View, mixes_images, one_backward

Log = dict[str, Tensor]


class SourceCrops(NamedTuple):
    image: Tensor  # (B, H, W, 3) uint8
    depth: Tensor | None  # (B, H, W) in [0, 1]
    label: Tensor  # (B, H, W) uint8 train ids


class TargetCrops(NamedTuple):
    image: Tensor
    depth: Tensor | None
    valid: Tensor  # (B, H, W) uint8: 1 where pseudo-labels may count


class Batch(NamedTuple):
    source: SourceCrops
    target: TargetCrops | None  # None trains on the source alone


class Pass(NamedTuple):
    """One input of the student."""

    name: str
    x: Tensor  # normalised
    draws: PassDraws
    views: list[View]


Truth = tuple[Tensor, Tensor | None]  # (B, H, W) labels, and their weights if not all 1


@dataclass(frozen=True)
class Objective:
    """What a step optimises."""

    classes: Sequence[Class]
    class_pixels: Sequence[float]  # how common each is in the source, in any unit
    self_training: SelfTraining
    losses: Mapping[str, float] = field(default_factory=dict)  # the extra ones' weights, by name


class Step(nn.Module):
    """Adds a batch's gradients to the student's, and returns named measurements.

    Build it once the student's frozen parts are frozen.
    """

    things: Tensor
    prior: Tensor

    def __init__(
        self,
        student: Segmenter,
        objective: Objective,
        autocast: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        super().__init__()
        self.settings, self.autocast = objective.self_training, autocast
        self.student = student.train()
        self.teacher = Teacher(student)
        self.normalise = Normalise()
        self.extra_losses = [
            (name, plugins.find("loss", name, LOSSES), loss_weight)
            for name, loss_weight in objective.losses.items()
            if loss_weight
        ]
        things = torch.tensor([entry.thing for entry in objective.classes])
        prior = class_prior(objective.class_pixels, self.settings.balance)
        self.register_buffer("things", F.pad(things, (0, 256 - len(things))), persistent=False)
        self.register_buffer("prior", prior, persistent=False)
        self.shares_encoder = not _learns(student.encoder)
        # The feature distance reaches the RGB encoder alone, so it is idle once that is frozen.
        learns = _learns(student.encoder.pretrained())
        self.imagenet = None
        if self.settings.feature_distance and learns and things.any():
            self.imagenet = copy.deepcopy(student.encoder).requires_grad_(False).eval()

    def forward(self, batch: Batch, draws: Draws) -> Log:
        settings = self.settings

        # The source, with its labels.
        source, label = stack(batch.source.image, batch.source.depth), batch.source.label.long()
        seen = recolour(source, draws.source.colour) if settings.recolour_source else source
        passes = [self._pass("source", self.normalise(seen), draws.source.network)]
        truths: dict[str, Truth] = {"source": (label, None)}
        if batch.target is None:
            return self._learn(passes, truths)[0]

        # ClassMix, then colour.
        target, valid = stack(batch.target.image, batch.target.depth), batch.target.valid
        pasted = class_mask(label, draws.mix_scores)
        mixed = recolour(mix_inputs(pasted, source, target), draws.mixed.colour)
        passes.append(self._pass("mixed", self.normalise(mixed), draws.mixed.network))

        # MIC: the target, with most of its blocks hidden.
        if settings.mic is not None:
            masked = self.normalise(recolour(target, draws.masked.colour))
            masked = hide(masked, draws.mic_blocks > settings.mic.ratio)
            passes.append(self._pass("masked", masked, draws.masked.network))

        # Pseudo-labels for both, from the teacher's view of the plain target.
        plain = self.normalise(target)
        logits = self._teach(plain, passes) + self.prior
        if settings.flip_teacher:
            logits = (logits + self._teach(plain.flip(-1), []).flip(-1) + self.prior) / 2
        pseudo, weight, confidence = pseudo_label(logits, valid, settings.threshold)
        pasted_weight = confidence if settings.weigh_pasted else 1
        truths["mixed"] = mix_labels(pasted, label, pseudo, weight, pasted_weight)
        truths["masked"] = pseudo, weight

        log, answers = self._learn(passes, truths)
        log["confidence"] = confidence
        return log | self._watch(logits, answers["mixed"], valid, pasted)

    def _pass(self, name: str, x: Tensor, draws: PassDraws) -> Pass:
        return Pass(name, x, draws, list(self.student.views(x, draws)))

    def _teach(self, target: Tensor, passes: Sequence[Pass]) -> Tensor:
        """The teacher's logits. A frozen RGB encoder serves it and the `passes` in one call."""
        views = list(self.student.views(target))
        with self.autocast():
            if self.shares_encoder:
                self.student.encode_rgb([*views, *_views(passes)])
            return self.teacher(target, views)

    def _learn(self, passes: Sequence[Pass], truths: Mapping[str, Truth]) -> tuple[Log, Log]:
        """Go forward and backward. Returns the losses, and each pass's logits.

        The encoders take all passes as one batch, unless BatchNorm would notice. Fusion and head
        have BatchNorm, and the largest maps, so they go forward and backward pass by pass.
        """
        learning = [encoder for encoder in self.student.encoders if _learns(encoder)]
        apart = learning and all(map(mixes_images, learning))  # then one call would gain nothing
        log: Log = {}
        answers: Log = {}
        for group in [[each] for each in passes] if apart else [passes]:
            with self.autocast():
                self.student.encode_views(views := _views(group))
            with one_backward(views):
                for each in group:
                    losses, answers[each.name] = self._losses(each, *truths[each.name])
                    torch.stack(list(losses.values())).sum().backward()
                    log |= {name: loss.detach() for name, loss in losses.items()}
        return log, answers

    def _losses(self, given: Pass, label: Tensor, weight: Tensor | None) -> tuple[Log, Tensor]:
        """The head's loss and the manifest's extra ones, and the logits."""
        with self.autocast():
            output = self.student.student_pass(given.views, given.draws)
        terms = []
        for logits, extras, loss_weight, window in output.terms:
            truth = crop(label, window), None if weight is None else crop(weight, window)
            terms.append(loss_weight * self.student.head.loss(logits + self.prior, extras, *truth))
        losses = {f"{given.name}_loss": torch.stack(terms).sum()}
        if self.extra_losses:
            logits = bilinear(output.terms[0].logits.float(), label.shape[-2:])
            trust = (label != IGNORE) * (1.0 if weight is None else weight)
            seen = StudentPass(given.name, given.x, output.features, logits, label, trust)
            for extra, loss, loss_weight in self.extra_losses:
                losses[f"{given.name}_{extra}_loss"] = loss_weight * loss(seen)

        # On the source, a distance keeps the features of things near ImageNet's.
        if self.imagenet is not None and given.name == "source":
            with self.autocast():
                anchor = self.imagenet(output.encoded)[-1]
            distance = feature_distance(output.features, anchor, label, self.things)
            losses["feature_distance_loss"] = self.settings.feature_distance * distance
        return losses, output.terms[0].logits.detach()

    @torch.no_grad()
    def _watch(self, teacher: Tensor, student: Tensor, valid: Tensor, pasted: Tensor) -> Log:
        """What can be known without target labels, measured at the logits' own size."""
        chosen, answer = teacher.argmax(1), (student + self.prior).argmax(1)
        valid, pasted = (
            F.interpolate(mask[:, None].float(), chosen.shape[-2:])[:, 0]
            for mask in (valid, pasted)
        )
        shown = valid * (1 - pasted)
        counts = valid.new_zeros(teacher.shape[1]).scatter_add(0, chosen.flatten(), valid.flatten())
        return {
            "agreement": (shown * (answer == chosen)).sum() / shown.sum().clamp(min=1),
            "class_shares": counts / counts.sum().clamp(min=1),
        }


def _learns(network: nn.Module) -> bool:
    return any(weight.requires_grad for weight in network.parameters())


def _views(passes: Sequence[Pass]) -> list[View]:
    return [view for each in passes for view in each.views]
