import subprocess
import sys
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pytest

from tymbal.core.errors import InputError, require
from tymbal.core.settings import Fraction, Pattern, PositiveInt, ValidatedSettings, parse_settings


@dataclass(frozen=True)
class WindowSettings(ValidatedSettings):
    first: PositiveInt = 1
    last: PositiveInt = 10
    weights: tuple[Fraction, ...] = ()
    name: Annotated[str, Pattern("^[a-z]+$")] = "window"

    def check_consistency(self):
        require(self.first <= self.last, "first exceeds last.")


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"first": 0}, "first is 0"),
        ({"first": 1.5}, "first is 1.5"),
        ({"first": 11}, "first exceeds last"),
        ({"weights": [0.5, float("nan")]}, "weights.1 is nan"),
        ({"name": "../a"}, "name is '../a'"),
    ],
)
def test_constructor_and_parser_reject_same_values(values, cause):
    with pytest.raises(InputError, match=cause):
        replace(WindowSettings(), **values)
    with pytest.raises(InputError, match=f"mine.yaml: {cause}"):
        parse_settings(WindowSettings, values, "mine.yaml")


def test_constructor_converts_numpy_values():
    assert WindowSettings(np.int64(2), weights=np.array([0.5])) == WindowSettings(2, weights=(0.5,))


def test_default_settings_do_not_import_pydantic():
    code = "import sys; from tymbal.nplm import Settings; Settings(); print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
