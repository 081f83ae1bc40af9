"""The table of encoders."""

import importlib
from pathlib import Path

from micdrop.config import Config
from micdrop.errors import InputError, unknown
from micdrop.files import expand
from micdrop.networks import mit
from micdrop.networks.encoder import Encoder

# Named by module and class, since importing timm takes seconds that a MiT does not need.
ENCODERS = {
    **dict.fromkeys(mit.SIZES, "mit.MiT"),
    **dict.fromkeys(["dinov2-s", "dinov2-b", "dinov2-l"], "timm_encoders.DINOv2"),
    "resnet101-v1c": "timm_encoders.ResNetV1c",
}


class EncoderConfig(Config):
    name: str  # from the table, or any convolutional network of timm
    weights: str | None = "pretrained"  # or a path; None starts from random weights
    frozen: bool = False

    def initialise(self, encoder: Encoder) -> Path | None:
        """Give `encoder` its starting weights, and return the file that they came from."""
        if self.weights is None:
            return None
        named = self.weights == "pretrained"
        path = encoder.download() if named else expand(self.weights)
        encoder.load_pretrained(path)
        return path


def build_encoder(name: str) -> Encoder:
    if name not in ENCODERS and not importlib.import_module("timm").is_model(name):
        raise InputError(unknown("encoder", name, ENCODERS) + " timm's names work too.")
    module, kind = ENCODERS.get(name, "timm_encoders.Convolutional").split(".")
    return getattr(importlib.import_module(f"micdrop.networks.{module}"), kind)(name)
