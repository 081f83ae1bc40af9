"""Reading, resizing and writing images and masks. Arrays are RGB and upright."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin

from micdrop.config import Class, Size
from micdrop.errors import InputError
from micdrop.files import atomic
from micdrop.orientation import UPRIGHT, turn, turn_size

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".gif", ".jp2", ".tga"),
)
# Photos that we cannot read. Most raw files would open as a TIFF, and give their thumbnail.
FOREIGN_SUFFIXES = (".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf")
FOREIGN_SIGNATURES = {
    b"ftyphei": "HEIC",
    b"ftypmif1": "HEIF",
    b"JXL ": "JXL",
    b"v/1\x01": "EXR",
    b"#?RADIANCE": "HDR",
    b"8BPS": "PSD",
}
# Pillow's plugins that call no other program.
FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "AVIF", "PPM", "GIF", "JPEG2000", "TGA")

ImageRange = tuple[int, int]  # the stored numbers of black and white
FULL_RANGE = (0, 65_535)


@contextmanager
def open_image(path: Path) -> Iterator[ImageFile.ImageFile]:
    """A file within the size limit, not yet decoded. Any fault in it becomes an InputError."""
    try:
        # Given a path, Pillow maps a raw TIFF into memory, and then turns it wrongly.
        with path.open("rb") as file:
            if path.suffix.lower() in FOREIGN_SUFFIXES:
                raise _foreign(path, path.suffix[1:].upper())
            start = file.read(16)
            with Image.open(file, formats=FORMATS) as image:
                Size(*image.size).within_limits(path)
                yield image
    except InputError:
        raise
    except Image.UnidentifiedImageError as error:
        for signature, name in FOREIGN_SIGNATURES.items():
            if signature in start:
                raise _foreign(path, name) from None
        raise InputError(f"{path} is empty, damaged or not an image.") from error
    except (OSError, SyntaxError, ValueError, RuntimeError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image: {error}") from error


def _foreign(path: Path, name: str) -> InputError:
    return InputError(
        f"{path} is in the format {name}, which MICDrop does not read as an image. "
        "Convert it to PNG or JPEG."
    )


def _orientation(image: Image.Image) -> int:
    exif = Image.Image.getexif(image)  # a PNG's own method would decode the pixels
    orientation = exif.get(ExifTags.Base.Orientation, UPRIGHT)
    return orientation if orientation in range(1, 9) else UPRIGHT


def _pending_turn(image: Image.Image) -> int:
    """Pillow and OpenCV turn a TIFF themselves."""
    return UPRIGHT if image.format == "TIFF" else _orientation(image)


def _has_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Whether Pillow would cut this file's channels to 8 bits, which it does without a word."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)) > 8
    if image.format == "PPM":
        return image.tile[0].codec_name == "ppm"  # "raw" decodes those of 8 bits
    return image.format == "PNG" and ";16" in str(image.tile[0].args)


def image_size(path: Path) -> Size:
    """The upright size, from the header alone."""
    with open_image(path) as image:
        return turn_size(Size(*image.size), _pending_turn(image))


def image_orientation(path: Path) -> int:
    """The EXIF orientation, 1 to 8, which every reader here applies."""
    with open_image(path) as image:
        return _orientation(image)


def is_deep(path: Path) -> bool:
    """Whether the file has integers of more than 8 bits, to which an image range applies."""
    with open_image(path) as image:
        return image.mode.startswith("I") or _has_deep_colour(image)


def read_image(path: Path, image_range: ImageRange | None = None) -> np.ndarray:
    """(H, W, 3) uint8, from colour, grey or transparent files.

    In a file of 16 or 32 bits, `image_range` becomes 0 to 255. By default it is all 16 bits.
    """
    with open_image(path) as image:
        if image.mode == "F":
            raise InputError(f"{path} holds floats. Save it with 8 or 16 bits a channel.")
        if not (image.mode.startswith("I") or (image_range and _has_deep_colour(image))):
            orientation = _pending_turn(image)
            pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
            return turn(pixels, orientation)
    black, white = image_range or FULL_RANGE
    levels = (read_values(path).astype(np.int64) - black) * 256 // (white - black + 1)
    pixels = levels.clip(0, 255).astype(np.uint8)
    return pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)


def read_values(path: Path, palette_as_colours: bool = False, alpha: bool = False) -> np.ndarray:
    """The numbers in a label or depth image, unscaled: (H, W) or (H, W, 3).

    With `alpha`, a file that has transparency gives (H, W, 4).
    """
    with open_image(path) as image:
        orientation = _pending_turn(image)
        if _has_deep_colour(image):
            values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
            if values is None:
                raise OSError("it is damaged")
            values = values[..., [2, 1, 0, 3][: values.shape[2]]]
        else:
            modes = {"1": "L", "LA": "RGBA" if alpha else "L", "CMYK": "RGB"}
            if palette_as_colours:
                modes["P"] = "RGBA" if image.has_transparency_data else "RGB"
            mode = modes.get(image.mode)
            values = np.asarray(image.convert(mode) if mode else image)
    if values.ndim == 3 and not alpha:
        values = values[..., :3]
    return turn(values, orientation)


def resize(array: np.ndarray, size: Size) -> np.ndarray:
    """Bilinear with no antialiasing, as the reference resizes images."""
    return array if Size.of(array) == size else cv2.resize(array, size)


def resize_labels(label: np.ndarray, size: Size) -> np.ndarray:
    if Size.of(label) == size:
        return label
    return cv2.resize(label, size, interpolation=cv2.INTER_NEAREST)


def palette(classes: Sequence[Class]) -> np.ndarray:
    """(256, 3) uint8 colours by train id. Classes without one get hues a golden angle apart."""
    index = np.arange(256)
    hsv = np.stack([index * 0.618 % 1 * 179, 230 - index % 2 * 80, 245 - index % 3 * 45], axis=1)
    spare = cv2.cvtColor(hsv.astype(np.uint8)[None], cv2.COLOR_HSV2RGB)[0]
    colours = np.zeros((256, 3), np.uint8)
    for train_id, entry in enumerate(classes):
        colours[train_id] = entry.color or spare[train_id]
    return colours


def write_png(
    path: Path,
    array: np.ndarray,
    colours: np.ndarray | None = None,
    result: bool = False,
    **notes: str,
) -> None:
    """Save an image; or, with `colours`, a mask of train ids that viewers show in colour.

    A `result` is marked as one, so that a later result may replace it. `notes` become text chunks.
    """
    image = Image.fromarray(array)
    if colours is not None:
        image.putpalette(colours.tobytes())
    info = PngImagePlugin.PngInfo()
    if result:
        info.add_text("Software", "MICDrop")
    for key, text in notes.items():
        info.add_text(key, text)
    with atomic(path, durable=False) as scratch:
        image.save(scratch, "PNG", compress_level=1, pnginfo=info)


def read_note(path: Path, key: str) -> str | None:
    """One of the notes of `write_png`; None if the file lacks it, or cannot be read."""
    try:
        with open_image(path) as image:
            return image.info.get(key)
    except InputError:
        return None


def may_replace(path: Path) -> bool:
    """Whether `path` is free or an empty file, or holds a result of `write_png`."""
    is_free = not path.exists() or (path.is_file() and path.stat().st_size == 0)
    return is_free or read_note(path, "Software") == "MICDrop"


def depth_preview(depth: np.ndarray) -> np.ndarray:
    """Depth in [0, 1] as RGB, bright being near."""
    return cv2.applyColorMap((depth * 255).astype(np.uint8), cv2.COLORMAP_MAGMA)[..., ::-1]
