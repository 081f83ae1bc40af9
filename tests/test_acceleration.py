"""The trainer's ways to be fast, and what it does when they fail.

Those that take `device` run on a GPU too. On the CPU they use a stand-in for CUDA graphs.
"""

import gc
import os
import subprocess
from pathlib import Path

import pytest
import torch
from torch import nn

import micdrop
from benchmarks import toy
from benchmarks.operations import operations
from micdrop import cli
from micdrop.adaptation import step, trainer
from micdrop.adaptation.losses import LOSSES, dice
from micdrop.adaptation.trainer import Trainer
from micdrop.errors import warn_once
from micdrop.kernels import graphs
from micdrop.networks.heads import HEADS, DeepLabV2Head
from micdrop.networks.mit import DropPath
from micdrop.pipeline.engine.history import read_records
from micdrop.runtime import Runtime
from tests import cuda_graphs
from tests.commands import call, options, train
from tests.test_method import EVERYTHING, setting

STEPS = graphs.Graphed.EAGER_CALLS + 3


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    warn_once.cache_clear()
    if request.param == "cpu":
        cuda_graphs.pretend(monkeypatch)
    yield request.param
    torch.compiler.reset()


def trained(store, device, *overrides, precision="float32"):
    spec, sampler, student = setting(store, f"micdrop.steps={STEPS}", *overrides)
    learner = Trainer(student, spec, Runtime.choose(device, precision))
    logs = [learner(index, *sampler(index)[:3]) for index in range(STEPS)]
    return learner, [float(log["mixed_loss"]) for log in logs]


def assert_as_eager(learner, losses, store, device, *overrides, precision="float32"):
    eager, expected = trained(store, device, *overrides, "accelerate=false", precision=precision)
    if device == "cpu":
        torch.testing.assert_close(learner.state(), eager.state(), rtol=0, atol=0)
    # A GPU adds in no fixed order, and Adam magnifies that.
    assert losses == pytest.approx(expected, rel=0 if device == "cpu" else 0.02)


def without_dropout(student):
    for module in student.modules():
        if isinstance(module, DropPath):
            module.kept.fill_(1)
        if isinstance(module, nn.Dropout2d):
            module.p = 0
    return student


def test_the_papers_step_takes_at_most_3500_operations():
    assert 1000 < operations("gta-cityscapes/daformer", ours=True) <= 3500


@pytest.mark.parametrize(
    ("phase", "encoder", "calls"),
    [("baseline", "mit-tiny", 1), ("micdrop", "mit-tiny", 1), ("micdrop", "conv-tiny", 6)],
)
def test_encoding_the_passes_together_changes_nothing(store, monkeypatch, phase, encoder, calls):
    def learned():
        overrides = *EVERYTHING, f"micdrop.encoder.name={encoder}"
        overrides += ("micdrop.beside_baseline=true",) * (encoder == "conv-tiny")  # RGB learns too
        spec, sampler, student = setting(store, *overrides, phase=phase)
        learner, seen = step.Step(without_dropout(student), spec.objective), []
        student.encoders[-1].register_forward_hook(lambda *_: seen.append(1))
        log = learner(*sampler(0)[:2])
        gradients = [weight.grad for weight in student.parameters() if weight.requires_grad]
        return len(seen), (log, gradients, learner.state_dict())

    count, together = learned()
    for module in ("adaptation.step", "networks.views"):
        monkeypatch.setattr(f"micdrop.{module}.mixes_images", lambda encoder: True)
    count_apart, apart = learned()
    assert (count, count_apart) == (calls, 6)  # three passes, at two scales
    torch.testing.assert_close(together, apart, rtol=1e-3, atol=1e-4)


def test_bf16_weights_follow_float32_masters_and_resume_exactly(store):
    learner, _ = trained(store, "cpu", precision="bf16")
    saved, working = learner.weights(), learner.student.head.conv_seg.weight
    assert {each.dtype for each in saved.values()} == {torch.float32, torch.int64}
    assert torch.equal(saved["head.conv_seg.weight"].bfloat16(), working)
    assert not torch.equal(saved["head.conv_seg.weight"], working.float())

    spec, sampler, student = setting(store, f"micdrop.steps={STEPS}")
    resumed = Trainer(student, spec, learner.runtime)
    resumed.restore(learner.state())
    for each in (learner, resumed):
        each(STEPS - 1, *sampler(0)[:3])
    torch.testing.assert_close(resumed.state(), learner.state(), rtol=0, atol=0)


