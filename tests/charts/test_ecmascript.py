"""A chart that says datamodel="ecmascript" is run as appendix B.2 says, by a real engine."""

import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID
from xml.sax.saxutils import escape, quoteattr

import pytest

from statichart_timers import timer_function
from statichart_timers.contrib.statemachine import ChartError
from tests.apps.charts.models import Run
from tests.support.waiting import wait_until

DATA = """<data id="i" expr="2"/><data id="items" expr="[1, 2]"/><data id="done" expr="false"/>
    <data id="got"/>"""


@pytest.fixture
def load(start, scxml):
    """`content` is inside the state `a`. An error leads to the state `failed`."""

    def create(content="", *, script="", data="", **options):
        body = f"""<datamodel>{DATA}{data}</datamodel>{script and code(script)}
            <state id="a">{content}<transition event="error" target="failed"/></state>
            <state id="b"/><state id="failed"/>"""
        return start(scxml(body, 'datamodel="ecmascript" name="sample"'), **options)

    return create


def code(script):
    return f"<script>{escape(script)}</script>"


def on(event, content):
    return f'<transition event="{event}">{content}</transition>'


def getting(expression):
    return on("get", f'<assign location="got" expr={quoteattr(expression)}/>')


def got(row, *args, **kwargs):
    row.send("get", *args, **kwargs)
    assert row.active_states == {"a"}
    return row.datamodel["got"]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("-7 % 3", -1),
        ("'a' + 1", "a1"),
        ("items.length", 2),
        ("!done", True),
        ("i > 1 ? Math.pow(i, 3) : 0", 8),
        ("({total: items.map(x => x * i)})", {"total": [2, 4]}),
        ("{total: 1}", {"total": 1}),
        ("`${i}` + typeof got;", "2undefined"),
        ("1 / 0", math.inf),
        ("2 ** 70", 2.0**70),
        ("'nul\\0 lone\\ud800 é😀'", "nul\0 lone\ud800 é😀"),
        ("[In('a'), In('b'), _name]", [True, False, "sample"]),
        ("_ioprocessors.scxml.location === '#_scxml_' + _sessionid", True),
        ("[typeof require, typeof std, typeof os, typeof fetch, typeof _row].join()", None),
    ],
)
def test_an_expression_gives_what_a_browser_gives(expression, value, load):
    assert got(load(getting(expression))) == (value or ",".join(["undefined"] * 5))


@pytest.mark.parametrize(
    ("cond", "is_true"), [("[]", True), ("'0'", True), ("''", False), ("++i == 3", True)]
)
def test_a_cond_is_true_by_the_languages_rules(cond, is_true, load):
    assert load(f'<transition event="go" cond="{cond}"/>').send("go") == is_true


@pytest.mark.parametrize(
    ("value", "test"),
    [
        ("undefined", "v === undefined"),
        ("null", "v === null"),
        ("[NaN, -0, -Infinity, 1e21]", "v.every((x, n) => Object.is(x, [NaN, -0, -1/0, 1e21][n]))"),
        ("-(2n ** 80n)", "v === -(2n ** 80n)"),
        ("new Date(86400001)", "v instanceof Date && +v === 86400001"),
        ("new Date(NaN)", "v instanceof Date && isNaN(v)"),
        ("/a+/i", "v.test('A')"),
        ("new Map([[items, new Set([1])]])", "v.get(items).has(1)"),
        ("({a: items, b: undefined})", "v.a === items && 'b' in v"),
        ("JSON.parse('{\"__proto__\": 1}')", "Object.keys(v)[0] === '__proto__'"),
        ("(items.push(items), items)", "v === items && v[2] === v"),
        ("[new Point(3), items]", "v[0] instanceof Point && v[0].twice() === 6 && v[1] === items"),
        ("[new Old(), twice]", "v[0].bar === 0 && v[1](2) === 4"),
    ],
)
def test_a_value_is_the_same_after_a_restore(value, test, load):
    script = """class Point { constructor(x) { this.x = x } twice() { return twice(this.x) } }
        function Old() { this.bar = 0 }
        const twice = (x) => 2 * x;"""
    row = load(
        on("set", code(f"v = {value}")) + getting(test), script=script, data='<data id="v"/>'
    )
    row.send("set")
    assert got(row) is True


