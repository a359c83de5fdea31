"""One 8-bit scale for a set's pictures of more than 8 bits, so that a brighter picture stays brighter."""

import numpy as np

from mirrorlab.deep.datasets.images import Images
from mirrorlab.deep.datasets.pictures import Picture, Span
from mirrorlab.errors import InputError

_BIT_DEPTHS = (8, 10, 12, 14, 16)  # cameras store 10 to 14 bits in 16
_FEWEST_LEVELS_OF_A_SET, _FEWEST_LEVELS_OF_A_PICTURE = 32, 8
_OUTLIER_FACTOR = 4
_CONVERT = "convert the pictures to 8 bits, on the scale that you want"


def share_one_scale(images: Images, pictures: dict[str, Picture], train_count: int) -> None:
    """Rescale `images` in place. The scale comes from the first `train_count`, and the others are clipped to it."""
    paths, described = list(pictures), list(pictures.values())
    if all(p.top_bits_only for p in described[:train_count]) and images[:train_count].max() < _FEWEST_LEVELS_OF_A_SET:
        raise InputError(
            f"only the top 8 bits of 16-bit colour can be read, and they are nearly black in {paths[0]} "
            f"and every other training picture: {_CONVERT}"
        )
    for integers in (True, False):
        spans = {row: p.span for row, p in enumerate(described) if p.span and p.span.integers == integers}
        if spans:
            known = {paths[row]: span for row, span in spans.items() if row < train_count}
            black, white = _scale(known or {paths[row]: span for row, span in spans.items()}, integers)
            for row, span in spans.items():
                levels = (np.linspace(span.low, span.high, 256) - black) * (255 / (white - black or 1))
                images[row] = np.rint(levels).clip(0, 255).astype(np.uint8)[images[row]]


def _common_range(spans: list[Span]) -> tuple[float, float]:
    """The range of the pictures, without a few that lie far outside that of the rest, as a saturated one does."""
    lows, highs = np.sort([(span.usual_low, span.usual_high) for span in spans], axis=0).T
    few = max(1, len(spans) // 100) if len(spans) >= 5 else 0
    low, high = lows[few], highs[-1 - few]
    reach = _OUTLIER_FACTOR * (high - min(0, low)) or np.inf
    return float(lows[lows >= high - reach].min()), float(highs[highs <= min(0, low) + reach].max())


def _scale(spans: dict[str, Span], integers: bool) -> tuple[float, float]:
    """The values that become 0 and 255: zero and the top of the least bit depth that holds the pictures."""
    low, high = _common_range(list(spans.values()))
    black, white = min(0, low), high
    if integers:
        white = next((2**bits - 1 for bits in _BIT_DEPTHS if high < 2**bits), high)
        if white - black <= 255:
            return black, white
    if 0 < 255 * (high - low) < _FEWEST_LEVELS_OF_A_SET * (white - black):  # a narrow band, as of a thermal camera
        black, white = low, high
    widths = {path: span.usual_high - span.usual_low for path, span in spans.items()}
    flattened = sum(0 < 255 * width < _FEWEST_LEVELS_OF_A_PICTURE * (white - black) for width in widths.values())
    if flattened > 0.75 * len(spans):
        raise InputError(
            f"the pictures' values run from {low:g} to {high:g}, and on that scale most would have under "
            f"{_FEWEST_LEVELS_OF_A_PICTURE} grey levels. Remove those with stray values, such as "
            f"{max(widths, key=widths.__getitem__)}, or {_CONVERT}"
        )
    return black, white
