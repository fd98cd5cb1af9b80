import re

import pytest

from tests.support.processes import ROOT
from tests.support.project import README, Project, examples

pytestmark = pytest.mark.once

PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.name)
def test_examples_work_in_a_new_project(page, tmp_path):
    project = Project(tmp_path)
    project.follow(page)
    assert "no issues" in project.manage("check")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
