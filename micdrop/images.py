"""Reading, resizing and writing images, masks and video. Arrays are RGB and upright."""

import io
import itertools
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from micdrop.config import Class, Size
from micdrop.errors import InputError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
VIDEO_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".m4v", ".webm", ".mpg")
FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "PPM")  # none that calls another program


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        # Given a path, Pillow maps a raw TIFF into memory, and then turns it wrongly.
        with path.open("rb") as file, Image.open(file, formats=FORMATS) as image:
            Size(*image.size).within_limits(path)
            yield image
    except InputError:
        raise
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{path} is empty, damaged or not an image.") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image: {error}") from error


def _orientation(image: Image.Image) -> int:
    # Pillow turns a TIFF itself, and a PNG's own getexif would decode the pixels.
    exif = {} if image.format == "TIFF" else Image.Image.getexif(image)
    return exif.get(ExifTags.Base.Orientation, 1)


def _upright(image: Image.Image) -> Image.Image:
    return image if _orientation(image) == 1 else ImageOps.exif_transpose(image)


def image_size(path: Path) -> Size:
    """From the header alone."""
    with _opened(path) as image:
        return Size(*(image.size[::-1] if _orientation(image) in (5, 6, 7, 8) else image.size))


def read_image(path: Path) -> np.ndarray:
    """(H, W, 3) uint8, from colour, grey, transparent or 16-bit files."""
    with _opened(path) as opened:
        image = _upright(opened)
        if image.mode == "F":
            raise InputError(f"{path} holds floats. Save it with 8 or 16 bits a channel.")
        if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def read_values(path: Path, palette_as_colours: bool = False) -> np.ndarray:
    """The numbers in a label or depth image, unscaled: (H, W), or (H, W, 3) without alpha."""
    with _opened(path) as image:
        if image.mode in ("RGB", "RGBA") and _orientation(image) == 1:
            # Pillow cuts 16-bit colour to 8 bits without a word.
            values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
            if values is None:
                raise OSError("it is damaged")
            return values[..., 2::-1]
        modes = {"1": "L", "LA": "L", "RGBA": "RGB", "P": "RGB" if palette_as_colours else "P"}
        return np.asarray(_upright(image).convert(modes.get(image.mode, image.mode)))


def read_video(path: Path) -> Iterator[np.ndarray]:
    """Each frame, as (H, W, 3) uint8."""
    video = cv2.VideoCapture(str(path.resolve()))
    try:
        promised = video.get(cv2.CAP_PROP_FRAME_COUNT)
        for count in itertools.count():
            found, frame = video.read()
            if found:
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
            # Headers only estimate the count, so it takes a large gap to show a cut file.
            elif count == 0 or count < promised / 2:
                raise InputError(f"{path} is damaged or not a video: {count} frames can be read.")
            else:
                if count < 0.97 * promised - 2:
                    note = f"{path} may be cut short: {count} of {promised:.0f} frames can be read."
                    logging.getLogger("micdrop").warning(note)
                return
    finally:
        video.release()


def resize(array: np.ndarray, size: Size) -> np.ndarray:
    """Bilinear with no antialiasing, as the reference resizes images."""
    return array if Size.of(array) == size else cv2.resize(array, size)


def resize_labels(label: np.ndarray, size: Size) -> np.ndarray:
    return (
        label
        if Size.of(label) == size
        else cv2.resize(label, size, interpolation=cv2.INTER_NEAREST)
    )


def palette(classes: Sequence[Class]) -> np.ndarray:
    """(256, 3) uint8 colours by train id. Classes without one get hues a golden angle apart."""
    index = np.arange(len(classes))
    hsv = np.stack([index * 0.618 % 1 * 179, 230 - index % 2 * 80, 245 - index % 3 * 45], axis=1)
    spare = cv2.cvtColor(hsv.astype(np.uint8)[None], cv2.COLOR_HSV2RGB)[0]
    colours = np.zeros((256, 3), np.uint8)
    colours[index] = [entry.color or hue for entry, hue in zip(classes, spare, strict=True)]
    return colours


def write_png(
    path: Path, array: np.ndarray, colours: np.ndarray | None = None, result: bool = False
) -> None:
    """Save an image; or, with `colours`, a mask of train ids that viewers show in colour.

    A `result` is marked as one, so that a later result may replace it.
    """
    image = Image.fromarray(array)
    if colours is not None:
        image.putpalette(colours.tobytes())
    path.parent.mkdir(parents=True, exist_ok=True)
    info = PngImagePlugin.PngInfo()
    if result:
        info.add_text("Software", "MICDrop")
    image.save(png := io.BytesIO(), "PNG", compress_level=1, pnginfo=info)
    path.write_bytes(png.getvalue())  # in one write, so that a kill leaves no half picture


def may_replace(path: Path) -> bool:
    """Whether `path` is free, or holds a result of `write_png`."""
    try:
        with _opened(path) as image:
            return image.info.get("Software") == "MICDrop"
    except InputError:
        return not path.exists()


def depth_preview(depth: np.ndarray) -> np.ndarray:
    """Depth in [0, 1] as RGB, bright being near."""
    return cv2.applyColorMap((depth * 255).astype(np.uint8), cv2.COLORMAP_MAGMA)[..., ::-1]
