"""Label files to train ids."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

import cv2
import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from micdrop.config import IGNORE, MAX_CLASSES, Byte, Class, Config
from micdrop.errors import InputError, first_few
from micdrop.images import read_values

UNDECLARED = 254  # no class has this train id
CHANNELS = ("red", "green", "blue")

Value = Annotated[int, Field(ge=0, le=65_535)] | tuple[Byte, Byte, Byte]
Values = Annotated[
    tuple[Value, ...],
    BeforeValidator(lambda values: [values] if isinstance(values, str | int) else values or []),
]


class LabelledClass(Class):
    values: Values = ()  # ids or [r, g, b] colours; several merge into this class


def pack(colours: np.ndarray) -> np.ndarray:
    """(..., 3) colours as one integer each."""
    red, green, blue = np.moveaxis(colours.astype(np.int32), -1, 0)
    return red << 16 | green << 8 | blue


def unpack(colour: int) -> list[int]:
    return [colour >> 16, colour >> 8 & 255, colour & 255]


class LabelTable(Config):
    classes: tuple[LabelledClass, ...] = Field((), max_length=MAX_CLASSES)
    ignore: Values = ()
    label_channel: Literal["red", "green", "blue"] | None = None

    @model_validator(mode="after")
    def _each_once(self) -> Self:
        names = [entry.name for entry in self.classes]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"Two classes are named '{name}'. List their values in one.")
        owners: dict[object, str] = dict.fromkeys(self.ignore, "ignore")
        for entry in self.classes:
            for value in entry.values:
                if owners.setdefault(value, f"'{entry.name}'") != f"'{entry.name}'":
                    shown = list(value) if isinstance(value, tuple) else value
                    raise ValueError(
                        f"The value {shown} belongs to both {owners[value]} and '{entry.name}'."
                    )
        return self

    @property
    def plain_classes(self) -> tuple[Class, ...]:
        """Without their values. One given by colour is shown in that colour."""
        return tuple(
            Class(
                name=entry.name,
                thing=entry.thing,
                color=entry.color or next((v for v in entry.values if isinstance(v, tuple)), None),
            )
            for entry in self.classes
        )

    @cached_property
    def train_ids(self) -> dict[int | tuple[int, int, int], int]:
        declared = {v: index for index, entry in enumerate(self.classes) for v in entry.values}
        return declared | dict.fromkeys(self.ignore, IGNORE)

    def read(self, path: Path) -> np.ndarray:
        """(H, W) uint8 train ids."""
        ids = {value: to for value, to in self.train_ids.items() if isinstance(value, int)}
        colours = {value: to for value, to in self.train_ids.items() if isinstance(value, tuple)}
        by_id = any(to != IGNORE for to in ids.values())
        values = read_values(path, palette_as_colours=not by_id)
        if values.ndim == 3 and self.label_channel:
            values = values[..., CHANNELS.index(self.label_channel)]
        elif values.ndim == 3 and not colours:
            if (values != values[..., :1]).any():
                raise InputError(
                    f"{path} is in colour, but the classes' values are ids. Give them as "
                    "[r, g, b], or name the channel that holds the ids as label_channel."
                )
            values = values[..., 0]
        elif values.ndim == 2 and not by_id:
            values = np.repeat(values[..., None], 3, axis=-1)
        if values.dtype.kind == "f" or values.min() < 0 or values.max() > 65_535:
            raise InputError(f"{path} does not hold label ids, which are 0 to 65535.")

        in_colour = values.ndim == 3
        if in_colour and values.dtype != np.uint8:
            raise InputError(f"{path} has 16-bit channels: name the ids' one as label_channel.")
        table = np.full(2**24 if in_colour else 2**16, UNDECLARED, np.uint8)
        if in_colour:
            values = pack(values)
            table[pack(np.array([*colours]))] = [*colours.values()]
        else:
            table[[*ids]] = [*ids.values()]
        label = cv2.LUT(values, table[:256]) if values.dtype == np.uint8 else table[values]
        if strange := np.unique(values[label == UNDECLARED]).tolist():
            listed = first_few(map(unpack, strange) if in_colour else strange)
            raise InputError(
                f"{path} has the value {listed}, which no class declares. "
                "Add it to a class's values, or to ignore."
            )
        return label
