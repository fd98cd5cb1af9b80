"""How much of Python's time does a step of a chart take, here and in release 1.1.0?

    python -m benchmarks.charts [--steps 20] [--rounds 20]

It starts a PostgreSQL of its own, and takes 1.1.0 from the git history. A step is one `send`, with
its transaction and its queries. The figures are CPU time, so they leave the server's work out. It
exits with 1 if a target is missed.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

ROOT = Path(__file__).parent.parent
RELEASE = "15e0419"  # 1.1.0

MOST_OF_THE_RELEASE = 1 / 3
MOST_GROWTH = 1.25  # from 5 states to 1,000
MOST_MILLISECONDS_FOR_REGIONS = 200


def ring_class(size):
    """Each step counts itself in a variable, as those of `ring_file` do."""
    from statemachine import State, StateChart

    states = [State(initial=number == 0) for number in range(size)]
    for state, following in zip(states, [*states[1:], states[0]], strict=True):
        state.to(following, event="go")

    def on_go(self):
        self.count = getattr(self, "count", 0) + 1

    attributes = {f"s{number}": state for number, state in enumerate(states)}
    return type(StateChart)("Ring", (StateChart,), attributes | {"on_go": on_go})


def ring_file(size, datamodel="python"):
    state = """<state id="s{}"><transition event="go" target="s{}">
        <assign location="count" expr="count + 1"/></transition></state>"""
    states = "".join(state.format(number, (number + 1) % size) for number in range(size))
    data = '<datamodel><data id="count" expr="0"/></datamodel>'
    return f'<scxml datamodel="{datamodel}">{data}{states}</scxml>'


def regions_file(count):
    region = """<state id="r{0}"><state id="a{0}"><transition event="go" target="b{0}"/></state>
        <state id="b{0}"><transition event="go" target="a{0}"/></state></state>"""
    return f'<scxml><parallel id="p">{"".join(map(region.format, range(count)))}</parallel></scxml>'


#: What makes each chart, and its share of the steps. 1.1.0 takes seconds for one of the last.
CHARTS = {
    "class, 5 states": (lambda: ring_class(5), 1),
    "class, 100 states": (lambda: ring_class(100), 0.2),
    "class, 1,000 states": (lambda: ring_class(1000), 0.2),
    "SCXML, 5 states": (lambda: ring_file(5), 1),
    "SCXML, 100 states": (lambda: ring_file(100), 0.2),
    "SCXML, 1,000 states": (lambda: ring_file(1000), 0.2),
    "ECMAScript, 5 states": (lambda: ring_file(5, "ecmascript"), 1),
    "50 regions": (lambda: regions_file(50), 0),
    "200 regions": (lambda: regions_file(200), 0),
}


def serve(database, folder, steps):
    """For each chart's name that it reads, print the milliseconds of a step."""
    import django
    from django.conf import settings
    from django.core.management import call_command
    from django.db import connection, models

    apps = ["django_q", "statichart_timers"]
    cluster = {"orm": "default", "timeout": 90, "retry": 120}
    settings.configure(
        DATABASES={"default": database}, INSTALLED_APPS=apps, Q_CLUSTER=cluster, SECRET_KEY="bench"
    )
    django.setup()
    call_command("migrate", verbosity=0)
    from statichart_timers.contrib.statemachine import ChartModel

    class Order(ChartModel):
        id = models.BigAutoField(primary_key=True)
        customer = models.CharField(max_length=40, default="someone")
        amount = models.IntegerField(default=0)

        class Meta:
            app_label = "bench"

    with connection.schema_editor() as editor:
        editor.create_model(Order)
    charts, orders = {}, {}
    for name in map(str.strip, sys.stdin):
        make, share = CHARTS[name]
        if name not in charts:
            if isinstance(chart := make(), str):
                (path := Path(folder, f"{name}.scxml")).write_text(chart)
                chart = path
            Order.chart = charts[name] = chart
            orders[name] = Order.objects.create()
        Order.chart, count = charts[name], int(steps * share) or 1
        began = time.process_time()
        for _ in range(count):
            assert orders[name].send("go")
        print((time.process_time() - began) / count * 1000, flush=True)


@contextmanager
def release_in(package_folder, **arguments):
    """Gives a function that measures one round, in a process that has this release."""
    from tests.support.servers import PostgreSQL

    environment = os.environ | {"PYTHONPATH": str(package_folder)}
    environment.pop("DJANGO_SETTINGS_MODULE", None)
    with PostgreSQL(durable=False) as server:
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", **server.address}
        given = json.dumps({"database": database, **arguments})
        command = [sys.executable, "-P", __file__, "--serve", given]
        with subprocess.Popen(
            command, env=environment, stdin=PIPE, stdout=PIPE, text=True
        ) as child:

            def measure(name):
                print(name, file=child.stdin, flush=True)
                return float(child.stdout.readline())

            yield measure


def compare(names, steps, rounds):
    """The best round of each chart, in 1.1.0 and now. They take turns, to meet the same load."""
    before, now = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        with (
            release_in(folder, folder=folder, steps=steps) as old,
            release_in(ROOT, folder=folder, steps=steps) as new,
        ):
            for name in names * rounds:
                for measure, best in (old, before), (new, now):
                    if best.get(name, 0) < 50:  # or else once is enough
                        best[name] = min(measure(name), best.get(name, math.inf))
    return before, now


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(**json.loads(options.serve))
    before, now = compare(list(CHARTS), options.steps, options.rounds)
    print(f"{'ms of CPU for a step':24}{'1.1.0':>10}{'now':>10}{'ratio':>8}")
    for name in CHARTS:
        print(f"{name:24}{before[name]:10.2f}{now[name]:10.2f}{now[name] / before[name]:8.3f}")
    met = [now["200 regions"] < MOST_MILLISECONDS_FOR_REGIONS]
    for form in "class", "SCXML":
        small = now[f"{form}, 5 states"]
        met.append(small <= before[f"{form}, 5 states"] * MOST_OF_THE_RELEASE)
        met.append(now[f"{form}, 1,000 states"] <= small * MOST_GROWTH)
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
