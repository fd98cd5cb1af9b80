"""What the confirmation page says will happen, and the options that it offers."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.utils import timezone
from django.utils.translation import gettext, gettext_lazy, ngettext

from .._core.errors import InvalidTimer
from .._operating import changes
from .._operating.facts import time_left
from .._operating.formatting import local_time
from .._store import clock
from ..models import TimerJob, TimerQuerySet, _moving, _skipping
from ..models._changes import CANCEL, END_SERIES, IN_A_SERIES, RESCHEDULE, RESUME, SKIP, Change
from ..models._states import State


class _Resume(forms.Form):
    keep_remaining = forms.BooleanField(
        required=False,
        label=gettext_lazy(
            "Instead, give each timer the time that it had left when it was suspended"
        ),
    )


class _Reschedule(forms.Form):
    at = forms.DateTimeField(
        required=False,
        label=gettext_lazy("To"),
        widget=forms.DateTimeInput({"type": "datetime-local"}),
    )
    by = forms.CharField(
        required=False,
        empty_value=None,
        label=gettext_lazy("Or by"),
        help_text=gettext_lazy(
            "Such as 2h, or -2h for earlier. With working hours, it counts those."
        ),
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["at"].help_text = timezone.get_current_timezone_name()

    def clean(self) -> None:
        if self.errors:
            return
        if sum(value is not None for value in self.cleaned_data.values()) != 1:
            raise forms.ValidationError(gettext("Give either a time or a duration."))
        try:
            TimerJob.objects.none().reschedule(**self.cleaned_data)
        except InvalidTimer as error:
            raise forms.ValidationError(str(error)) from error


_OPTIONS: dict[Change, type[forms.Form]] = {RESUME: _Resume, RESCHEDULE: _Reschedule}


def options_form(change: Change, given: Any = None) -> forms.Form:
    return _OPTIONS.get(change, forms.Form)(given, label_suffix="")


def title(expected: changes.Outcome) -> str:
    if expected.changed:
        return str(expected.change.question % expected.changed)
    if not (running := expected.running):
        return gettext("Nothing to change")
    if expected.change is END_SERIES:
        return str(expected.change.question % running)
    return ngettext("Cancel %d executing timer?", "Cancel %d executing timers?", running) % running


def consequences(expected: changes.Outcome, affected: TimerQuerySet) -> Iterator[str]:
    if expected.changed or not expected.running:
        yield expected.change.consequence
    if expected.running:
        yield gettext(
            "An executing timer runs on, and counts as delivered if that attempt succeeds. Nothing "
            "follows it: no retry, and no later occurrence. A long function is told to stop."
        )
    if expected.change in (CANCEL, END_SERIES) and affected.filter(kind="periodic").exists():
        yield gettext("A periodic job begins again when a cluster next starts.")
    if expected.change is CANCEL and (series := affected.filter(IN_A_SERIES).count()):
        yield (
            ngettext(
                "This ends %d series: none of its later occurrences fires. "
                "To keep it, use “Skip this one”.",
                "This ends %d series: none of their later occurrences fires. "
                "To keep them, use “Skip this one”.",
                series,
            )
            % series
        )


def afterwards(change: Change, job: Any) -> list[str]:
    """When this timer would be due. `job` comes from `for_display`."""
    try:
        if change is SKIP:
            series = _skipping.next_in_place_of(job, clock.to_utc(job.now))
            return [_due(series and series.occurrence)]
        if change is RESUME and job.state == State.SUSPENDED:
            kept = gettext("with the %(left)s left, %(due)s")
            return [
                _due_once_resumed(job, keep_remaining=False),
                kept % {"left": time_left(job), "due": _due_once_resumed(job, keep_remaining=True)},
            ]
    except Exception:  # its page says why
        return [gettext("cannot be read")]
    return []


def _due_once_resumed(job: Any, *, keep_remaining: bool) -> str:
    now = clock.to_utc(job.now)
    changed = _moving.resumed(job, now, keep_remaining)
    return _due(
        None if changed is None else max(now, clock.to_utc(changed.get("run_at", job.run_at)))
    )


def _due(moment: Any) -> str:
    if moment is None:
        return gettext("its series ends")
    return gettext("then due %(time)s") % {"time": local_time(moment)}