def test_top_level_scripts_keep_their_functions_and_their_variables(load, timer_clock):
    script = """"use strict";
        var count = 0; let total = 0; const seen = [], { began } = { began: Date.now() };
        const tools = { calls: 0, note(n) { this.calls++; seen.push(n) } };
        items.push("once");
        function add(n) { count++; total += n; tools.note(n) }"""
    data = '<data id="next" expr="function (n) { return n + 1 }"/>'
    row = load(on("add", code("let n = next(_event.data); add(n)")), script=script, data=data)
    began = row.datamodel["began"]
    for number in 1, 2:
        timer_clock.advance("1h")
        row.send("add", number)
    kept = row.datamodel
    assert (kept["count"], kept["total"], kept["seen"], kept["began"]) == (2, 5, [2, 3], began)
    assert (kept["tools"]["calls"], kept["items"]) == (2, [1, 2, "once"])
    assert not {"add", "next", "n"} & kept.keys()


@pytest.mark.parametrize(
    ("script", "where"),
    [
        ("var next = (function () { var n = 0; return function () { return ++n } })()", "n, a"),
        ("function make(n) { return () => n += 1 }; const next = make(0)", "n, a"),
        ("{ const seen = []; var tools = { next() { return seen.push(1) } } }", "seen, a"),
        ("function Old() { let $ = {}; this.next = () => { $.n = 1 } }; got = new Old()", r"\$, a"),
        ("class Count { static #n = 0; static next() { return ++Count.#n } }", "a #private"),
        ("function next() { return ++next.n }; next.n = 0", "a property"),
        ("class Ids { static all = new Set() }; const next = () => Ids.all.add(1)", "a property"),
    ],
)
def test_state_that_a_restore_would_reset_is_refused(script, where, load):
    with pytest.raises(ChartError, match=f"cannot be stored: .*keeps state in {where}"):
        load(getting("next()"), script=script).send("get")


@pytest.mark.parametrize(
    "script",
    [
        "var next = (() => { const n = 1; return () => i += n })()",
        "var next = (() => { let n = 1; return (n = 0) => { n++; return i += n } })()",
        "var next = (() => { let n = 1; return () => { /* n++ */ 'n = this.#n'; return ++i } })()",
        "function other() { var k }; function next() { for (k = 0; k < 1; k++) i++; return i }",
        "function next() { return i += next.by }; next.by = 1",
    ],
)
def test_a_closure_that_is_only_read_works(script, load):
    row = load(getting("next()"), script=script)
    assert [got(row), got(row)] == [3, 4]


