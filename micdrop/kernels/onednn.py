"""Matrix products and fused convolutions through oneDNN, on an x86 CPU.

torch gives float32 products to MKL, which runs at half of oneDNN's rate on AMD's AVX-512 cores.
In bf16 the direct call saves a pass over the output, in which torch first writes the bias.
"""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from micdrop.networks.layers import to_map, to_tokens
from micdrop.networks.mit import MixFFN

TYPICAL_ROWS = 1024  # oneDNN lays a weight out for one number of rows; any other works too
FEW_PRODUCTS = 2**22  # multiplications; below this, the call costs more than it gains


@cache
def _has_kernels(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    return dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def is_available(dtype: torch.dtype) -> bool:
    return not torch.compiler.is_exporting() and _has_kernels(dtype)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _autocast(x: Tensor) -> Tensor:
    return x.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else x


class _Linear(torch.autograd.Function):
    """On (rows, inputs). oneDNN reads a transposed weight in place, but copies a transposed x."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return _linear(x, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), grad = context.saved_tensors, grad.contiguous()
        for_x, for_weight, for_bias = context.needs_input_grad
        return (
            _linear(grad, weight.T) if for_x else None,
            outer_products(grad, x) if for_weight else None,
            grad.sum(0) if for_bias else None,
        )


def outer_products(a: Tensor, b: Tensor) -> Tensor:
    """a' b, copying the narrower of the two."""
    if a.dtype != torch.float32 or not is_available(a.dtype):
        return a.T @ b
    return _linear(a.T, b.T) if a.shape[1] <= b.shape[1] else _linear(b.T, a.T).T


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `F.linear`, with its gradients."""
    x = _autocast(x)
    if x.numel() * len(weight) < FEW_PRODUCTS or not is_available(x.dtype):
        return F.linear(x, weight, bias)
    rows = x.reshape(-1, x.shape[-1]).contiguous()
    product = _Linear.apply(rows, weight.to(x.dtype), None if bias is None else bias.to(x.dtype))
    return product.view(*x.shape[:-1], -1)


class DirectLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class PointwiseConv(nn.Conv2d):
    """A 1x1 convolution as a linear layer. On one thread torch would give float32 ones to MKL."""

    @staticmethod
    def suits(conv: nn.Conv2d) -> bool:
        geometry = conv.kernel_size, conv.stride, conv.padding, conv.groups
        return geometry == ((1, 1), (1, 1), (0, 0), 1)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 4 or not x.is_contiguous(memory_format=torch.channels_last):
            return super().forward(x)
        return to_map(linear(to_tokens(x), self.weight.flatten(1), self.bias))


class PackedLinear(nn.Linear):
    """For a weight that never changes: keeps it in oneDNN's own layout, from the first call on."""

    packed: tuple[Tensor, Tensor | None] | None = None

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad:  # something before this layer learns
            return linear(x, self.weight, self.bias)
        return self.packed_product(x)

    def packed_product(self, x: Tensor, activation: str = "none", algorithm: str = "") -> Tensor:
        x = _autocast(x)
        if self.packed is None or self.packed[0].dtype != x.dtype:
            weight = torch.ops.mkldnn._reorder_linear_weight(self.weight.to(x.dtype), TYPICAL_ROWS)
            self.packed = weight, None if self.bias is None else self.bias.to(x.dtype)
        return torch.ops.mkldnn._linear_pointwise(x, *self.packed, activation, [], algorithm)


class FusedMixFFN(MixFFN):
    """Where no gradient is needed, the convolution applies the GELU to what it has in registers."""

    def forward(self, x: Tensor) -> Tensor:
        conv = self.dwconv
        if torch.is_grad_enabled() and any(t.requires_grad for t in (x, *self.parameters())):
            return super().forward(x)
        hidden, ones = to_map(self.fc1(x)), [1, 1]
        assert conv.bias is not None
        weights = conv.weight.to(hidden.dtype), conv.bias.to(hidden.dtype)
        hidden = torch.ops.mkldnn._convolution_pointwise(
            hidden, *weights, ones, ones, ones, conv.groups, "gelu", [], "none"
        )
        return self.fc2(to_tokens(hidden))
