"""MICDrop: domain-adaptive semantic segmentation with depth as a second input."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from micdrop.errors import InputError

if TYPE_CHECKING:
    from micdrop.model import Model

__all__ = ["InputError", "load"]


def load(path: str | os.PathLike[str], device: str = "auto", precision: str = "auto") -> Model:
    """Open a model file, or the final model of a run folder, ready to `predict`."""
    # Imported here so that `import micdrop`, and with it every --help, does not wait for torch.
    from micdrop.model import Model
    from micdrop.runtime import Runtime

    return Model.load(path, Runtime.choose(device, precision))
