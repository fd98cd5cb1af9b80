import re

import pytest

from tests.support.processes import ROOT
from tests.support.project import README, Project, examples
from tests.support.reader import Reader, blocks

pytestmark = pytest.mark.once

PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]
# The tutorial is a story with a cluster and a kill: tests/release/test_packaging.py follows it.
WITH_EXAMPLES = [page for page in PAGES if any(examples(page)) and page.stem != "tutorial"]
OUR_WORDS = {
    "scope": r"[Ss]copes?",
    "send-id": r"[Ss]end\sids?",
    "ordinal": r"[Oo]rdinals?",
    "delivery": r"[Dd]eliver(?:y|ies)",
    "host": r"[Hh]osts?",
    "states": r"`(?:scheduled|available|retryable|suspended|executing|delivered|discarded|failed)`",
}


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda p: p.name)
def test_examples_work_in_a_new_project(page, tmp_path):
    Project(tmp_path).follow(page)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.slow
def test_the_readmes_example_prints_what_it_shows(tmp_path):
    Project(tmp_path).follow(README)
    [started] = [block for block in blocks(README) if "qcluster\n" in block[1]]
    Reader(tmp_path).follow([started])


def first_use(text, pattern):
    """In the prose: not in code, a heading or the address of a link."""
    skipped = r"^```.*?^```|^#[^\n]*|\]\([^)]*\)"
    word = rf"(?P<word>(?<![\w-]){pattern}(?![\w-]))"
    found = re.finditer(rf"{skipped}|{word}|`[^`]*`", text, re.MULTILINE | re.DOTALL)
    return next((each for each in found if each["word"]), None)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_our_own_words_are_linked_or_explained_where_a_page_first_uses_them(page):
    text = page.read_text()
    unexplained = [
        anchor
        for anchor, pattern in OUR_WORDS.items()
        if (use := first_use(text, pattern))
        and not re.match(rf"\*:|\]\(\S*glossary\.md#{anchor}\)", text[use.end() :])
    ]
    assert page.stem == "glossary" or unexplained == []
