from django.core.checks import run_checks


def check_messages():
    """What `manage.py check --tag statichart_timers` would show."""
    return [each for each in run_checks(tags=["statichart_timers"]) if not each.is_silenced()]
