"""A program that follows the docs of a release still runs, or the changelog says what to change.

The files in stored/ are never regenerated or edited. 1.1.0 had every signature of 1.0.0.
"""

import json
import re

import pytest

from tests.support.processes import ROOT

from .signatures import arguments, breaks, describe
from .stored_rows import FOLDER

pytestmark = pytest.mark.once

#: Stored names that the docs never gave: private columns, and what Django reads or adds.
UNDOCUMENTED = re.compile(
    r"\.(Meta|Media|label|verbose_name|Every\.interval"
    r"|TimerJob\.(get_\w+|key_scope|resumed_at|suspended_at))$"
)
#: Each intended break, as `breaks` words it, and the first cell of its row under "What breaks" in
#: CHANGELOG.md. For example: {"timers_fire --forever is gone": "`timers_fire`"}.
INTENDED_BREAKS = {}


def upgrade_steps():
    """Those of the next release, by the first cell of their row."""
    changelog = (ROOT / "CHANGELOG.md").read_text()
    section = changelog.split("\n### What breaks\n")[1].split("\n#")[0]
    return dict(re.findall(r"^\| (.+?) \| .+ \| (.+?) \|$", section, re.MULTILINE))


@pytest.mark.parametrize("release", ["1.1.0", "2.0.0"])
def test_every_documented_signature_holds_but_for_the_intended_breaks(release, transactional_db):
    released = json.loads((FOLDER / f"{release}-signatures.json").read_text())
    documented = {name: each for name, each in released.items() if not UNDOCUMENTED.search(name)}
    assert set(breaks(documented, describe())) == set(INTENDED_BREAKS)


def test_each_intended_break_has_its_upgrade_step_in_the_changelog():
    assert upgrade_steps().keys() >= {"Two releases side by side", *INTENDED_BREAKS.values()}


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