def test_a_deploy_changes_a_function_and_adds_a_data_item(load):
    row = load(getting("rate()") + on("up", code("i = 10")), script="function rate() { return 1 }")
    row.send("up")
    path = row.get_chart()
    text = path.read_text().replace("return 1", "return limit")
    path.write_text(text.replace("</datamodel>", '<data id="limit" expr="i + 1"/></datamodel>'))
    assert got(row) == 11


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("got = {list: [1, () => 1]}", r"the variable got.list\[1\] is a function from no top"),
        ("function late() {}", "the variable late is a function"),
        ("got = new WeakMap()", "the variable got is a WeakMap"),
        ("got = Symbol('s')", r"the variable got is Symbol\(s\)"),
        ("got = _event.data.user", r"the variable got is Symbol\(Python object\)"),
        ("got = 'x'.repeat(2 ** 20)", "the variable 'got' of its model would take more than 1 MiB"),
        ("for (let n = 0; n < 99; n++) got = [got]", "the variable got.* levels deep"),
    ],
)
def test_a_value_that_cannot_be_stored_is_named(script, message, load):
    row = load(on("go", code(f"i = 3; {script}")))
    with pytest.raises(ChartError, match=f"{row.timer_scope}' cannot be stored: .*{message}"):
        row.send("go", user=object())
    assert Run.objects.get().datamodel["i"] == 2


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("for (;;) {}", r"limit of 0\.2 s"),
        ("try { for (;;) {} } catch (e) {} finally { for (;;) {} }", r"limit of 0\.2 s"),
        ("/(a+)+$/.test('a'.repeat(50) + 'b')", r"limit of 0\.2 s"),
        ("throw { toString() { for (;;) {} } }", r"limit of 0\.2 s"),
        ("got = { get x() { for (;;) {} } }", r"limit of 0\.2 s"),
        ("for (const all = Array(2e6); ; ) all.reverse()", r"limit of 0\.2 s"),
        ("(function f() { f() })()", "endless recursion"),
        ("for (let all = []; ; ) all.push(new ArrayBuffer(1e6))", "limit of 64 MiB"),
        ("got = 'x'.repeat(2 ** 27) + i", "limit of 64 MiB"),
        ("new Array(4e9).join('')", "limit of 64 MiB"),
        ("[].reverse.call({ length: 2 ** 50 })", "limit of 64 MiB"),
    ],
)
def test_a_script_that_runs_away_is_stopped_and_the_row_stays(script, message, load, monkeypatch):
    seconds = "statichart_timers.contrib.statemachine._interpreter.ecmascript.MOST_SECONDS"
    row = load(on("go", f'<send event="t" delay="1s"/>{code(f"i = 3; {script}")}'))
    before = row.chart_data
    monkeypatch.setattr(seconds, 0.2 if message.endswith(" s") else 5)
    with pytest.raises(ChartError, match=f"{row.timer_scope}' was stopped at .*{message}"):
        row.send("go")
    assert (Run.objects.get().chart_data, row.timers.all().count()) == (before, 0)


def test_the_time_limit_is_for_the_whole_step(load, monkeypatch):
    row = load(
        on(
            "go",
            '<foreach array="Array(1e5).fill(1e5)" item="n">{}</foreach>'.format(
                code("while (n--);")
            ),
        )
    )
    seconds = "statichart_timers.contrib.statemachine._interpreter.ecmascript.MOST_SECONDS"
    monkeypatch.setattr(seconds, 0.1)
    with pytest.raises(ChartError, match=r"limit of 0\.1 s"):
        row.send("go")


def test_date_follows_the_timer_clock(load, timer_clock):
    row = load(getting("[new Date(), Date.now(), new Date(0).getUTCFullYear()]"))
    timer_clock.advance_to(moment := datetime(2050, 1, 2, 3, 4, 5, 6000, UTC))
    assert got(row) == [moment, round(moment.timestamp() * 1000), 1970]


def test_python_values_arrive_as_the_nearest_ones(load):
    moment = datetime(2031, 1, 1, tzinfo=UTC)
    sent = [Decimal("1.5"), (1,), {2: None}, moment, date(2031, 1, 2), timedelta(seconds=1), 2**60]
    assert got(load(getting("_event.data")), sent) == [
        1.5,
        [1],
        {"2": None},
        moment,
        "2031-01-02",
        1000,
        2**60,
    ]


def test_a_stored_value_that_ecmascript_has_no_form_for_stays_as_it_was(load):
    row = load(on("set", '<assign location="got" expr="_event.data"/>') + on("go", code("i++")))
    path, value = row.get_chart(), [Decimal("0.10"), (1, 2), UUID(int=1)]
    text = path.read_text()
    path.write_text(text.replace("ecmascript", "python").replace(code("i++"), ""))
    row.send("set", value)
    path.write_text(text)
    row.send("go")
    assert (row.datamodel["got"], row.datamodel["i"]) == (value, 3)


def test_the_event_has_every_field_and_a_blank_one_is_undefined(load):
    row = load(getting("Object.entries(_event).map(([key, value]) => `${key} ${value}`)"))
    assert got(row) == [
        *("name get", "type external", "sendid undefined", "origin undefined"),
        "origintype http://www.w3.org/TR/scxml/#SCXMLEventProcessor",
        *("invokeid undefined", "data undefined"),
    ]


