"""One picture file, of any size, mode and orientation, as a small square of bytes."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError
from torch.nn.functional import interpolate

from mirrorlab.deep.datasets.images import Images, ImageSet
from mirrorlab.deep.datasets.memory import require_room

Image.init()
# Not all of Pillow's formats: EPS, for one, would be handed to Ghostscript.
_WANTED = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000", "QOI", "PCX", "ICO", "PSD", "TGA")
_FORMATS = [name for name in _WANTED if name in Image.OPEN]
_OTHER_PICTURES = "arw avif cr2 cr3 dcm dicom dng eps exr fits hdr heic heif jxl nef nii orf raf raw rw2 svg svs"
_EXTENSIONS = {end[1:] for end, name in Image.EXTENSION.items() if name in _FORMATS} | set(_OTHER_PICTURES.split())
_TEXT = {"csv", "html", "json", "md", "txt", "xml", "yaml"}
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "I;16N", "F")
# Both black and white strokes on a transparent ground stay visible on grey.
_BACKGROUND = (128, 128, 128, 255)
_WHITE_IS_ZERO = 0  # a TIFF's photometric interpretation
_HOT_PIXEL_MARGIN = 3  # how far outside the range of the picture's patches, in multiples of that range


@dataclass(frozen=True, slots=True)
class Span:
    """The values of a grey picture of more than 8 bits."""

    low: float  # what 0 and 255 stand for in its decoded bytes
    high: float
    usual_low: float  # the same without hot and dead pixels
    usual_high: float
    integers: bool


@dataclass(frozen=True, slots=True)
class Picture:
    """What is known of a decoded picture beside its bytes."""

    path: str
    fingerprint: bytes  # the same for its copies, in any lossless format
    span: Span | None = None
    top_bits_only: bool = False  # Pillow reads only the top 8 bits of 16-bit colour


def is_picture(path: str) -> bool:
    """By its extension, which may be that of a format that we can't read, or else by its content."""
    extension = path.rpartition(".")[2].lower()
    if extension in _EXTENSIONS or extension in _TEXT:
        return extension in _EXTENSIONS
    return header(path) is not None


def header(path: str) -> tuple[int, int] | None:
    """The shorter side and the number of channels, or None if there is no header to read."""
    try:
        with _open(path) as picture:
            return min(picture.size), 1 if picture.mode in _GREY_MODES else 3
    except Exception:  # a damaged file can raise anything
        return None


def decode(path: str, side: int, crop: bool) -> tuple[Images, Picture]:
    """The picture, upright, as (side, side, 1 or 3). `crop` takes its central square, where the default stretches."""
    with _open(path) as file:
        full_size, sixteen_bits = sorted(file.size), bool(re.search(";16[BLN]", str(file.tile)))
        # A JPEG decodes several times faster at a half, a quarter or an eighth of its size.
        file.draft(None, (side, side))
        file.load()  # before the orientation is read, because a TIFF turns itself as it loads
        deep = file.mode.startswith(("I", "F"))
        picture, usual = _without_hot_pixels(_grey_values(file)) if deep else (_eight_bits(file), None)
        picture = _reduced(picture, side, crop)
        picture.info = file.info
        with suppress(Exception):  # damaged EXIF can raise anything, and is no reason to lose the picture
            ImageOps.exif_transpose(picture, in_place=True)
        [pixels] = _square(np.array(picture).reshape(1, picture.height, picture.width, -1), side)
    as_colour = pixels.repeat(3, axis=-1) if pixels.shape[-1] == 1 else pixels
    fingerprint = hashlib.sha256(f"{full_size}".encode() + as_colour.tobytes()).digest()
    if usual is None:
        return pixels, Picture(path, fingerprint, top_bits_only=sixteen_bits)
    low, high = float(pixels.min()), float(pixels.max())
    span = Span(low, high, max(low, usual[0]), min(high, usual[1]), integers=file.mode != "F")
    return np.rint((pixels - low) * (255 / (high - low or 1))).astype(np.uint8), Picture(path, fingerprint, span)


def resized(images: ImageSet, side: int) -> ImageSet:
    require_room(len(images.train_labels) + len(images.held_labels), side, images.channels)

    def each(source: Images) -> Images:
        result = np.empty((len(source), side, side, images.channels), np.uint8)
        for start in range(0, len(source), 64):
            result[start : start + 64] = _square(source[start : start + 64], side)
        return result

    return replace(images, train_images=each(images.train_images), held_images=each(images.held_images))


def _open(path: str) -> ImageFile.ImageFile:
    # Reading a pipe would wait for ever. A Path would add a tenth to the time for a small picture.
    if not os.path.isfile(path):  # noqa: PTH113
        raise ValueError("it is a broken link, or not a regular file")
    try:
        return Image.open(path, formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError("it is damaged, or in a format that must be converted to JPEG or PNG") from None


def _grey_values(file: Image.Image) -> NDArray[np.float32]:
    """The values of a picture of more than 8 bits, with white as the highest."""
    values = np.asarray(file, np.float32)
    if not np.isfinite(values).all():
        raise ValueError("it has pixels that are NaN or infinite")
    # Pillow inverts such a TIFF only up to 8 bits.
    if file.format == "TIFF" and file.getexif().get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        return (1 if file.mode == "F" else 65535) - values
    return values


def _without_hot_pixels(values: NDArray[np.float32]) -> tuple[Image.Image, tuple[float, float]]:
    """The picture with its hot and dead pixels clipped, and the range of its other pixels.

    Such a pixel lies far outside the range that patches of 2×2 pixels reach.
    """
    corners = values[:-1, :-1], values[:-1, 1:], values[1:, :-1], values[1:, 1:]
    low, high = reduce(np.maximum, corners).min(initial=np.inf), reduce(np.minimum, corners).max(initial=-np.inf)
    if low >= high:  # nothing but single dots, which are then what the picture shows
        return Image.fromarray(values), (-np.inf, np.inf)
    clipped = values.clip(low - _HOT_PIXEL_MARGIN * (high - low), high + _HOT_PIXEL_MARGIN * (high - low))
    usual = values[clipped == values]
    return Image.fromarray(clipped), (float(usual.min()), float(usual.max()))


def _eight_bits(picture: Image.Image) -> Image.Image:
    """As 8-bit grey or colour."""
    mode = "L" if picture.mode in _GREY_MODES else "RGB"
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, _BACKGROUND), picture.convert("RGBA"))
    return picture if picture.mode == mode else picture.convert(mode)


def _reduced(picture: Image.Image, side: int, crop: bool) -> Image.Image:
    """Cropped, and shrunk by whole factors to no less than twice the side, which is quick."""
    width, height = (min(picture.size),) * 2 if crop else picture.size
    left, top = (picture.width - width) // 2, (picture.height - height) // 2
    factors = max(1, width // (2 * side)), max(1, height // (2 * side))
    if factors == (1, 1) and not crop:
        return picture
    return picture.reduce(factors, (left, top, left + width, top + height))


def _square(images: NDArray[Any], side: int) -> NDArray[Any]:
    """PyTorch resizes bytes three times as fast as Pillow does."""
    if images.shape[1:3] == (side, side):
        return images
    planes = torch.from_numpy(images).permute(0, 3, 1, 2)
    return interpolate(planes, (side, side), mode="bilinear", antialias=True).permute(0, 2, 3, 1).numpy()
