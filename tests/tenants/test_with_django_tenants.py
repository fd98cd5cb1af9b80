"""django-tenants needs settings of its own, so the `cases_` files run in a pytest of their own.

By hand: TEST_DATABASE=postgresql pytest --ds tests.tenants.settings tests/tenants/cases_*.py
"""

import os
import subprocess
import sys
from functools import partial

import pytest
from django.core.checks import run_checks

from statichart_timers import InvalidTimer
from statichart_timers._checks.tenants import refuse_unnamed_tenants
from statichart_timers.models import _tenancy
from tests.apps.plans.functions import nudge
from tests.apps.plans.models import Plan
from tests.conftest import installed
from tests.support.processes import ROOT
from tests.support.servers import PostgreSQL


@pytest.mark.postgresql
@pytest.mark.parametrize(
    ("chosen", "limit_set_calls"), [("test_", "1"), ("one_worker or rollback or strikes", "0")]
)
@pytest.mark.slow
def test_the_cases_pass(chosen, limit_set_calls):
    """With TENANT_LIMIT_SET_CALLS, django-tenants trusts its memory of the search path."""
    installed(PostgreSQL)
    files = sorted(ROOT.glob("tests/tenants/cases_*.py"))
    assert files
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--ds", "tests.tenants.settings", "-k", chosen, *files],
        cwd=ROOT,
        env={**os.environ, "TENANT_LIMIT_SET_CALLS": limit_set_calls},
        text=True,
        capture_output=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.once
def test_a_project_with_django_tenants_and_without_our_app_is_told_what_to_add(
    settings, monkeypatch
):
    def errors():
        return [each for each in run_checks(tags=["statichart_timers"]) if "E402" in each.id]

    assert errors() == []
    monkeypatch.setitem(settings.DATABASES["other"], "ENGINE", "django_tenants.postgresql_backend")
    [error] = errors()
    assert error.is_serious()
    assert "Add 'statichart_timers.contrib.tenants' to SHARED_APPS" in error.hint

    monkeypatch.setattr(_tenancy, "current", _tenancy.current)  # so that it is put back
    refuse_unnamed_tenants()
    for arm in lambda **when: Plan(pk=1).timers.arm("renew", **when), partial(nudge.arm, "key"):
        with pytest.raises(InvalidTimer, match="to SHARED_APPS"):
            arm(after="1h")
