"""Are timers firing? The overview, the list, its filters and its search."""

import pytest
from django.db import connection

from benchmarks import admin as benchmark
from statichart_timers.admin import _queries
from statichart_timers.models import TimerJob

from .pages import LIST, page_of, scopes, words
from .rows import one_of_each, timer

pytestmark = pytest.mark.django_db


def test_the_verdict_goes_from_well_to_errors_to_late(admin_client):
    assert "Timers are on time No timer is overdue." in words(admin_client.get(LIST))
    timer(state="delivered", due_in=-600), timer(state="failed")
    shown = words(admin_client.get(LIST))
    assert "with errors: 0 retrying, 1 failed" in shown
    assert "The last one fired 10 min ago." in shown
    timer(due_in=-300), timer(state="suspended", due_in=-9000)
    oldest = timer(due_in=-1200, queue="gone from the settings")
    response = admin_client.get(LIST)
    assert "Timers are 20 min late" in words(response)
    assert "Overdue: 2." in words(response)
    assert f'<a href="{page_of(oldest)}">The oldest due timer' in response.text


def test_every_state_is_counted(admin_client):
    one_of_each(), timer(state="retryable")
    assert (
        "1 scheduled 1 available 2 retryable 1 suspended 1 executing "
        "1 delivered 1 discarded 1 cancelled 1 failed"
    ) in words(admin_client.get(LIST))


def test_the_chart_puts_each_timer_in_its_five_minutes(admin_client):
    for state, minutes in [
        *[("delivered", -57), ("delivered", -2), ("discarded", -2), ("scheduled", -2)],
        *[("scheduled", 7), ("retryable", 7), ("scheduled", 58)],
        *[("delivered", -61), ("cancelled", -2), ("suspended", 7), ("scheduled", 62)],  # not drawn
    ]:
        timer(state=state, due_in=minutes * 60)
    bars = admin_client.get(LIST).context_data["overview"]()["chart"]["bars"]
    assert [(bar.x // 20 - 12, bar.kind, bar.tally.count) for bar in bars] == [
        (-12, "fired", 1),
        (-1, "fired", 2),
        (-1, "overdue", 1),
        (1, "coming", 2),
        (11, "coming", 1),
    ]
    assert bars[1].height == 2 * bars[0].height


@pytest.mark.once
def test_a_row_shows_state_scope_event_due_time_attempts_and_queue(admin_client, settings):
    settings.TIME_ZONE = "UTC"
    job = timer("shop.order:42", due_in=300)
    row = f"scheduled shop.order:42 tick in 5 min {job.due_at:%Y-%m-%d %H:%M:%S}+00:00 0 timers"
    assert row in words(admin_client.get(LIST))


def test_the_filters(admin_client):
    one_of_each()
    timer("late", due_in=-60, queue="old"), timer("later", due_in=-600, delivery="script")
    assert scopes(admin_client, state="failed") == ["failed"]
    assert len(scopes(admin_client, state="pending")) == 6
    assert scopes(admin_client, overdue="yes") == ["later", "late"]
    assert scopes(admin_client, queue="old") == ["late"]
    assert scopes(admin_client, delivery="script", overdue="yes") == ["later"]
    assert scopes(admin_client, queue="unheard of") == []
    assert "By queue All old timers By delivery All default script" in words(admin_client.get(LIST))


@pytest.mark.parametrize("query", ["state=%00", "queue=%00", "delivery=", "overdue=no", "p=99"])
@pytest.mark.once
def test_a_bad_address_leads_back_to_the_list(admin_client, query):
    for _ in range(51):
        timer()
    assert admin_client.get(f"{LIST}?{query}").url == f"{LIST}?e=1"


def test_counts_stop_at_their_limit_and_say_so(admin_client, monkeypatch):
    monkeypatch.setattr(_queries, "MOST", 60)
    jobs = [timer(f"s{n}") for n in range(70)]
    shown = words(admin_client.get(LIST))
    assert "60+ scheduled" in shown
    assert "More timers match than are counted here" in shown
    assert scopes(admin_client, p=2) == [job.scope for job in jobs[19:9:-1]]
    assert "More timers match" not in words(admin_client.get(LIST, {"q": "s1"}))


def test_the_list_takes_no_more_queries_for_more_timers(
    admin_client, django_assert_max_num_queries
):
    one_of_each()
    with django_assert_max_num_queries(100) as few:
        admin_client.get(LIST)
    most = len(few) + 1  # for the ids of the page
    for n in range(60):
        timer(f"s{n}", "retryable")
    with django_assert_max_num_queries(most):
        admin_client.get(LIST)


def test_the_pages_work_without_use_tz(admin_client, settings):
    settings.USE_TZ = False
    job = timer(due_in=-600)
    timer(state="failed", due_in=-60), timer(state="delivered", due_in=-300)
    assert "Timers are 10 min late" in words(admin_client.get(LIST))
    assert "has waited 10 min" in words(admin_client.get(page_of(job)))


@pytest.mark.slow
@pytest.mark.postgresql
def test_the_benchmark_gets_an_answer_to_every_request(settings):
    settings.ALLOWED_HOSTS = ["localhost"]
    timings = benchmark.measure("broken", rows=300, repeats=1)
    assert {"?overdue=yes", "?q=core", "95/change/", "timers_status"} <= timings.keys()
    assert TimerJob.objects.values("state").distinct().count() == 9


@pytest.mark.slow
@pytest.mark.postgresql
def test_the_benchmark_gets_an_answer_about_workflows(settings):
    settings.ALLOWED_HOSTS = ["localhost"]
    assert "purchase/?chart_progress=stuck" in benchmark.measure("workflows", rows=300, repeats=1)


@pytest.mark.postgresql
@pytest.mark.parametrize("shape", benchmark.SHAPES)
def test_the_overview_never_reads_the_whole_table(shape, admin_client, monkeypatch):
    monkeypatch.setattr(_queries, "MOST", 100)
    benchmark.fill(shape, rows=20_000)
    overview = admin_client.get(LIST).context_data["overview"]

    def rows_read():
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables "
                "WHERE relname = 'statichart_timers_timerjob'"
            )
            return cursor.fetchone()[0]

    before = rows_read()
    overview()
    assert 0 < rows_read() - before < 10_000
