"""A translator's round trip: extract, translate, compile, and look for what stayed English."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from django.utils.html import strip_tags

from statichart_timers.models import TimerJob
from tests.support.processes import ROOT

from .pages import LIST, ask, page_of
from .rows import one_of_each, timer

pytestmark = [pytest.mark.django_db, pytest.mark.sqlite]

ENTRY = re.compile(r'^msgid "(.+)"\n(?:msgid_plural "(.+)"\n)?(?:msgstr.*\n)+', re.MULTILINE)


def shouted(message):
    return re.sub(r"%(\(\w+\))?\w|\\.|(.)", lambda m: m[0].upper() if m[2] else m[0], message)


def translated(entry):
    source = entry[0].partition("msgstr")[0]
    if entry[2]:
        return f'{source}msgstr[0] "{shouted(entry[1])}"\nmsgstr[1] "{shouted(entry[2])}"\n'
    return f'{source}msgstr "{shouted(entry[1])}"\n'


@pytest.fixture
def in_capitals(settings, tmp_path):
    """German, for its number formats, with every message of ours in capitals."""
    if not shutil.which("msgfmt"):
        pytest.skip("gettext is not installed")
    app = shutil.copytree(ROOT / "statichart_timers", tmp_path / "app")
    (app / "locale").mkdir(exist_ok=True)
    django = [sys.executable, "-m", "django"]
    alone = {"cwd": app, "check": True, "env": {"PATH": os.environ["PATH"]}}
    subprocess.run([*django, "makemessages", "--locale=de", "--no-wrap"], **alone)
    catalogue = app / "locale/de/LC_MESSAGES/django.po"
    catalogue.write_text(ENTRY.sub(translated, catalogue.read_text()))
    subprocess.run([*django, "compilemessages"], **alone)
    settings.LOCALE_PATHS, settings.LANGUAGE_CODE = [app / "locale"], "de"
    settings.USE_THOUSAND_SEPARATOR = True


@pytest.mark.slow
def test_every_word_of_ours_can_be_translated(admin_client, in_capitals):
    names = {"event": "E", "queue": "Q", "send_id": "S", "delivery": "D", "last_error": "X"}
    jobs = list(one_of_each(**names).values())
    timer("late", due_in=-600, **names)
    TimerJob.objects.filter(scope="late").update(id=12345)
    jobs.append(TimerJob.objects.get(scope="late"))
    TimerJob.objects.update(scope="S", discard_status="X")
    question = ask(admin_client, "resume", jobs)
    pages = [question, admin_client.get(LIST), *(admin_client.get(page_of(job)) for job in jobs)]
    assert not any("12.345" in response.text for response in pages)
    for response in pages:
        ours = re.search(r'<\w+ id="timers-.*?(</section>|</main>)', response.text, re.DOTALL)[0]
        not_words = r"&#?\w+;|[0-9a-f-]{36}|None"
        assert re.findall("[a-z]+", re.sub(not_words, "", strip_tags(ours))) == []
