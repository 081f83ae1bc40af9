"""A step and the update that follows it."""

import time
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map_only

from micdrop.adaptation.draws import Draws, part_of
from micdrop.adaptation.masters import Masters
from micdrop.adaptation.optimiser import (
    Optimiser,
    OptimiserConfig,
    moments,
    parameter_groups,
    restore_moments,
)
from micdrop.adaptation.schedules import ema_decay, lr_factor
from micdrop.adaptation.step import Batch, Log, Objective, Step
from micdrop.kernels.graphs import Graphed, try_compiling, tuning_convolutions, uncompile
from micdrop.networks.heads import Head
from micdrop.networks.segmenter import Segmenter
from micdrop.runtime import Runtime
from micdrop.weights import Tensors

COMPILE_FROM = 2000  # steps; compiling takes minutes, which a shorter phase does not win back


@dataclass(frozen=True)
class TrainerSpec:
    """How one phase learns."""

    objective: Objective
    optimiser: OptimiserConfig
    steps: int
    power: float  # of the lr's decay
    teacher_statistics: bool = False  # the finished model takes the teacher's BatchNorm statistics
    checkpoint_activations: bool = False
    accelerate: bool = True  # compile, and replay as a CUDA graph, on a GPU
    accumulate: int = 1  # the parts in which a batch goes through the networks

    def lr_factor(self, step: int) -> float:
        warmup = self.steps // 20 if self.optimiser.warmup is None else self.optimiser.warmup
        return lr_factor(step, self.steps, warmup, self.power)

    def ema_decay(self, step: int) -> float:
        limit = self.objective.self_training.teacher
        if limit is None:  # average over a twentieth of the steps, as the paper's teacher does
            limit = min(0.999, max(0.5, 1 - 20 / self.steps))
        return ema_decay(step, limit)


class Trainer:
    def __init__(
        self, student: Segmenter, spec: TrainerSpec, runtime: Runtime, start: Tensors | None = None
    ) -> None:
        """`start` are an earlier phase's weights, for all of the student or its RGB part.

        They load only now, so that the feature distance still measures from the pretrained encoder.
        """
        self.student, self.spec, self.runtime = student, spec, runtime
        self.step = Step(student, spec.objective, runtime.autocast)
        if start:
            for network in (student, self.step.teacher.network):
                network.load_state_dict(network.state_dict() | start)
        # Frozen weights are cast below, and saved as they came.
        self.frozen = {
            name: weight.detach()
            for name, weight in student.named_parameters()
            if not weight.requires_grad
        }
        runtime.place(self.step)
        runtime.cast_frozen(student)
        runtime.pack_frozen(student)
        self.masters, self.teacher_masters = _masters(self.step, runtime.dtype)
        self.optimiser = Optimiser(self.masters, parameter_groups(student, spec.optimiser))
        self.ema_decay = torch.zeros((), device=runtime.device)

        if spec.checkpoint_activations:
            for encoder in student.encoders:
                encoder.checkpoint_activations()
        self.tuned = spec.accelerate and runtime.has_graphs
        self.wants_compiling = self.tuned and spec.steps >= COMPILE_FROM
        self.compile_seconds: float | None = None  # once compiling has worked
        # Recomputing activations saves the generator's state, which a capture forbids.
        graphed = self.tuned and not spec.checkpoint_activations
        self.graph = Graphed(self._on_this_rank, only_thread=True) if graphed else None

    def __call__(self, index: int, batch: Batch, draws: Draws, seed: int) -> Log:
        """Take step `index`. `seed` decides dropout. The results stay on the device."""
        batch, draws = self.runtime.send((batch, draws))
        self.ema_decay.fill_(self.spec.ema_decay(index))
        self.optimiser.schedule(self.spec.lr_factor(index))
        with tuning_convolutions(self.tuned):
            if self.wants_compiling:
                self._compile(batch, draws)
            self.runtime.seed(seed)
            log = (self.graph or self._on_this_rank)(batch, draws)
        if dist.is_initialized():
            dist.all_reduce(self.optimiser.gradient.div_(dist.get_world_size()))
            self.optimiser.step()
        return log

    def _on_this_rank(self, batch: Batch, draws: Draws) -> Log:
        """All that needs no other rank, which is what a CUDA graph holds."""
        if batch.target is not None:
            self.teacher_masters.follow(self.masters, self.ema_decay)
        self.optimiser.forget_gradients()  # a failed capture may have left some
        logs: list[Log] = []
        for part in self._parts(batch, draws):
            logs.append(self.step(*part))
            self.optimiser.collect_gradients(add=len(logs) > 1)
        log = logs[0]
        if len(logs) > 1:
            self.optimiser.gradient /= len(logs)
            log = {name: torch.stack([each[name] for each in logs]).mean(0) for name in log}
        if not dist.is_initialized():
            self.optimiser.step()
        return log

    def _parts(self, batch: Batch, draws: Draws) -> list[tuple[Batch, Draws]]:
        def part(images: slice) -> tuple[Batch, Draws]:
            return tree_map_only(torch.Tensor, lambda x: x[images], batch), part_of(draws, images)

        size = len(batch.source.image) // self.spec.accumulate
        return [part(slice(n * size, (n + 1) * size)) for n in range(self.spec.accumulate)]

    def _compile(self, batch: Batch, draws: Draws) -> None:
        self.wants_compiling, start = False, time.perf_counter()
        if try_compiling(self.step, *self._parts(batch, draws)[0]):
            self.runtime.wait()
            self.compile_seconds = time.perf_counter() - start
        self.runtime.release()  # the graph's stream could not reuse this one's memory

    def stop_accelerating(self) -> None:
        """Take all further steps eagerly."""
        self.wants_compiling, self.graph = False, None
        uncompile(self.step)
        self.runtime.release()

    def weights(self) -> Tensors:
        """The student, whole and in float32."""
        weights = self.masters.state_dict() | self.frozen
        if self.spec.teacher_statistics:
            # The student's were gathered under the mask, and half of them on the source.
            teacher = self.step.teacher.network.state_dict()
            weights |= {name: teacher[name] for name in weights if ".running_" in name}
        return weights

    def _networks(self) -> Tensors:
        networks = {"student": self.masters, "teacher": self.teacher_masters}
        return {
            f"{role}.{name}": tensor
            for role, network in networks.items()
            for name, tensor in network.state_dict().items()
            if name not in self.frozen
        }

    def state(self) -> Tensors:
        """All that training changes."""
        return self._networks() | moments(self.optimiser.adamw)

    def restore(self, state: Tensors) -> None:
        """Call it while no graph is replayed, since Adam's moments move."""
        for name, tensor in self._networks().items():
            tensor.copy_(state[name])
        self.masters.publish()
        self.teacher_masters.publish()
        restore_moments(self.optimiser.adamw, state)


def _masters(step: Step, dtype: torch.dtype) -> tuple[Masters, Masters]:
    """The student's and the teacher's, laid out alike."""
    student = step.student
    names = [name for name, weight in student.named_parameters() if weight.requires_grad]
    # A head's own loss runs outside autocast, and may use the head's layers.
    has_own_loss = type(student.head).loss is not Head.loss
    exempt = {name for name in names if has_own_loss and name.startswith("head.")}
    teacher = step.teacher.network
    return Masters(student, names, dtype, exempt), Masters(teacher, names, dtype, exempt)
