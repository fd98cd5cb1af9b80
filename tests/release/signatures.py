"""What a program can rely on: arguments, settings, flags, routes, gauges and `--json` keys.

Each subject has a list of what it offers, and one of what it requires. A release may offer more
and require less than the one before it.
"""

import inspect
import json
import pkgutil
from importlib import import_module
from io import StringIO

from django.contrib import admin
from django.core.management import BaseCommand, call_command, get_commands, load_command_class
from django.db.models import Model
from django_q.brokers import Broker

import statichart_timers
from statichart_timers import _conf
from statichart_timers._checks.cluster import _OUR_KEYS
from statichart_timers.contrib.prometheus import TimerCollector
from statichart_timers.models import TimerJob
from tests.apps.release.models import Bill
from tests.support.timers import fire, scripted

APP = "statichart_timers"
MIXED_INTO = {"TimerBrokerMixin": Broker, "TimerHostAdminMixin": admin.ModelAdmin}


def describe():
    """The signatures of the installed code. It stores a few timers, for the commands to report."""
    parts = public_names(), settings(), flags(), routes(), gauges(), json_keys()
    return {
        subject: {"offers": sorted(offers), "requires": sorted(requires)}
        for part in parts
        for subject, offers, requires in part
    }


def breaks(released, today):
    """What would stop a program that was written against `released`, in words."""
    for subject, before in released.items():
        if subject not in today:
            yield f"{subject} is gone"
            continue
        for fact in sorted({*before["offers"]} - {*today[subject]["offers"]}):
            yield f"{subject} no longer offers: {fact}"
        for name in sorted({*today[subject]["requires"]} - {*before["requires"]}):
            yield f"{subject} now requires: {name}"


def public_names():
    found = pkgutil.walk_packages(statichart_timers.__path__, f"{APP}.")
    for module in [APP, *(each.name for each in found if "._" not in each.name)]:
        for name in getattr(import_module(module), "__all__", []):
            subject, value = f"{module}.{name}", getattr(import_module(module), name)
            if inspect.isclass(value):
                yield from the_class(subject, value)
                yield from members(subject, value)
            elif is_ours(type(value)):
                yield from members(subject, type(value))
            else:
                yield subject, *arguments(value)


def is_ours(cls):
    return cls.__module__.split(".")[0] == APP


def the_class(subject, cls):
    bases = [base.__name__ for base in cls.__mro__[1:-1] if base.__module__ == "builtins"]
    yield subject, [f"base {name}" for name in bases], getattr(cls, "__abstractmethods__", [])
    if any(is_ours(base) and "__init__" in vars(base) for base in cls.__mro__):
        yield f"{subject}()", *arguments(cls.__init__)


def members(subject, cls):
    """Each public member whose signature is not another library's."""
    ours = [base for base in cls.__mro__ if is_ours(base)]
    theirs = [base for base in cls.__mro__ if not is_ours(base)]
    names = {name for base in ours for name in [*vars(base), *inspect.get_annotations(base)]}
    # A mixin overrides methods of a class that is not among its bases.
    theirs += MIXED_INTO.get(cls.__name__, Model).__mro__
    names -= {name for base in theirs for name in vars(base)}
    if issubclass(cls, Model):  # what Django adds differs between its versions
        names -= {"DoesNotExist", "MultipleObjectsReturned", "NotUpdated"}
    for name in sorted(name for name in names if not name.startswith("_")):
        member = inspect.getattr_static(cls, name, None)
        yield f"{subject}.{name}", *arguments(getattr(member, "__func__", member))


def arguments(function):
    if not inspect.isfunction(function):
        return [], []
    offers, requires = ["await" if inspect.iscoroutinefunction(function) else "call"], []
    parameters = inspect.signature(function).parameters.values()
    for place, each in enumerate(p for p in parameters if p.name not in ("self", "cls")):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            offers.append(each.kind.description)
            continue
        if each.kind != each.KEYWORD_ONLY:
            offers.append(f"{each.name} in place {place + 1}")
        if each.kind != each.POSITIONAL_ONLY:
            offers.append(f"{each.name} by name")
        if each.default is each.empty:
            requires.append(each.name)
        else:
            offers.append(f"{each.name} defaults to {each.default!r}")
    return offers, requires


def settings():
    for subject, defaults in {
        "STATICHART_TIMERS": _conf.DEFAULTS,
        "STATICHART_TIMERS['DELIVERIES'][alias]": _conf.DELIVERY_DEFAULTS,
        "STATICHART_TIMERS['CODEC']": _conf.CODEC_DEFAULTS,
    }.items():
        yield subject, [f"{key} defaults to {value!r}" for key, value in defaults.items()], []
    yield "Q_CLUSTER", _OUR_KEYS, []


def flags():
    djangos = {action.dest for action in BaseCommand().create_parser("", "")._actions}
    for command in sorted(name for name, app in get_commands().items() if app == APP):
        actions = load_command_class(APP, command).create_parser("", command)._actions
        actions = [action for action in actions if action.dest not in djangos]
        # Before Python 3.12, argparse calls a positional that may be empty required.
        yield command, [], [a.dest for a in actions if a.required and a.nargs != "*"]
        for action in actions:
            offers = [
                f"{action.dest} in call_command",
                f"default {action.default!r}",
                f"{type(action).__name__.strip('_')} with nargs={action.nargs}",
                *(f"choice {choice}" for choice in action.choices or []),
            ]
            for flag in action.option_strings or [action.dest]:
                yield f"{command} {flag}", offers, []


def routes():
    timers = admin.site.get_model_admin(TimerJob)
    yield "admin routes", [f"{url.name} at {url.pattern}" for url in timers.urls if url.name], []
    yield "admin actions", [action.__name__ for action in timers.actions], []
    yield "admin filters", [each.parameter_name for each in timers.list_filter], []


def gauges():
    yield "Prometheus gauges", [gauge.name for gauge in TimerCollector().describe()], []


def json_keys():
    scripted("fired")
    yield "timers_fire --json output", set(key_paths(json.loads(fire("--json")))), []
    overdue = scripted("overdue")
    Bill.objects.bulk_create([Bill()])
    for command, *options in [
        ["timers_status"],
        ["timers_list"],
        ["timers_show", overdue.pk],
        ["timers_check"],
        ["timers_reschedule", "--all", "--by=1h"],
        ["timers_dismiss", "--all"],
        ["timers_backfill", "release.Bill"],
        ["timers_suspend", "--all"],
        ["timers_resume", "--all"],
        ["timers_retry", "--all"],
        ["timers_cancel", "--all"],
        ["timers_prune", "--all"],
    ]:
        call_command(command, *options, "--json", stdout=(output := StringIO()))
        yield f"{command} --json output", set(key_paths(json.loads(output.getvalue()))), []


def key_paths(value, path=""):
    """Such as `.queues.timers.pending: int`."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from key_paths(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from key_paths(inner, f"{path}[]")
    else:
        yield f"{path}: {type(value).__name__}"
