"""Where and how networks run: device, precision and compilation, applied from outside."""

import ctypes
import gc
import platform
import resource
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from micdrop.errors import look_up

M = TypeVar("M", bound=nn.Module)
T = TypeVar("T")


def _gains_from_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # Emulated bf16 is several times slower than float32, so ask for the instructions.
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Runtime":
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        gpus = ["cuda"] * torch.cuda.is_available()
        gpus += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        chosen = look_up({name: torch.device(name) for name in ["cpu", *gpus]}, device, "device")
        if chosen.index is not None:
            torch.cuda.set_device(chosen)  # streams, graphs and seeds follow the current device
        best = torch.bfloat16 if _gains_from_bf16(chosen) else torch.float32
        dtypes = {"auto": best, "bf16": torch.bfloat16, "float32": torch.float32}
        return cls(chosen, look_up(dtypes, precision, "precision"))

    def __str__(self) -> str:
        return f"{self.device}, {'bf16' if self.dtype == torch.bfloat16 else 'float32'}"

    def autocast(self) -> torch.autocast:
        enabled = self.dtype != torch.float32
        return torch.autocast(self.device.type, torch.bfloat16, enabled=enabled)

    def place(self, network: M) -> M:
        """Move `network` to the device, channels last."""
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def send(self, tensors: T) -> T:
        """Move nested tensors to the device without waiting for it."""
        return tree_map_only(torch.Tensor, lambda x: x.to(self.device, non_blocking=True), tensors)

    def seed(self, seed: int) -> None:
        """Seed the generator that dropout draws from."""
        (torch.cuda if self.device.type == "cuda" else torch.default_generator).manual_seed(seed)

    def wait(self) -> None:
        """Let the device finish, before reading a clock."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def release(self) -> None:
        """Hand back the GPU memory of finished work, its graphs' too, and count the peak anew."""
        if self.device.type == "cuda":
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self.device)

    def peak_bytes(self) -> int:
        """The most memory held so far: the GPU's, or on a CPU this process's."""
        if self.device.type == "cuda":
            return torch.cuda.max_memory_reserved(self.device)
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return resident if platform.system() == "Darwin" else 1024 * resident

    def cast_frozen(self, network: nn.Module) -> None:
        """Cast the matrices that never train once, which autocast would do at every call."""
        for module in network.modules():
            if isinstance(module, nn.Linear | nn.Conv2d) and not module.weight.requires_grad:
                module.to(self.dtype)


def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back, only to fault them in again at the next step.

    This changes the whole process, so the commands call it and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)
