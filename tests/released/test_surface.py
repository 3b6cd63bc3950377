"""A program written against the first release keeps working."""

import json

import pytest

import gputop
from tests.released import DATA, introspect
from tests.released.surface import PARTS, Installation

RELEASED = json.loads((DATA / "surface.json").read_text())


def breaks(released, present):
    changed = (key for key, fact in released.items() if key not in present or present[key] != fact)
    return [f"{key}: was {released[key]!r}, is {present.get(key, 'gone')!r}" for key in changed]


@pytest.mark.parametrize("part", RELEASED)
def test_all_that_was_released_is_still_there(part, tmp_path, cleanup):
    present = dict(PARTS[part](Installation(tmp_path, cleanup)))
    assert not (found := breaks(RELEASED[part], present)), "\n".join(found)


def test_pip_takes_this_for_an_upgrade():
    """It leaves an installation of the same version as it is, even when given a wheel or a git URL."""
    assert tuple(map(int, gputop.__version__.split(".")[:2])) > (0, 1)


@pytest.mark.parametrize(
    ("later", "is_a_break"),
    [
        pytest.param(lambda a, b=1, new=0, *, c=2, newer=0: None, False, id="added"),
        pytest.param(lambda a, b=1, c=2: None, False, id="now positional too"),
        pytest.param(lambda a, b=1: None, True, id="removed"),
        pytest.param(lambda a, new=0, b=1, *, c=2: None, True, id="moved"),
        pytest.param(lambda a, *, b=1, c=2: None, True, id="now by keyword only"),
        pytest.param(lambda a, /, b=1, *, c=2: None, True, id="now by position only"),
        pytest.param(lambda a, b=5, *, c=2: None, True, id="another default"),
        pytest.param(lambda a, b=1, *, c=2, new: None, True, id="newly required"),
    ],
)
def test_what_counts_as_a_break_of_a_signature(later, is_a_break):
    released = dict(introspect.call_facts("f", lambda a, b=1, *, c=2: None))
    assert bool(breaks(released, dict(introspect.call_facts("f", later)))) == is_a_break