def test_a_heads_own_loss_can_use_its_layers_under_bf16(store, monkeypatch):
    class Penalised(DeepLabV2Head):
        def loss(self, *arguments):
            probe = self.conv_seg[0](torch.ones(1, self.conv_seg[0].in_channels, 1, 1))
            return super().loss(*arguments) + 100 + probe.square().mean()

    monkeypatch.setitem(HEADS, "penalised", Penalised)
    assert min(trained(store, "cpu", "head.name=penalised", precision="bf16")[1]) > 100


def test_accumulating_averages_the_gradients_of_the_parts(store):
    overrides = *EVERYTHING, "self_training.recolour_source=true", "accumulate=2"
    spec, sampler, student = setting(store, *overrides)
    batch, draws, seed, ids = sampler(0)
    assert len(batch.source.image) == 4 and len(ids) == 8
    learner = Trainer(student, spec, Runtime.choose("cpu", "float32"))
    log, parts = learner(0, batch, draws, seed), learner._parts(batch, draws)
    for field in (lambda b, d: b.target.image, lambda b, d: d.mixed.colour.lighting.grain):
        assert torch.equal(torch.cat([field(*part) for part in parts]), field(batch, draws))

    twin = learner.runtime.place(step.Step(setting(store, *overrides)[2], spec.objective))
    learner.runtime.seed(seed)
    losses = [twin(*part)["mixed_loss"] for part in parts]
    torch.testing.assert_close(log["mixed_loss"], sum(losses) / 2)
    for ours, theirs in zip(student.parameters(), twin.student.parameters(), strict=True):
        if theirs.requires_grad:
            torch.testing.assert_close(learner.optimiser.gradient_of[ours], theirs.grad / 2)
    assert {float(each["step"]) for each in learner.optimiser.adamw.state.values()} == {1}


@pytest.mark.parametrize(
    ("precision", "overrides"), [("bf16", ("accumulate=2",)), ("float32", EVERYTHING)]
)
def test_a_replay_takes_the_whole_step(store, device, precision, overrides):
    """With AdamW and the teacher's update, whose rates change at every step."""
    overrides = *overrides, "self_training.teacher=0.99"
    learner, losses = trained(store, device, *overrides, precision=precision)
    assert learner.graph.replays
    assert_as_eager(learner, losses, store, device, *overrides, precision=precision)


def test_a_failed_capture_is_said_once_and_training_goes_on(store, device, monkeypatch, caplog):
    def reads_a_value(seen):  # in the second pass, when the first has left gradients
        return dice(seen) * (seen.name == "source" or seen.weight.max().item())

    monkeypatch.setitem(LOSSES, "impure", reads_a_value)
    learner, losses = trained(store, device, "losses.impure=1")
    assert not learner.graph.replays
    assert_as_eager(learner, losses, store, device, "losses.impure=1")
    trained(store, device, "losses.impure=1")  # as the next phase would
    assert caplog.text.count("Capturing a CUDA graph failed") == 1
    assert "synchronizing" in caplog.text
    assert trained(store, device)[0].graph.replays  # the failure has left nothing broken


def test_failed_compiling_is_said_once_and_training_goes_on(store, device, monkeypatch, caplog):
    """It fails in the backward pass, by when BatchNorm has counted the batch."""
    from torch._dynamo.backends.common import aot_autograd

    def no_compiler(*_):
        raise RuntimeError("Failed to find C compiler.")

    def compile_head(network, **_):
        backend = aot_autograd(fw_compiler=lambda graph, _: graph, bw_compiler=no_compiler)
        network.student.head.compile(backend=backend)

    monkeypatch.setattr(trainer, "COMPILE_FROM", 1)
    monkeypatch.setattr(graphs, "compile_blocks", compile_head)
    learner, losses = trained(store, device)
    assert learner.compile_seconds is None and learner.graph.replays
    assert caplog.text.count("Compiling failed") == 1 and "find C compiler" in caplog.text
    assert_as_eager(learner, losses, store, device)


