"""Finding a timer with what support has in hand."""

import pytest
from django.core.management import CommandError

from statichart_timers.admin import _queries
from statichart_timers.models import TimerJob

from .pages import LIST, scopes, words
from .rows import report, run, timer

pytestmark = pytest.mark.django_db

KEY = "0b6f1c1e-52a4-4c0e-9d59-0a3c6f1d2e77"
ROW, LONGER, USER = "core.device:9042", "core.device:90420", "auth.user:9042"
FINDS = {
    **dict.fromkeys([ROW, f"  {ROW}\r\n", f'"{ROW}"', f"“{ROW}”", "Core.Device:9042"], (ROW,)),
    **dict.fromkeys(["device 9042", "Device #9042", "device: 9042", "deviceproxy 9042"], (ROW,)),
    **dict.fromkeys(["9042", "#9042"], (USER, ROW)),
    **dict.fromkeys([f"{ROW}*", "Device:9*", "core.device:", "core.dev", "device"], (ROW, LONGER)),
    **dict.fromkeys(["two w", "two words 🙂", "expire", "a:b"], ("two words 🙂",)),
    **dict.fromkeys([KEY, KEY.upper().replace("-", ""), f"group {KEY}"], (f"auth.group:{KEY}",)),
    **dict.fromkeys(["core.device:904", "room:4", "%", "x" * 300, "9" * 30, "a: ", "# #"], ()),
    **dict.fromkeys(["device9042", "DEVICE  # 9042", "core. device : 9042"], (ROW,)),
    **dict.fromkeys(["Expire", "A:B", "Two  W"], ("two words 🙂",)),
    "Room : 42": ("room:42",),
    "room:4*": ("room:42",),
}


def test_search_finds_what_a_term_stands_for_and_no_more(admin_client):
    for scope in (ROW, LONGER, USER, "room:42", f"auth.group:{KEY}"):
        timer(scope)
    timer("two words 🙂", event="expire"), timer("two words 🙂", event="a:b")
    TimerJob.objects.filter(pk=9042).delete()  # a sequence may have got that far
    assert {term: tuple(sorted({*scopes(admin_client, q=term)})) for term in FINDS} == FINDS


def test_search_finds_a_timer_by_its_id_or_its_idempotency_key(admin_client):
    timer("other", "failed")
    for state in ("executing", "retryable", "failed", "delivered"):
        job = timer(state, state)
        for term in (job.pk, f"Timer {job.pk}", f" {job.idempotency_key.upper()}"):
            assert scopes(admin_client, q=term) == [state]


def test_each_row_says_why_it_was_found(admin_client):
    job = timer("a", "failed", event="expire")
    timer(f"core.device:{job.pk}")
    shown = words(admin_client.get(LIST, {"q": job.pk}))
    assert "a found by its id" in shown
    assert f"core.device:{job.pk} found by its scope" in shown
    for term, why in ("EXPIRE", "event"), (job.idempotency_key, "idempotency key"):
        assert f"a found by its {why}" in words(admin_client.get(LIST, {"q": term}))
    assert "found by" not in words(admin_client.get(LIST))


def test_a_key_that_is_too_old_for_the_admin_is_found_by_the_command(admin_client, monkeypatch):
    monkeypatch.setattr(_queries, "MOST", 1)
    old, _ = timer("old", "delivered", due_in=-60), timer("new", "delivered")
    shown = words(admin_client.get(LIST, {"q": old.idempotency_key}))
    assert "The command timers_show looks among all." in shown
    assert report("timers_show", old.idempotency_key)["id"] == old.pk


def test_the_list_filters_by_event_and_by_model(admin_client):
    timer(ROW, event="a"), timer(USER, event="b"), timer("gone.model:1")
    assert scopes(admin_client, event="b") == scopes(admin_client, model="auth.user") == [USER]
    assert scopes(admin_client, model="core.device") == [ROW]
    assert scopes(admin_client, model="gone.model") == ["gone.model:1"]
    page = admin_client.get(LIST).text
    for choice in ("event=a", "event=offline", "model=auth.user", "model=core.device"):
        assert f'"?{choice}"' in page


def test_timers_show_gives_the_page_in_a_terminal():
    job = timer("a\x1b[2J", "retryable", last_error="one\nOSError: \x1btwo", data="private")
    shown = run("timers_show", job.pk)
    assert f"Timer {job.pk} is retryable.\nAttempt 1 of 20 went wrong. The next try is" in shown
    for part in (r"a\x1b[2J", job.idempotency_key, "in 60 min", "one\nOSError: \\x1btwo"):
        assert part in shown
    assert "private" not in shown
    assert "\x1b" not in shown
    assert report("timers_show", f"#{job.pk}")["diagnosis"].startswith("Attempt 1 of 20")


@pytest.mark.parametrize(
    ("given", "problem"),
    [("404", "no timer 404"), (KEY, "no timer"), (ROW, "timers_list"), ("9" * 25, "timer's id")],
)
def test_timers_show_says_why_it_finds_nothing(given, problem):
    with pytest.raises(CommandError, match=problem):
        run("timers_show", given)
