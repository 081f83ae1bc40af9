"""Attention as two matrix products, which on a CPU beat torch's fused kernel."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from micdrop.kernels.onednn import linear

SCORES_AT_ONCE = 2**21  # so that memory does not grow with the square of the image
FEW_SCORES = 2**16  # below this, a call for each head costs more than it gains


def _queries_at_once(keys: int) -> int:
    return max(256, SCORES_AT_ONCE // keys)


def explicit_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """For bf16, on (B, heads, tokens, d). A call takes several heads, or a part of one."""
    if q.ndim < 3 or q.shape[:-2] != k.shape[:-2]:
        return F.scaled_dot_product_attention(q, k, v)
    heads = max(1, SCORES_AT_ONCE // (q.shape[-2] * k.shape[-2]))
    groups = (x.flatten(0, -3).split(heads) for x in (q, k * q.shape[-1] ** -0.5, v))
    mixed = [
        ((part @ keys.mT).softmax(-1) @ values).flatten(0, 1)
        for queries, keys, values in zip(*groups, strict=True)
        for part in queries.split(_queries_at_once(k.shape[-2]), dim=1)
    ]
    return torch.cat(mixed).view(*q.shape[:-1], -1)


def attention_by_head(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """For float32, on the same. Keys and values serve as the weights of linear layers."""
    if q.ndim < 3 or q.shape[-2] * k.shape[-2] < FEW_SCORES or q.shape[:-2] != k.shape[:-2]:
        return F.scaled_dot_product_attention(q, k, v)
    heads = (x.flatten(0, -3).contiguous() for x in (q, k * q.shape[-1] ** -0.5, v))
    mixed = [
        linear(linear(part, keys).softmax(-1), values.T)
        for queries, keys, values in zip(*heads, strict=True)
        for part in queries.split(_queries_at_once(len(keys)))
    ]
    return torch.cat(mixed).view(*q.shape[:-1], -1)


def _all_off(options: dict[str, Any]) -> bool:
    """Whether a call has no mask, dropout, causality or scale of its own."""
    return not any(torch.is_tensor(option) or option for option in options.values())


class _Explicit(TorchFunctionMode):
    def __init__(self, attend: Callable[..., Tensor]) -> None:
        super().__init__()
        self.attend = attend

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if func is F.scaled_dot_product_attention and len(args) == 3 and _all_off(options):
            return self.attend(*args)
        return func(*args, **options)


@cache
def with_explicit_attention(
    layer: type[nn.Module], attend: Callable[..., Tensor] | None = None
) -> type[nn.Module]:
    """The fast form of any layer that calls torch's fused attention, ours or timm's."""

    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        with _Explicit(attend or explicit_attention):
            return layer.forward(self, *args, **kwargs)

    return type("ExplicitAttention", (layer,), {"forward": forward, "__module__": __name__})