@pytest.mark.parametrize(
    ("children", "value"),
    [
        ('<param name="p" expr="items"/><param name="q" location="i"/>', {"p": [1, 2], "q": 2}),
        ('<content>{"a": [true, null]}</content>', {"a": [True, None]}),
        ("<content> plain \n  text </content>", "plain text"),
        ("<content>(1, 2)</content>", "(1, 2)"),
        ('<content expr="items"/>', [1, 2]),
    ],
)
def test_a_delayed_send_carries_a_copy_of_its_data(children, value, load, timer_clock):
    send = f'<onentry><send event="get" delay="1s">{children}</send>{code("items.pop()")}</onentry>'
    load(send + getting("_event.data"))
    timer_clock.advance("1s")
    assert Run.objects.get().datamodel["got"] == value


def test_data_and_scripts_come_from_files_in_a_trusted_chart(load, tmp_path):
    (tmp_path / "list.txt").write_text("[1, 2, 3]")
    (tmp_path / "rules.js").write_text("got = list.length")
    parts = '<onentry><script src="rules.js"/></onentry>'
    data = '<data id="list" src="file:list.txt"/>'
    assert load(parts, data=data, trusted=True).datamodel["got"] == 3
    with pytest.raises(ChartError, match="loads a local file"):
        load(parts)


def test_foreach_declares_its_variables_and_assign_reaches_inside(load):
    loop = """<foreach array="items" item="each" index="n">
        <assign location="got.list[n]" expr="each * 10"/><script>items.push(0)</script></foreach>"""
    row = load(f"<onentry>{code('got = {list: []}')}{loop}</onentry>")
    assert (row.datamodel["got"], row.datamodel["n"]) == ({"list": [10, 20]}, 1)


@pytest.mark.parametrize(
    "content",
    [
        *(f'<assign location="{each}" expr="1"/>' for each in ["nothing", "got.x", "1", "LIMIT"]),
        *(f'<assign location="{each}" expr="1"/>' for each in ["_name", "_event", "_event.name"]),
        '<assign location="_ioprocessors.scxml.location" expr="1"/>',
        '<foreach array="\'text\'" item="x"/>',
        '<foreach array="items" item="continue"/>',
        '<send event="t"><param name="f" expr="() => 1"/></send>',
        '<log expr="1 +"/>',
        code("_sessionid = 1"),
        code("throw 'up'"),
    ],
)
def test_what_is_illegal_is_an_error_execution(content, load):
    row = load(on("go", content), script="const LIMIT = 1")
    row.send("go")
    assert row.active_states == {"failed"}


@timer_function
def total(row, event):
    return {"sum": sum(event.data["items"]), "price": Decimal("0.5")}


def test_a_function_gets_python_values_and_gives_its_result(load, timer_clock, monkeypatch):
    monkeypatch.setitem(Run.chart_invokes, "total", total)
    result = on("done.invoke", code("got = _event.data.sum + _event.data.price"))
    load(f'<invoke type="python" src="total" namelist="items"/>{result}')
    timer_clock.advance("1s")
    assert Run.objects.get().datamodel["got"] == 3.5


def test_a_rows_callback_reads_and_sets_variables(load, monkeypatch):
    def on_enter_b(row, model):
        model.got = [*model.items, hasattr(model, "nothing")]

    monkeypatch.setattr(Run, "on_enter_b", on_enter_b, raising=False)
    row = load('<transition event="go" target="b"/>')
    row.send("go")
    assert row.datamodel["got"] == [1, 2, False]


def test_a_cluster_runs_the_functions_of_a_script_after_a_restore(start_cluster, load):
    tick = '<onentry><send event="tick" delay="10ms"/></onentry>'
    double = code("i = twice(i)")
    again = f'<transition event="tick" cond="i &lt; 16" target="a">{double}</transition>'
    load(f'{tick}{again}<transition event="tick" target="b"/>', script="const twice = n => 2 * n")
    start_cluster()
    wait_until(lambda: Run.objects.in_state("b").exists(), timeout=60)
    assert Run.objects.get().datamodel["i"] == 16
