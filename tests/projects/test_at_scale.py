"""Small twins of benchmarks/changing.py and benchmarks/stuck.py."""

import pytest
from django.apps import apps
from django.db import connection
from django.test.utils import CaptureQueriesContext

from benchmarks import changing as benchmark
from benchmarks import stuck
from statichart_timers.contrib.statemachine import ChartModel
from statichart_timers.models import TimerJob
from tests.apps.charts.models import Checkout

pytestmark = [pytest.mark.postgresql, pytest.mark.django_db]


def test_the_check_counts_thousands_of_timers():
    benchmark.fill(3000)
    assert benchmark.check() == {"gone": 3}


def test_renames_reach_every_row_and_load_no_timer():
    benchmark.fill(6000)
    steps = benchmark.steps()
    with CaptureQueriesContext(connection) as queries:
        megabytes = [benchmark.measure(steps[name])[1] for name in steps if "Rename" in name]

    renamed = TimerJob.objects.filter(scope__startswith="core.token:", send_id="unplugged")
    assert renamed.count() == 6000 - 6
    assert Checkout.objects.in_state("browsing").count() == 600
    charts = sum(issubclass(model, ChartModel) for model in apps.get_models())
    assert len(queries) < 20 + 3 * charts  # a few for each model, and none for each row
    assert not any("payload" in query["sql"] for query in queries)
    assert max(megabytes) < benchmark.MOST_MEGABYTES


def test_the_search_for_stuck_rows_makes_no_query_for_each(monkeypatch, django_assert_num_queries):
    monkeypatch.setattr(Checkout, "chart", stuck.order_chart())
    stuck.fill(Checkout, 3000, 50, 25)
    with django_assert_num_queries(7):
        stuck.seconds_to_find(Checkout)  # which checks what it finds
