"""One picture file, of any size, mode and orientation, as a small square of bytes."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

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


class Span(NamedTuple):
    """The values of a grey picture of more than 8 bits."""

    low: float  # what 0 and 255 stand for in its decoded bytes
    high: float
    usual_low: float  # the same without hot and dead pixels
    usual_high: float
    integers: bool


class Picture(NamedTuple):
    """What is known of a decoded picture beside its bytes."""

    area: int  # in the file's own pixels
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
        area, sixteen_bits = file.width * file.height, bool(file.tile) and ";16" in str(file.tile[0].args)
        # A JPEG decodes several times faster at a half, a quarter or an eighth of its size.
        file.draft(None, (side, side))
        file.load()  # before the orientation is read, because a TIFF turns itself as it loads
        deep = file.mode.startswith(("I", "F"))
        picture, usual = _deep_grey(file) if deep else (_eight_bits(file), None)
        picture = _reduced(picture, side, crop)
        if file.info:
            picture.info = file.info
            with suppress(Exception):  # damaged EXIF can raise anything, and is no reason to lose the picture
                ImageOps.exif_transpose(picture, in_place=True)
        [pixels] = _square(np.array(picture).reshape(1, picture.height, picture.width, -1), side)
    if usual is None:
        return pixels, Picture(area, top_bits_only=sixteen_bits and file.format != "BMP")  # whose ;16 is 5 bits each
    low, high = float(pixels.min()), float(pixels.max())
    span = Span(low, high, max(low, usual[0]), min(high, usual[1]), integers=file.mode != "F")
    return np.rint((pixels - low) * (255 / (high - low or 1))).astype(np.uint8), Picture(area, span)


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


def _deep_grey(file: Image.Image) -> tuple[Image.Image, tuple[float, float]]:
    """A picture of more than 8 bits as floats, with its hot and dead pixels clipped, and the range of its others."""
    values = np.asarray(file)
    # Pillow inverts such a TIFF only up to 8 bits.
    if file.format == "TIFF" and file.getexif().get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        values = (1 if file.mode == "F" else 65535) - values
    lowest, highest = float(values.min()), float(values.max())
    if not np.isfinite(highest - lowest):
        raise ValueError("it has pixels that are NaN or infinite")
    for step in (16, 1):  # a few rows usually show that no pixel is hot
        floor, ceiling = _plausible_range(values[:-1:step], values[1::step])
        if floor <= lowest and highest <= ceiling and (step == 1 or np.isfinite(ceiling)):
            return Image.fromarray(values.astype(np.float32)), (lowest, highest)
    usual = values[(floor <= values) & (values <= ceiling)]
    return Image.fromarray(values.astype(np.float32).clip(floor, ceiling)), (float(usual.min()), float(usual.max()))


def _plausible_range(upper: NDArray[Any], lower: NDArray[Any]) -> tuple[float, float]:
    """A wide margin around the range that whole patches of 2×2 pixels reach, in these pairs of rows."""
    brighter, darker = np.maximum(upper, lower), np.minimum(upper, lower)
    if brighter[:, 1:].size:
        low = float(np.maximum(brighter[:, :-1], brighter[:, 1:]).min())
        high = float(np.minimum(darker[:, :-1], darker[:, 1:]).max())
        if low < high:
            return low - _HOT_PIXEL_MARGIN * (high - low), high + _HOT_PIXEL_MARGIN * (high - low)
    return -np.inf, np.inf  # nothing but single dots, which are then what the picture shows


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
