"""A few steps of each phase and a few scored frames, to learn what a run would cost."""

import os
import time
from typing import NamedTuple

import numpy as np
import torch

from micdrop.adaptation.trainer import Trainer
from micdrop.files import StrPath
from micdrop.inference.model import Model
from micdrop.kernels.graphs import Graphed
from micdrop.pipeline.engine import ranks
from micdrop.pipeline.engine.loader import stream
from micdrop.pipeline.engine.loop import StepInputs
from micdrop.pipeline.progress import bar
from micdrop.pipeline.scoring.models import labelled_rows, stored_frame
from micdrop.pipeline.training.assessment import shown
from micdrop.pipeline.training.crops import Sampler
from micdrop.pipeline.training.domains import Domains
from micdrop.pipeline.training.inputs import check_inputs
from micdrop.pipeline.training.loading import load_manifest
from micdrop.pipeline.training.phases import Phase, resolve
from micdrop.pipeline.training.students import new_student
from micdrop.pipeline.training.train import Settings, Stores, overrides_of
from micdrop.runtime import Runtime


class Replay(NamedTuple):
    """How far a step replayed as a CUDA graph is from an eager one, relative to that."""

    loss: float
    gradient: float  # of all weights, by the L2 norm
    update: float  # likewise

    @property
    def agrees(self) -> bool:
        """Wide limits, since compiled kernels round bf16 at other places than eager ones."""
        return self.loss < 0.03 and self.gradient < 0.5 and self.update < 0.5


class Cost(NamedTuple):
    phase: str
    steps: int
    parameters: int
    trained: int
    peak_bytes: int  # of the GPU; on a CPU, of the process so far
    seconds_per_step: float
    scoring_seconds: float  # for all of val
    compile_seconds: float | None = None  # None if nothing was compiled
    replay: Replay | None = None  # None if no graph was replayed

    @property
    def seconds(self) -> float:
        once = self.scoring_seconds + (self.compile_seconds or 0)
        return self.steps * self.seconds_per_step + once


def dry_run(
    manifest: StrPath,
    *,
    source: Stores | None = None,
    target: Stores | None = None,
    settings: Settings = (),
    device: str = "auto",
    precision: str = "auto",
) -> list[Cost]:
    """Try what `train` would do with these arguments, and write nothing."""
    recipe = load_manifest(os.fspath(manifest), overrides_of(source, target, settings))
    runtime = ranks.join(device, precision)
    domains = Domains(recipe)
    phases = resolve(recipe, domains)
    with runtime.own_generator():
        check_inputs(phases, domains)
        return [_try_phase(phase, domains, runtime) for phase in phases]


def _try_phase(phase: Phase, domains: Domains, runtime: Runtime) -> Cost:
    runtime.release()
    student, _ = new_student(phase.student)
    parameters = sum(weight.numel() for weight in student.parameters())
    if phase.checkpoint:
        scoring = _time_scoring(Model(phase.card, student.state_dict(), runtime), domains)
        return Cost(phase.name, 0, parameters, 0, runtime.peak_bytes(), 0.0, scoring)

    trainer = Trainer(student, phase.trainer, runtime)
    sampler = Sampler(phase.crops, domains, ranks.rank())
    # The first steps are slow: they allocate, and on a GPU compile and capture.
    steps = range(min(phase.loop.steps, Graphed.EAGER_CALLS + 9 if runtime.has_graphs else 3))
    step_seconds = _time_steps(phase, steps, sampler, trainer)
    scoring = _time_scoring(Model(phase.card, trainer.weights(), runtime), domains)
    return Cost(
        phase.name,
        phase.loop.steps,
        parameters,
        sum(weight.numel() for weight in student.parameters() if weight.requires_grad),
        runtime.peak_bytes(),
        step_seconds,
        scoring,
        trainer.compile_seconds,
        _compare_replay(trainer, steps[-1], sampler(0)),
    )


def _time_steps(phase: Phase, steps: range, sampler: Sampler, trainer: Trainer) -> float:
    runtime = trainer.runtime
    clock = [time.perf_counter()]
    with stream(sampler, steps, phase.loop.workers, runtime) as loader:
        for step, inputs in enumerate(bar(loader, total=len(steps), desc=phase.name, unit="step")):
            trainer(step, inputs.batch, inputs.draws, inputs.seed)
            runtime.wait()
            clock.append(time.perf_counter())
    return float(np.diff(clock)[len(steps) // 2 :].mean())


def _compare_replay(trainer: Trainer, index: int, inputs: StepInputs) -> Replay | None:
    """Takes one step twice from the same state: replayed, then with no graph and no compiling."""
    if not ranks.agree(trainer.graph is not None and trainer.graph.replays):
        return None
    state = {name: tensor.to("cpu", copy=True) for name, tensor in trainer.state().items()}
    before = trainer.masters.flat.to("cpu", copy=True)

    def take() -> tuple[torch.Tensor, ...]:
        log = trainer(index, inputs.batch, inputs.draws, inputs.seed)
        loss = torch.stack([log[name] for name in log if name.endswith("loss")]).sum()
        gradient = trainer.optimiser.gradient.to("cpu", copy=True)
        return loss.cpu(), gradient, trainer.masters.flat.cpu() - before

    replayed = take()
    trainer.stop_accelerating()
    trainer.restore(state)
    pairs = zip(replayed, take(), strict=True)
    return Replay(*(float((a - b).norm() / b.norm().clamp(min=1e-30)) for a, b in pairs))


def _time_scoring(model: Model, domains: Domains) -> float:
    """Segments the smallest and the largest frame, whose sizes no crop has tried."""
    frames, _ = shown(domains)
    areas = frames.sizes[:, 1].prod(axis=1)
    repeats = Graphed.EAGER_CALLS + 2 if model.runtime.has_graphs else 1  # until it is replayed
    for row in (areas.argmin(), *[areas.argmax()] * repeats):
        start = time.perf_counter()
        model.segment(stored_frame(model, frames, int(row)))
    seconds = time.perf_counter() - start
    return seconds * sum(len(labelled_rows(val)) for val in domains.val) / ranks.count()
