"""Will the timers of each `TimerHost` model do what its author expects?"""

from collections.abc import Iterator, Sequence
from typing import Any

from django.apps import AppConfig, apps
from django.core.checks import CheckMessage, Error, Warning
from django.db import router

from .._conf import BadSetting, config
from .._core.errors import InvalidTimer
from .._core.overrides import is_overridden
from ..models import TimerHost, TimerJob
from ..models._handlers import failure_handlers_of, handlers_of
from ..models._hidden import CHOICE, hides_rows


def check_hosts(app_configs: Sequence[AppConfig] | None = None, **_: object) -> list[CheckMessage]:
    return [
        message
        for app in (apps.get_app_configs() if app_configs is None else app_configs)
        for model in app.get_models()
        if issubclass(model, TimerHost) and not model._meta.proxy  # no timer goes to a proxy
        for check in (_check_hidden_rows, _check_database, _check_alias, _check_failure_handlers)
        for message in check(model)
    ]


def _check_hidden_rows(model: Any) -> Iterator[CheckMessage]:
    if (choice := model.timer_hidden_rows) in ("fire", "discard"):
        return
    if choice is not None:
        problem = f"timer_hidden_rows cannot be {choice!r}."
    elif hides_rows(model) and not is_overridden(model, "timer_status"):
        problem = (
            f"Its default manager, {model._default_manager.name!r}, hides rows, and nothing says "
            "whether their timers fire."
        )
    else:
        return
    hint = f"Set timer_hidden_rows to {CHOICE} To decide for each row, define timer_status()."
    yield Error(problem, hint=hint, obj=model, id="statichart_timers.E501")


def _check_database(model: Any) -> Iterator[CheckMessage]:
    if (own := router.db_for_write(model)) != (timers := router.db_for_write(TimerJob)):
        yield Error(
            f"The model is in the database {own!r} and its timers are in {timers!r}. They cannot "
            "commit together, so a crash or a rollback can lose a timer or repeat a delivery.",
            hint="Route both to one database. To accept that risk, silence this check.",
            obj=model,
            id="statichart_timers.E504",
        )


def _check_alias(model: Any) -> Iterator[CheckMessage]:
    if not isinstance(model.timer_delivery, str):
        return  # a property can be asked only of a row
    try:
        config().delivery(model.timer_delivery)
    except InvalidTimer as error:
        yield Warning(
            f"In timer_delivery, {error}",
            hint="Add that entry, or name another. Until then, arming a timer raises.",
            obj=model,
            id="statichart_timers.W502",
        )
    except BadSetting:
        pass  # E001 reports it


def _check_failure_handlers(model: Any) -> Iterator[CheckMessage]:
    if model.on_timer is not TimerHost.on_timer:
        return  # it takes other events than those of its handlers
    for event, method in failure_handlers_of(model).items():
        if event not in handlers_of(model):
            yield Warning(
                f"{method}() is the failure handler of {event!r}, which has no @timer_handler.",
                hint=f"Check its spelling. The model handles {sorted(handlers_of(model))}.",
                obj=model,
                id="statichart_timers.W503",
            )
