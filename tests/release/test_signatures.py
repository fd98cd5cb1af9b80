"""A program that was written against an earlier release still runs.

The files in stored/ are never regenerated or edited. If this fails, mend the code.
"""

import json

import pytest

from .signatures import arguments, breaks, describe
from .stored_rows import FOLDER

pytestmark = pytest.mark.once


@pytest.mark.parametrize("release", ["1.0.0", "1.1.0"])
def test_every_released_signature_still_holds(release, transactional_db):
    released = json.loads((FOLDER / f"{release}-signatures.json").read_text())
    assert list(breaks(released, describe())) == []


@pytest.mark.parametrize(
    ("today", "found"),
    [
        (lambda a, b=1, c=2, *, d=3: ..., []),
        (lambda a=0, b=1: ..., []),
        (lambda a, b=1, *, c: ..., ["f now requires: c"]),
        (lambda a, b=2: ..., ["f no longer offers: b defaults to 1"]),
        (lambda a, c=0, b=1: ..., ["f no longer offers: b in place 2"]),
        (lambda a, *, b=1: ..., ["f no longer offers: b in place 2"]),
        (lambda a, /, b=1: ..., ["f no longer offers: a by name"]),
    ],
)
def test_only_what_is_optional_may_be_added(today, found):
    def described(function):
        return {"f": dict(zip(["offers", "requires"], arguments(function), strict=True))}

    assert list(breaks(described(lambda a, b=1: ...), described(today))) == found
