"""From an error to its timers."""

import traceback

import pytest

from statichart_timers._operating.errors import ErrorKind, kind_of
from statichart_timers.admin import _queries
from statichart_timers.models import TimerJob
from tests.support.timers import deliveries, fire, scripted

from .pages import LIST, agree, ask, page_of, words
from .rows import report, timer

pytestmark = pytest.mark.django_db


class Refused(Exception):
    pass


def send(error, cause=None):
    raise error from cause


def charge(error):
    raise error


def stored(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return "".join(traceback.format_exception(error))


def failed(scope, function, error, state="failed", **columns):
    return timer(scope, state, last_error=stored(function, error), **columns)


def groups(client):
    return client.get(LIST).context_data["overview"]()["errors"]["groups"]


def listed(client, url):
    return sorted(job.scope for job in client.get(url).context["cl"].result_list)


def test_both_databases_read_the_same_kind_from_a_traceback():
    here = "@test_errors.py:send"
    kinds = {
        stored(send, ValueError("a: b\nDETAIL: 100%")): f"ValueError{here}",
        stored(send, Refused()): f"{__name__}.Refused{here}",
        stored(send, KeyError("outer"), OSError("inner")): f"KeyError{here}",
        stored(send, ExceptionGroup("both", [OSError()])): f"ExceptionGroup{here}",
        'Traceback:\n  File "C:\\app\\é.py", line 1, in <module>\n    x\nÉ: y': "É@é.py:<module>",
        "WorkerLost: The worker died.": "WorkerLost@",
        "x" * 300: "x" * 120 + "@",
        "": "@",
    }
    for text in kinds:
        timer(last_error=text)
    assert {text: kind_of(text) for text in kinds} == kinds
    assert dict(TimerJob.objects.values_list("last_error", ErrorKind())) == kinds


def test_a_group_is_one_type_place_event_and_state_and_links_to_just_its_timers(admin_client):
    for name in ("ann", "bob", "cyd"):
        failed(name, send, Refused(f"{name}@example.com"), due_in=-25 * 3600)
    failed("type", send, OSError()), failed("place", charge, Refused())
    failed("event", send, Refused(), event="a&b"), failed("state", send, Refused(), "retryable")
    failed("mended", send, Refused(), "delivered"), timer("no error", "failed")
    largest, *others = groups(admin_client)
    assert (str(largest.tally), largest.raised_in) == ("3", "test_errors.py:send")
    assert (largest.summary, largest.when) == (f"Refused ({__name__})", "25 h ago")
    assert "timers-errors" not in admin_client.get(largest.url).text
    assert listed(admin_client, largest.url) == ["ann", "bob", "cyd"]
    assert sorted(listed(admin_client, group.url) for group in others) == [
        [scope] for scope in ("event", "no error", "place", "state", "type")
    ]

    any_one = [TimerJob.objects.get(scope="ann")]
    question = ask(admin_client, "retry", any_one, largest.url.removeprefix(LIST), select_across=1)
    assert "Retried 3 timers." in words(agree(admin_client, question))


def test_the_commonest_message_comes_first_and_links_to_just_its_timers(admin_client, settings):
    settings.STATICHART_TIMERS = deliveries(MAX_ATTEMPTS=1)
    for scope, status in zip("abcd", ("503", "503", "5030", "404"), strict=True):
        scripted(scope, ["throw", "ValueError", status])
    fire()
    [group] = groups(admin_client)
    assert "4× ValueError failed" in words(admin_client.get(LIST))  # noqa: RUF001
    assert [(each.tally.count, each.text) for each in group.messages] == [
        (2, "ValueError: 503"),
        (1, "ValueError: 404"),
        (1, "ValueError: 5030"),
    ]
    assert listed(admin_client, group.messages[0].url) == ["a", "b"]
    query = group.messages[1].url.removeprefix(LIST)
    question = ask(admin_client, "dismiss", TimerJob.objects.all()[:1], query, select_across=1)
    assert "Dismissed 1 timer." in words(agree(admin_client, question))
    assert TimerJob.objects.dismissed().get().scope == "d"


def test_an_error_shows_its_message_before_its_module(admin_client):
    failed("a", send, Refused("no card"))
    assert words(admin_client.get(LIST)).count(f"Refused: no card ({__name__})") == 2


def test_what_a_worker_stores_is_grouped(admin_client):
    jobs = [scripted(word, ["throw", "ValueError", word]) for word in ("one", "two")]
    fire()
    assert [group.tally.count for group in groups(admin_client)] == [2]
    same = admin_client.get(page_of(jobs[0])).context["same_error_url"]
    assert listed(admin_client, same) == ["one", "two"]


def test_the_overview_says_what_it_left_out(admin_client, monkeypatch):
    for number in range(8):
        failed("s", send, Refused(), event=f"e{number}")
    assert "There are 2 more groups" in words(admin_client.get(LIST))
    monkeypatch.setattr(_queries, "MOST", 2)
    assert [str(group.tally) for group in groups(admin_client)] == ["1+", "1+"]
    assert "Only the latest 2 of each state" in words(admin_client.get(LIST))


def test_the_commands_filter_by_error():
    failed("a", send, Refused()), failed("b", charge, Refused())
    failed("c", send, OSError("Refused")), timer("d")
    for error, found in {
        "Refused": "ab",
        f"{__name__}.Refused": "ab",
        f"{__name__}.Refused@test_errors.py:charge": "b",
        "OSError": "c",
        "Error": "",
        ".*(": "",
    }.items():
        assert "".join(job["scope"] for job in report("timers_list", "--error", error)) == found
    assert report("timers_retry", "--error", "Refused", "--error", "KeyError")["changed"] == 2