@pytest.mark.gpu
def test_deleting_another_graph_leaves_the_steps_graph_whole(store):
    """As each validation does with its model's."""
    spec, sampler, student = setting(store, f"micdrop.steps={STEPS}")
    learner, losses = Trainer(student, spec, Runtime.choose("cuda", "float32")), []
    for index in range(STEPS):
        losses.append(float(learner(index, *sampler(index)[:3])["mixed_loss"]))
        other = graphs.Graphed(nn.Linear(256, 256).cuda().requires_grad_(False))
        for _ in range(STEPS):
            other(torch.ones(256, 256, device="cuda"))
        assert other.replays
        del other
        gc.collect()
        torch.cuda.empty_cache()
    assert learner.graph.replays
    assert_as_eager(learner, losses, store, "cuda")


def test_convolutions_are_tuned_for_the_step_alone(store, device):
    spec, sampler, student = setting(store, f"micdrop.steps={STEPS}")
    learner, seen = Trainer(student, spec, Runtime.choose(device, "float32")), set()
    student.head.register_forward_hook(lambda *_: seen.add(torch.backends.cudnn.benchmark))
    learner(0, *sampler(0)[:3])
    assert seen == {True} and not torch.backends.cudnn.benchmark


def test_full_shared_memory_stops_training_with_a_cure(store, monkeypatch):
    def fail(storage):
        raise RuntimeError("unable to allocate shared memory: No space left on device")

    monkeypatch.setattr(torch.UntypedStorage, "_share_fd_cpu_", fail, raising=True)
    train(store, "run", "baseline.steps=2", "micdrop.steps=0", "workers=1", fails=["--shm-size"])


@pytest.mark.gpu
def test_a_machine_without_a_c_compiler_still_trains(store, tmp_path):
    lacking = dict.fromkeys(("CC", "CXX"), str(tmp_path / "absent"))
    caches = dict.fromkeys(("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), str(tmp_path / "cache"))
    arguments = options(store, "baseline.steps=2000", "micdrop.steps=0")
    command = toy.command("micdrop-train", *arguments, "--device", "cuda", "--dry-run")
    said = subprocess.run(
        command, env=os.environ | lacking | caches, capture_output=True, text=True
    )
    assert said.stderr.count("Compiling failed") == 1, said.stderr
    assert "a replayed step agrees" in said.stdout and said.returncode == 0


def test_the_dry_run_compares_a_replay_with_an_eager_step(store, device, monkeypatch):
    monkeypatch.setattr(trainer, "COMPILE_FROM", 1)
    if device == "cpu":  # real compiling would take minutes
        monkeypatch.setattr(graphs, "compile_blocks", lambda *_, **__: None)
    arguments = options(store, "baseline.steps=0", "source_only.steps=50", "micdrop.steps=0")
    said = call(cli.train.main, *arguments, "--device", device, "--dry-run").stdout
    print(said)  # for `make gpu`
    assert "compiling" in said and "source_only: a replayed step agrees" in said


def test_the_dry_run_notices_a_replay_that_differs(store, monkeypatch):
    cuda_graphs.pretend(monkeypatch)
    monkeypatch.setattr(cuda_graphs.Graph, "replay", lambda self: None)
    settings = {"baseline.steps": STEPS, "micdrop.steps": 0}
    (cost,) = micdrop.dry_run("tiny", source=store, target=store, settings=settings, device="cpu")
    assert not cost.replay.agrees and cost.replay.update == pytest.approx(1)
    assert "accelerate=false" in cli.train.cost_table([cost])


def test_accumulate_is_a_setting_of_a_run(store):
    train(store, "run", "baseline.steps=2", "micdrop.steps=0", "accumulate=3", "batch=1")
    assert [record["step"] for record in read_records(Path("run/metrics.jsonl"))] == [1, 2]
    train(store, "run", "baseline.steps=2", "micdrop.steps=0", "batch=1", fails=["accumulate"])
