"""Depth files of every usual kind, decoded to inverse depth."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, PositiveFloat

from micdrop.config import Config, Size
from micdrop.errors import InputError, first_few, look_up
from micdrop.images import read_values, resize

DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".pfm", ".npy", ".h5", ".hdf5", ".mat")
UNITS = {"depth": "1/m", "disparity": "px", "relative": "relative"}


class DepthEncoding(Config):
    """stored * scale + offset is metres, pixels of the file, or inverse depth of any scale."""

    quantity: Literal["depth", "disparity", "relative"]
    scale: PositiveFloat = 1.0
    offset: float = 0.0
    invalid: float | None = 0.0  # the stored value of a hole
    minimum: float = 0.0  # smaller values are holes too
    packed: bool = False  # stored = R + 256 G + 65536 B
    key: str | None = None  # the array to take from an HDF5 or MATLAB file that has several

    def read(self, path: Path) -> np.ndarray:
        """A file's stored numbers."""
        suffix = path.suffix.lower()
        try:
            if suffix == ".npy":
                return np.load(path, allow_pickle=False)
            if suffix in (".h5", ".hdf5"):
                import h5py

                with h5py.File(path) as file:
                    names: list[str] = []
                    file.visit(names.append)
                    names = [name for name in names if isinstance(file[name], h5py.Dataset)]
                    return file[self._choose(names, path)][()]
            if suffix == ".mat":
                import scipy.io

                arrays = scipy.io.loadmat(path)
                return arrays[self._choose([name for name in arrays if name[0] != "_"], path)]
        except InputError:
            raise
        except Exception as error:  # each format has its own ways to fail on a damaged file
            raise InputError(f"{path} cannot be read as depth: {error}") from error
        return read_values(path)

    def _choose(self, names: list[str], path: Path) -> str:
        if self.key in names or (self.key is None and len(names) == 1):
            return self.key or names[0]
        raise InputError(f"{path} holds {first_few(names)}: name one as depth_encoding's key.")

    def decode(self, stored: np.ndarray, size: Size) -> np.ndarray:
        """(H, W) float32 inverse depth at `size`, holes filled; disparity in pixels of `size`."""
        stored = self._one_channel(np.asarray(stored))
        Size.of(stored).check_aspect(size, "The depth map", "its image")
        value = stored.astype(np.float32) * np.float32(self.scale) + np.float32(self.offset)
        known = (stored != self.invalid) & (value >= self.minimum)
        if self.quantity == "depth":
            known &= value > 0
            with np.errstate(divide="ignore", over="ignore"):
                value = 1 / value
        elif self.quantity == "disparity":
            value *= size.width / stored.shape[1]
        return resize(fill_holes(value, known & np.isfinite(value)), size)

    def _one_channel(self, stored: np.ndarray) -> np.ndarray:
        if stored.ndim == 3 and stored.shape[0] == 1:
            stored = stored[0]
        if stored.ndim not in (2, 3) or stored.dtype.kind not in "uif" or not stored.size:
            raise InputError(f"Depth must be a map of numbers, not {stored.dtype} {stored.shape}.")
        if stored.ndim == 3 and (stored == stored[..., :1]).all():
            stored = stored[..., 0]
        if self.packed and stored.ndim == 3 and stored.dtype == np.uint8:
            red, green, blue = np.moveaxis(stored[..., :3].astype(np.uint32), -1, 0)
            packed = red | green << 8 | blue << 16
            # Depth's lowest byte jumps from row to row, while a colour map's few colours glide.
            steps = np.abs(np.diff(stored[:, ::8, 0].astype(np.int16), axis=0))
            glides = (steps > 16).sum() < (steps > 0).sum() / 4
            if glides and 32 < len(np.unique(packed)) <= 256:
                raise InputError(
                    "The depth has the few colours of a colour map, so it is likely a preview. "
                    "Use the original."
                )
            return packed
        # A packed frame of nothing but sky is 255 in every channel.
        if self.packed and stored.dtype == np.uint8 and (stored == 255).all():
            return np.full(stored.shape, 2**24 - 1)
        if stored.dtype == np.uint8:
            raise InputError(
                "The depth has 8 bits a pixel, so it is likely a preview. Use the 16-bit or float "
                "original, or depth_encoding: carla if it is packed into three channels."
            )
        if self.packed or stored.ndim == 3:
            wanted = "three 8-bit channels" if self.packed else "one channel"
            raise InputError(
                f"The depth is {stored.dtype} {stored.shape}, but its encoding has {wanted}."
            )
        return stored


ENCODINGS = {
    "metres": DepthEncoding(quantity="depth"),
    "millimetres": DepthEncoding(quantity="depth", scale=0.001),
    "disparity": DepthEncoding(quantity="disparity"),
    "stored": DepthEncoding(quantity="relative", invalid=None),
    "carla": DepthEncoding(quantity="depth", scale=1000 / (2**24 - 1), packed=True),
    "synthia": DepthEncoding(quantity="depth", scale=0.01),
    "cityscapes": DepthEncoding(quantity="disparity", scale=1 / 256, offset=-1 / 256),
    "kitti": DepthEncoding(quantity="disparity", scale=1 / 256),
    "kitti-depth": DepthEncoding(quantity="depth", scale=1 / 256),
    "corda": DepthEncoding(quantity="relative", scale=1 / 256, offset=1, invalid=None),
    "corda-stereo": DepthEncoding(quantity="depth", minimum=0.1, key="depth_map"),
}


def by_name(value: Any) -> Any:
    return look_up(ENCODINGS, value, "depth encoding") if isinstance(value, str) else value


EncodingField = Annotated[DepthEncoding, BeforeValidator(by_name)]


def fill_holes(inverse: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Give each hole the farther of its two neighbours along the row, as occlusions are background.

    Empty rows are then filled along the columns. A map with nothing known is all zeros.
    """
    if known.all():
        return inverse
    if not known.any():
        return np.zeros_like(inverse)
    width = inverse.shape[1]
    padded = np.pad(np.where(known, inverse, np.inf), ((0, 0), (0, 1)), constant_values=np.inf)
    columns = np.arange(width, dtype=np.int32)
    left = np.maximum.accumulate(np.where(known, columns, -1), axis=1)
    right = np.minimum.accumulate(np.where(known, columns, width)[:, ::-1], axis=1)[:, ::-1]
    filled = np.minimum(*(np.take_along_axis(padded, side, axis=1) for side in (left, right)))
    return np.ascontiguousarray(fill_holes(filled.T, np.isfinite(filled.T)).T)
