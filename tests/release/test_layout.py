"""What is public, and which way the imports point."""

import ast
import graphlib
import importlib
import inspect
import re
from importlib.util import resolve_name

import pytest

from tests.support.processes import ROOT

pytestmark = pytest.mark.sqlite

PACKAGE = ROOT / "statichart_timers"
# A release may add to this, and never take away.
PUBLIC = {
    "": "Cancel CorruptPayload Delivered DeliveryBackend DeliveryTimeout Discarded Event Failure "
    "InvalidTimer PeriodicJob Retry SendDelayed Snooze TimerCancelled TimerFunction WorkerLost "
    "current_timer fired_event parse_duration periodic timer_function",
    ".admin": "TimerHostAdminMixin TimerJobAdmin",
    ".apps": "StatichartTimersConfig",
    ".backoff": "exponential",
    ".broker": "TimerBroker TimerBrokerMixin",
    ".contrib": "",
    ".contrib.fernet": "FernetCodec reencrypt timers_under_key",
    ".contrib.fsm": "TimedFSM",
    ".contrib.opentelemetry": "TracedModelDelivery TracingMixin trace_context",
    ".contrib.prometheus": "TimerCollector",
    ".contrib.statemachine": (
        "ChartError ChartModel ChartQuerySet ChartSession ChartStep Child Each Undo"
    ),
    ".contrib.statemachine.apps": "TimerChartsConfig",
    ".contrib.statemachine.models": "",
    ".contrib.tenants": "",
    ".contrib.tenants.apps": "TimerTenantsConfig",
    ".deliveries": "ModelDelivery Session SessionDelivery sessions",
    ".models": "HostTimers TimerHost TimerJob TimerManager TimerQuerySet TimerState "
    "batch_handler failure_handler timer_handler",
    ".schedules": "Cron Every WorkingHours",
    ".operations": "MoveChartState RenameChartState RenameTimerEvent RenameTimerHost",
    ".signals": "timer_cancelled timer_delivered timer_discarded timer_failed timer_rescued "
    "timer_scheduled",
    ".status": "Figures Status get_status",
    ".tasks": "TimerBackend",
    ".testing": "TimerClock",
}
# Each imports only from its own line and those above it.
LAYERS = [
    "_core",
    "_payload _conf backoff signals schedules",
    "_store",
    "models",
    "_kinds _worker _functions _tasks _operating status __init__",
    "deliveries tasks testing broker _cluster _checks migrations",
    "operations admin apps _pytest_plugin",
    "management",
    "contrib",
]


def modules():
    for path in PACKAGE.rglob("*.py"):
        yield path, path.relative_to(PACKAGE).with_suffix("").parts


def imports(path, *, for_types=False):
    """Absolute names. Those that are imported for type checkers alone come only if asked for."""
    package = ".".join(path.relative_to(ROOT).parent.parts)
    source = path.read_text()
    if not for_types:
        source = re.sub(r"if TYPE_CHECKING:\n(    .*\n|\n)+", "if 0: ...\n", source)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def import_graph():
    """For each of our modules, those of ours that it imports, for type checkers too."""
    paths = {
        ".".join((PACKAGE.name, *parts)).removesuffix(".__init__"): path
        for path, parts in modules()
    }
    return {
        module: {
            name if name in paths else name.rpartition(".")[0]
            for name in imports(path, for_types=True)
            if name.startswith(f"{PACKAGE.name}.")
        }
        for module, path in paths.items()
    }


def test_the_public_names_are_these_and_the_reference_has_them_all():
    found = {}
    for _, parts in modules():
        parts = [part for part in parts if part != "__init__"]
        if not any(p.startswith("_") or p in ("management", "migrations") for p in parts):
            name = "".join(f".{part}" for part in parts)
            module = importlib.import_module(f"statichart_timers{name}")
            found[name] = " ".join(sorted(getattr(module, "__all__", [])))
    assert found == PUBLIC
    words = set(re.findall(r"\w+", (ROOT / "docs/reference.md").read_text()))
    assert set(" ".join(PUBLIC.values()).split()) - words == set()


def test_imports_point_one_way():
    layer = {name: number for number, line in enumerate(LAYERS) for name in line.split()}
    upward = [
        (str(path), name)
        for path, parts in modules()
        for name in imports(path)
        if name.startswith("statichart_timers.")
        and layer.get(name.split(".")[1], 0) > layer[parts[0]]
    ]
    assert upward == []


def test_nothing_outside_contrib_reaches_into_it_by_a_dotted_path():
    naming = {
        "/".join(parts)
        for path, parts in modules()
        if parts[0] != "contrib" and re.search(r"contrib\.\w+\._", path.read_text())
    }
    assert naming == {"operations/_chart_state"}  # a migration may outlive every ChartModel


def test_no_imports_form_a_circle():
    graphlib.TopologicalSorter(import_graph()).prepare()  # CycleError names the circle


def test_an_integration_imports_only_public_modules_its_own_and_the_named_internals():
    contrib = f"{PACKAGE.name}.contrib"
    doors = {f"{contrib}._internals", f"{contrib}._admin_internals"}
    private = [
        (module, name)
        for module, used in import_graph().items()
        if module.startswith(contrib) and module not in doors
        for name in used - doors
        if "._" in name and name.split(".")[:3] != module.split(".")[:3]
    ]
    assert private == []


@pytest.mark.parametrize(
    ("library", "users"),
    [
        ("django_q", {"broker", "_cluster"}),
        ("django_fsm", {"contrib"}),
        ("statemachine", {"contrib"}),
        ("time_machine", {"testing"}),
    ],
)
def test_a_library_is_known_in_one_place(library, users):
    assert users == {
        parts[0]
        for path, parts in modules()
        if any(name.split(".")[0] == library for name in imports(path))
    }


@pytest.mark.parametrize("module", PUBLIC)
def test_each_public_class_function_and_method_has_a_docstring_and_is_on_the_api_page(module):
    imported = importlib.import_module(f"statichart_timers{module}")
    things = {name: getattr(imported, name) for name in PUBLIC[module].split()}
    things = {name: thing for name, thing in things.items() if callable(thing)}
    for owner, thing in list(things.items()):
        for name, member in vars(thing).items() if inspect.isclass(thing) else ():
            is_inherited = any(hasattr(base, name) for base in thing.__mro__[1:])
            is_code = inspect.isfunction(member) or isinstance(member, property)
            if is_code and not is_inherited and not name.startswith("_"):
                things[f"{owner}.{name}"] = member
    assert [name for name, thing in things.items() if not thing.__doc__] == []
    if things and not module.endswith(".apps"):
        assert f":: statichart_timers{module}\n" in (ROOT / "docs/reference/api.md").read_text()
