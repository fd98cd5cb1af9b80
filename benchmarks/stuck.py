"""How long does `objects.stuck()` take among a million workflows?

    python -m benchmarks.stuck [--rows 1000000]

It starts a PostgreSQL of its own. It exits with 1 if the first case took more than a second.
"""

import argparse
import sys
import time

from statemachine import State, StateChart

from statichart_timers import timer_function
from tests.support.sql import sql

from .changing import own_database

MOST_SECONDS = 1
STUCK = 100
#: The percentages of rows that wait for a function, and for an event. The rest have ended.
CASES = {
    "5% in a function, 25% waiting": (5, 25),
    "all waiting for an event": (0, 100),
    "all in a function": (100, 0),
}

ROWS = """
    INSERT INTO charts_checkout (
        id, chart_states, chart_status, chart_data, amount, note, state, extras, changed_at)
    SELECT n, chart_states, chart_status, replace(chart_data, %s, left(md5(n::text), 16)), amount,
        note, state, extras, changed_at
    FROM charts_checkout, generate_series(10, 9 + %s::int) AS n
    WHERE id = CASE WHEN n < 10 + %s OR n %% 100 < %s THEN 1 WHEN n %% 100 < %s THEN 2 ELSE 3 END
"""
TIMERS = """
    INSERT INTO statichart_timers_timerjob (
        scope, ordinal, send_id, event, queue, delivery, created_at, due_at, run_at, delay_ms,
        id_from_author, payload, kind)
    SELECT 'charts.checkout:' || id || '#' || visit, 1, '_invoke.' || visit, 'charge', 'timers',
        'default', now(), now(), now(), 0, true, '', 'invocation'
    FROM charts_checkout, left(md5(id::text), 16) AS visit
    WHERE chart_states = 'charging' AND id >= 10 + %s
"""


def order_chart():
    @timer_function(name="benchmarks.stuck.charge")
    def charge(row, event):
        pass

    class Order(StateChart):
        reserving = State(initial=True, invoke=charge)
        charging = State(invoke=charge)
        shipping = State()
        refunding = State(invoke=charge)
        complete = State(final=True)

        done_invoke_reserving = reserving.to(charging)
        done_invoke_charging = charging.to(shipping)
        shipped = shipping.to(complete)
        cancel = shipping.to(refunding)
        done_invoke_refunding = refunding.to(complete)

    return Order


def fill(model, rows, in_function, waiting):
    """Copies of three real rows. The first `STUCK` wait for a function that has no timer."""
    for pk, state in enumerate(["charging", "shipping", "complete"], 1):
        model.objects.create(pk=pk).chart_move(state)
    visit = model.objects.get(pk=1).timers.all().pending().get().scope.partition("#")[2]
    sql(ROWS, visit, rows, STUCK, in_function, in_function + waiting)
    sql(TIMERS, STUCK)
    sql("ANALYZE charts_checkout, statichart_timers_timerjob")


def seconds_to_find(model):
    began = time.perf_counter()
    found = list(model.objects.stuck().values_list("pk", flat=True))
    seconds = time.perf_counter() - began
    if sorted(found) != list(range(10, 10 + STUCK)):
        raise AssertionError(f"It found {len(found)} rows, and {STUCK} are stuck.")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows, results = parser.parse_args().rows, []
    with own_database():
        from tests.apps.charts.models import Checkout

        Checkout.chart = order_chart()
        print(f"{f'stuck(), {rows:,} rows, best of 3':40} {'seconds':>9}")
        for name, shares in CASES.items():
            sql("TRUNCATE charts_checkout, statichart_timers_timerjob CASCADE")
            fill(Checkout, rows, *shares)
            results.append(min(seconds_to_find(Checkout) for _ in range(3)))
            print(f"{name:40} {results[-1]:9.2f}", flush=True)
    return int(results[0] > MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
