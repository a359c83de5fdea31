"""Typed values go into versioned JSON files and come back, and bad ones get a short message."""

import json
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, Field

from mirrorlab.errors import InputError, require, validated
from mirrorlab.files import read_model, write_model


@dataclass(frozen=True)
class Point:
    x: float

    def __post_init__(self):
        require(self.x < 9, "x", self.x, "below 9")


class Path(BaseModel, extra="forbid"):
    steps: int = Field(gt=0)
    points: dict[int, Point] = {}


@pytest.mark.parametrize("value", [Point(0.1), Path(steps=2, points={3: Point(1e-300)})])
def test_a_stored_value_comes_back_equal(tmp_path, value):
    write_model(tmp_path / "a.json", value)
    assert json.loads((tmp_path / "a.json").read_text())["format"] == 1
    assert read_model(tmp_path / "a.json", type(value)) == value


def test_an_older_format_is_upgraded_and_a_newer_one_refused(tmp_path):
    file = tmp_path / "a.json"
    write_model(file, Point(2))
    assert read_model(file, Path, version=2, upgrade=lambda old, _: {"steps": old["x"]}) == Path(steps=2)
    write_model(file, Point(2), version=2)
    with pytest.raises(InputError, match="has format 2, and this mirrorlab reads format 1"):
        read_model(file, Point)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"steps": 0}, "train.steps must be greater than 0, got 0"),
        ({}, "train.steps is missing"),
        ({"steps": 1, "stpes": 1}, "unknown key 'train.stpes'"),
        ({"steps": 1, "points": {1: {"x": 10}}}, "x must be below 9, got 10.0"),
    ],
)
def test_a_bad_value_is_named_in_one_line(values, message):
    with pytest.raises(InputError) as refusal:
        validated(Path, values, "train")
    assert str(refusal.value) == message
