import argparse
import logging
import math
import os
import sys

import django
from django.conf import settings
from django.core.management import call_command

from tests import soak
from tests.support.servers import PgBouncer, PostgreSQL

parser = argparse.ArgumentParser(prog="python -m tests.soak", description=soak.__doc__)
parser.add_argument("--timers", type=int, default=4000, help="at least so many are set singly")
parser.add_argument("--bulk", type=int, default=20_000, help="and so many with arm_many")
parser.add_argument("--sagas", type=int, default=100, help="and so many sagas are run")
parser.add_argument("--faults", type=int, default=20, help="at least so many are injected")
parser.add_argument("--minutes", type=float, default=math.inf, help="then it audits what it has")
parser.add_argument("--seed", type=int, default=1, help="of the workload and the faults")
options = parser.parse_args()

for server in PostgreSQL, PgBouncer:
    if not server.is_installed():
        sys.exit(f"The soak needs the program {server.program}, which is not installed.")

os.environ.update(DJANGO_SETTINGS_MODULE="tests.settings", TEST_DATABASE="postgresql")
with PostgreSQL(durable=True) as postgresql, PgBouncer(postgresql) as pgbouncer:
    for database in settings.DATABASES.values():
        database.update(postgresql.address, NAME="postgres", CONN_MAX_AGE=60)
    probe = settings.STATICHART_TIMERS["DELIVERIES"]["script"] | {"TIMEOUT": 3}
    deliveries = {name: probe | {"QUEUE": name} for name in soak.CLUSTERS}
    deliveries["default"] = {"TIMEOUT": 3}
    deliveries["batched"] = {"TIMEOUT": 3, "BATCH": 20}
    deliveries["bulk"] = {"TIMEOUT": 3, "BATCH": 200, "QUEUE": "bulk"}
    deliveries["gateway"] = {"TIMEOUT": 20, "RATE": "8/s", "CONCURRENCY": 3, "BATCH": 2}
    settings.STATICHART_TIMERS = {"DELIVERIES": deliveries, "RETENTION": None}
    django.setup()
    logging.getLogger("django-q").setLevel(logging.WARNING)
    call_command("migrate", run_syncdb=True, verbosity=0)

    from .run import run

    sys.exit(0 if run(postgresql, pgbouncer, **vars(options)) else 1)
