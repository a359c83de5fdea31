"""From the text of cells to numbers, with either decimal mark."""

import math
import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

Cells = NDArray[Any]  # of np.dtypes.StringDType, which takes 16 bytes for a short cell
Numbers = NDArray[np.float64]

_GAPS = " \u00a0\u202f'’"  # other ways to group thousands
_OTHER = {".": ",", ",": "."}
_SPELLING = {
    mark: re.compile(
        rf"[-+−]?(?=[{mark}]?\d)([1-9]\d{{0,2}}([{group}{_GAPS}]\d{{3}})+|\d*)([{mark}]\d*)?([eE][-+−]?\d+)?"
    )
    for mark, group in _OTHER.items()
}
_TO_PYTHON = {
    mark: str.maketrans({"−": "-", mark: "."} | dict.fromkeys(group + _GAPS, "")) for mark, group in _OTHER.items()
}
_TWO_READINGS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_EVIDENCE = 1000  # cells of each kind that settle the decimal mark


class Ambiguous(Exception):
    """A cell such as 1,234, in a table that does not show which decimal mark it uses."""

    def __init__(self, row: int, column: int) -> None:
        self.row, self.column = row, column


def is_number(text: str) -> bool:
    return any(spelling.fullmatch(text) for spelling in _SPELLING.values())


def mostly_numbers(texts: Iterable[str]) -> bool:
    votes = [is_number(text) for text in islice(filter(None, texts), _EVIDENCE)]
    return 2 * sum(votes) >= len(votes) > 0


def to_numbers(cells: Cells, mark: str | None) -> Numbers:
    """NaN stands for each cell that is not a finite number. `mark` is "." or ",", or None to go by the cells."""
    commas = _holding(cells, ",")
    if mark is None and not commas.any():
        _check_points(cells)
        mark = "."
    mark = mark or _decimal_mark(cells, commas)
    # `float` is quick, but it would misread grouped thousands, and it takes the name 1_2 for twelve.
    odd = _holding(cells, "_") | (commas if mark == "." else _holding(cells, "."))
    plain = cells if mark == "." else np.strings.replace(cells, ",", ".")
    numbers = np.empty(cells.shape)
    try:
        numbers[:] = plain.astype(np.float64)
    except ValueError:
        for column in range(cells.shape[1]):
            try:
                numbers[:, column] = plain[:, column].astype(np.float64)
            except ValueError:
                odd[:, column] = True
    numbers[odd] = [_number(text, mark) for text in cells[odd]]
    numbers[np.isinf(numbers)] = math.nan
    return numbers


def _holding(cells: Cells, character: str) -> NDArray[np.bool_]:
    return np.strings.find(cells, character) >= 0


def _number(text: str, mark: str) -> float:
    return float(text.translate(_TO_PYTHON[mark])) if _SPELLING[mark].fullmatch(text) else math.nan


def _check_points(cells: Cells) -> None:
    """1.234 may be a thousand if its column also has 980, and no cell proves that the point is the decimal mark."""
    if any("." in text and not _TWO_READINGS.fullmatch(text) for text in cells[0]):
        return  # as in most tables, with no pass over the rest
    points = _holding(cells, ".")
    if all(map(_TWO_READINGS.fullmatch, cells[points])):
        mixed = points & (~points & (np.strings.str_len(cells) == 3)).any(axis=0)
        if mixed.any():
            raise Ambiguous(*np.argwhere(mixed)[0].tolist())


def _decimal_mark(cells: Cells, commas: NDArray[np.bool_]) -> str:
    """The mark that most cells prove. A cell such as 1,234 is a thousand only if another proves the grouping."""
    holding = {",": commas, ".": _holding(cells, ".")}
    sample = _spread(cells[commas | holding["."]])
    proofs = {
        mark: [text for text in sample if _SPELLING[mark].fullmatch(text) and not _SPELLING[other].fullmatch(text)]
        for mark, other in _OTHER.items()
    }
    mark = max(proofs, key=lambda mark: len(proofs[mark]))
    doubtful = np.argwhere(holding[_OTHER[mark]]).tolist()
    texts = cells[holding[_OTHER[mark]]].tolist()
    if not any(_SPELLING[mark].fullmatch(text) and not _TWO_READINGS.fullmatch(text) for text in texts):
        for (row, column), text in zip(doubtful, texts, strict=True):
            if _TWO_READINGS.fullmatch(text):
                raise Ambiguous(row, column)
    return mark


def _spread(texts: Cells) -> list[str]:
    return np.random.default_rng(0).choice(texts, min(len(texts), _EVIDENCE), replace=False).tolist()
