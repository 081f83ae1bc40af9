"""A stand-in for CUDA graphs on the CPU, so that the code around them runs without a GPU.

Like the real thing, a capture leaves every tensor as it was and refuses to read a value, and a
replay repeats the recorded operations on the same memory with the same Python numbers.
"""

from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from micdrop.kernels import graphs
from micdrop.runtime import Runtime


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def memory(tensor):
    return tensor.untyped_storage().data_ptr()


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.before = [], {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("called a synchronizing CUDA operation")
        kwargs = kwargs or {}
        given = {memory(each): each.untyped_storage() for each in tensors((args, kwargs))}
        for address in given.keys() - self.before.keys():
            self.before[address] = given[address], given[address].clone()
        result = func(*args, **kwargs)
        made = [None if memory(each) in given else each for each in tensors(result)]
        self.operations.append((func, args, kwargs, made))
        return result

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, made in self.operations:
            for old, new in zip(made, tensors(func(*args, **kwargs)), strict=True):
                if old is not None:
                    old.data.copy_(new)

    def reset(self):
        self.operations.clear()


@contextmanager
def capture(graph, **_):
    try:
        with torch.random.fork_rng([]), graph:
            yield
    finally:
        for storage, values in graph.before.values():
            storage.copy_(values)


def pretend(monkeypatch):
    """Trainers on the CPU then accelerate as they would on a GPU."""
    monkeypatch.setattr(Runtime, "has_graphs", True)
    monkeypatch.setattr(Runtime, "backend", "cuda")
    monkeypatch.setattr(graphs, "_side_stream", Mock())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", Mock(), raising=False)
    for name in ("current_device", "current_stream", "get_sync_debug_mode", "set_sync_debug_mode"):
        monkeypatch.setattr(torch.cuda, name, Mock())
