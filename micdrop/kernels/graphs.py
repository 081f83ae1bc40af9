"""On a GPU a step costs what its kernel launches cost: fuse the kernels, then replay them.

Either can fail on a user's machine or network. The work then goes on without it.
"""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

from micdrop.errors import warn_once

# By class name, which covers timm's ViT blocks without importing timm.
REPEATED = {"Block", "Fusion", "DAFormerHead"}


def compile_blocks(network: nn.Module, **options: Any) -> None:
    """Compile the repeated blocks, not the whole, so that those of a stage share their kernels."""
    # A block is compiled for each stage, role (student, teacher, frozen) and HRDA batch.
    torch._dynamo.config.recompile_limit = 64
    for module in network.modules():
        if type(module).__name__ in REPEATED:
            module.compile(dynamic=False, **options)


def uncompile(network: nn.Module) -> None:
    for module in network.modules():
        module._compiled_call_impl = None


def try_compiling(step: nn.Module, *inputs: Any) -> bool:
    """Compile the blocks of a module that goes forward and backward, and say if that worked.

    Torch compiles on first use, so this is a call of `step` whose effects are undone.
    """
    buffers = [(buffer, buffer.clone()) for buffer in step.buffers()]
    try:
        compile_blocks(step, options={"fallback_random": True})  # dropout draws as it does eagerly
        step(*inputs)
    except Exception as error:  # a fault of the step's own comes again without compiling
        uncompile(step)
        warn_once(
            f"Compiling failed, so training goes on without it, more slowly: {_reason(error)}"
        )
        return False
    finally:
        step.zero_grad()
        for buffer, before in buffers:
            buffer.copy_(before)
    return True


def _reason(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).strip().splitlines()]
    # Dynamo's first line only names the backend, and ends in a colon.
    return next((line for line in lines if not line.endswith(":")), type(error).__name__)[:300]


@cache
def _side_stream(device: int) -> torch.cuda.Stream:
    """One for all graphs, since freed memory is reused only on the stream that took it."""
    return torch.cuda.Stream(device)


@contextmanager
def tuning_convolutions(wanted: bool) -> Iterator[None]:
    """cuDNN then times its algorithms at each new shape. That pays for crops, not for frames."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = before or wanted
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


@contextmanager
def _own_workspaces() -> Iterator[None]:
    """Has a capture take cuBLAS's workspaces from the graph's own memory.

    Deleting any graph frees those of its stream, which the others would go on writing to.
    """
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


@contextmanager
def _refusing_to_synchronise() -> Iterator[None]:
    """Torch then raises at an `.item()` before CUDA sees it, so the capture can still end well."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


class Graphed:
    """Calls a function of fixed-shape CUDA tensors eagerly at first, then as a CUDA graph.

    Every call takes effect exactly once: the capture itself computes nothing. If it fails, the
    calls stay eager.
    """

    EAGER_CALLS = 3  # which pick algorithms, and let lazy state be made

    def __init__(self, function: Callable[..., Any], only_thread: bool = False) -> None:
        """`only_thread` promises that no other thread waits for the GPU meanwhile."""
        self.function, self.only_thread = function, only_thread
        self.calls = 0
        self.stream = _side_stream(torch.cuda.current_device())
        self.graph: torch.cuda.CUDAGraph | None = None
        self.inputs: Any = None
        self.outputs: Any = None

    @property
    def replays(self) -> bool:
        return self.graph is not None

    def __call__(self, *inputs: Any) -> Any:
        self.calls += 1
        if self.inputs is None:
            self.inputs = tree_map_only(torch.Tensor, torch.clone, inputs)
        for static, fresh in zip(tree_leaves(self.inputs), tree_leaves(inputs), strict=True):
            if isinstance(static, torch.Tensor):
                static.copy_(fresh)

        if self.calls == self.EAGER_CALLS + 1:
            self.graph = self._capture()
        if self.graph is not None:
            self.graph.replay()
        else:
            # On the capture's stream, since autograd remembers the stream of each gradient.
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.outputs = self.function(*self.inputs)
            torch.cuda.current_stream().wait_stream(self.stream)
        return tree_map_only(torch.Tensor, torch.clone, self.outputs)

    def _capture(self) -> torch.cuda.CUDAGraph | None:
        gc.collect()  # an old graph that is freed during a capture aborts it
        graph = torch.cuda.CUDAGraph()
        try:
            with (
                _own_workspaces(),
                torch.cuda.stream(self.stream),  # a capture that fails does not switch back
                # The loader's thread goes on pinning memory, which the default mode forbids.
                torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"),
                _refusing_to_synchronise() if self.only_thread else nullcontext(),
            ):
                self.outputs = self.function(*self.inputs)
            return graph
        except Exception as error:
            reason = _reason(error.__context__ or error)  # ending a broken capture raises anew
        warn_once(
            f"Capturing a CUDA graph failed, so the work goes on without, more slowly: {reason}"
        )
        graph.reset()
        gc.collect()
        torch.cuda.empty_cache()
        return None
