"""Python and null expressions, inline values, and what is reported when a chart loads."""

from xml.sax.saxutils import escape, quoteattr

import pytest

from statichart_timers.contrib.statemachine import ChartError

from .test_refusals import check

DATA = """<datamodel><data id="i" expr="2"/><data id="items" expr="[1, 2]"/>
<data id="word" expr="'true'"/><data id="got"/></datamodel>"""
PLACES = {
    "cond": "<transition event='go' cond={}/>",
    "assign": "<onexit><assign location='got' expr={}/></onexit>",
    "data": "<datamodel><data id='more' expr={}/></datamodel>",
    "elseif": "<onexit><if cond='false'><elseif cond={}/></if></onexit>",
    "foreach": "<onexit><foreach item='x' array={}/></onexit>",
    "log": "<onexit><log expr={}/></onexit>",
    "param": "<onexit><send event='t'><param name='p' expr={}/></send></onexit>",
    "eventexpr": "<onexit><send eventexpr={}/></onexit>",
    "delayexpr": "<onexit><send event='t' delayexpr={}/></onexit>",
    "sendidexpr": "<onexit><cancel sendidexpr={}/></onexit>",
}
HANDLER = '<transition event="error" target="b"/>'

either_trust = pytest.mark.parametrize("trusted", [False, True])
either_language = pytest.mark.parametrize("datamodel", ["python", "ecmascript"])


def at(place, expression):
    return PLACES[place].format(quoteattr(expression))


@pytest.fixture
def chart(scxml):
    """`content` is on line 3."""

    def write(content, datamodel="python"):
        body = f'{DATA}\n<state id="a">{content}</state><state id="b"/>'
        return scxml(body, f'datamodel="{datamodel}"')

    return write


@either_trust
@pytest.mark.parametrize("expression", ["Math.pow(i, 3)", "!In('a')"])
@pytest.mark.parametrize("place", PLACES)
def test_ecmascript_in_a_python_chart_is_refused_with_its_line(
    place, expression, trusted, chart, start
):
    with pytest.raises(ChartError, match=r'line 3: .* is ECMAScript.*datamodel="ecmascript"'):
        start(chart(at(place, expression)), trusted=trusted)


@pytest.mark.parametrize(
    "content",
    [
        *(at("cond", each) for each in ["i and not got", "got is None", "got == None", "True"]),
        *(at("assign", each) for each in ["len(items)", "_event.data.get('x')", "_row.note"]),
        at("cond", "word.startswith('t')"),
        "<onexit><script>items.append(3)</script></onexit>",
        "<onexit><script>for x in items: got = x</script></onexit>",
    ],
)
def test_python_in_an_ecmascript_chart_is_refused_with_its_file_and_line(content, chart, start):
    path = chart(content + HANDLER, "ecmascript")
    [error] = check(path)
    assert error.id == "statichart_timers.E101"
    assert f"{path}' cannot be loaded: line 3: " in error.msg
    assert 'Say datamodel="python"' in error.msg
    with pytest.raises(ChartError, match="is Python"):
        start(path)


@pytest.mark.parametrize(
    "expression", ["items + [3]", "i // 2", "items[-1]", "0 < i < 2", "i in [2]", "items == []"]
)
def test_the_check_names_python_that_ecmascript_would_run_otherwise(expression, chart):
    [error] = check(path := chart(at("assign", expression), "ecmascript"))
    assert error.id == "statichart_timers.E104"
    assert f"{path}', line 3: the expr {expression!r} reads as Python" in error.msg


def test_an_ecmascript_chart_may_have_things_with_pythons_names(chart):
    script = "function len(x) { return x.length }\nvar log = { append(x) {} } // None, True"
    content = at("cond", "len(items) == 'None'") + at("assign", "log.append(1)")
    assert check(chart(f"{content}<onexit><script>{script}</script></onexit>", "ecmascript")) == []


def test_a_stored_machine_waits_until_its_file_names_the_right_language(chart, start):
    path = chart(at("cond", "not got"))
    row, text = start(path), path.read_text()
    path.write_text(text.replace("python", "ecmascript"))
    with pytest.raises(ChartError, match="line 3"):
        row.send("go")
    path.write_text(text)
    assert row.send("go")


@either_trust
@either_language
def test_what_cannot_be_parsed_is_an_error_execution_and_the_check_names_its_line(
    datamodel, trusted, chart, start
):
    handled = chart(at("cond", "1 +") + HANDLER, datamodel)
    row = start(handled, trusted=trusted)
    row.send("go")
    assert row.active_states == {"b"}
    unhandled = chart(at("cond", "1 +"), datamodel)
    for path, check_id in (handled, "W102"), (unhandled, "E104"):
        [found] = check(path, chart_trusted=trusted)
        assert found.id == f"statichart_timers.{check_id}"
        assert f"{path}', line 3: the cond '1 +' is an error.execution" in found.msg


def test_the_check_reaches_the_charts_that_a_chart_invokes(chart, scxml):
    child = chart(at("cond", "1 +"))
    inline = f'<content><scxml>\n<state id="c">{at("cond", "2 +")}</state></scxml></content>'
    parent = scxml(f'<state id="s"><invoke src="{child.name}"/><invoke>{inline}</invoke></state>')
    first, second = check(parent)
    assert f"{parent}', line 2: the cond '2 +'" in first.msg
    assert f"{child}', line 3: the cond '1 +'" in second.msg


def test_the_check_names_a_misspelt_element(chart):
    [warning] = check(chart("<onEntry/>"))
    assert "line 3: a <state> has no <onEntry>" in warning.msg


@pytest.mark.parametrize("expression", ["i in items", "len(items)", "In(word)"])
def test_python_outside_the_safe_subset_needs_trust(expression, chart, start):
    path = chart(at("cond", expression))
    with pytest.raises(ChartError, match=r"line 3: .*chart_trusted"):
        start(path)
    assert start(path, trusted=True).send("go") == (expression != "In(word)")


@either_trust
@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("i * 3 + items[1]", 8),
        ("-7 % 3", 2),
        ("true", True),
        ("[false, null]", [False, None]),
        ("i===2&&got===null", True),
        ("i !== 2||In('b')", False),
        ("word == 'tr' + 'ue' && word == 'true'", True),
        ("'a && b || null'", "a && b || null"),
        (" i &lt; 3 ", True),
        ("_event.data.length", 5),
    ],
)
def test_a_python_expression_works_as_a_value_and_a_guard(expression, value, trusted, chart, start):
    content = f"""<transition event="set"><assign location="got" expr={quoteattr(expression)}/>
        </transition><transition event="ask" cond={quoteattr(expression)}/>"""
    row = start(chart(content), trusted=trusted)
    assert row.send("ask", length=5) == bool(value)
    row.send("set", length=5)
    assert row.datamodel["got"] == value


@either_trust
@either_language
@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('{"a": [true, null, "x  y"]}', {"a": [True, None, "x  y"]}),
        ("true \n love", "true love"),
        ("", None),
        *((each, each) for each in ["2031-10-15", "open", "i", "1 + 1", "007", "NaN"]),
    ],
)
def test_inline_text_is_json_or_else_text(text, value, datamodel, trusted, chart, start):
    text = escape(text)
    content = f"""<datamodel><data id="x">{text}</data><data id="y" expr="0"/></datamodel>
        <onentry><assign location="y">{text}</assign>
          <send event="t"><content>{text}</content></send></onentry>
        <transition event="t"><assign location="got" expr="_event.data"/></transition>"""
    kept = start(chart(content, datamodel), trusted=trusted).datamodel
    assert [kept["x"], kept["y"], kept["got"]] == [value] * 3


def test_inline_text_may_be_a_literal_in_a_python_chart(chart, start):
    row = start(chart("<datamodel><data id='x'>{'a': (1, None)}</data></datamodel>"))
    assert row.datamodel["x"] == {"a": (1, None)}


@either_trust
@either_language
def test_a_param_does_not_hide_a_variable(datamodel, trusted, chart, start):
    content = """<datamodel><data id="target" expr="1"/></datamodel><transition event="go">
        <assign location="got" expr="[i, _event.data.i, target, _event.data.target]"/>
        </transition>"""
    row = start(chart(content, datamodel), trusted=trusted)
    row.send("go", i=7, target=8)
    assert row.datamodel["got"] == [2, 7, 1, 8]


def test_a_chart_may_declare_a_name_that_ecmascript_has_and_indent_its_script(chart, start):
    content = """<onentry><script>
            Number = 4
            got = Number + 1
        </script><assign location="i" expr="Number"/></onentry>"""
    row = start(chart(content), trusted=True)
    assert (row.datamodel["got"], row.datamodel["i"]) == (5, 4)


def test_the_null_datamodel_has_only_in(scxml, start):
    body = """<state id="a"><onentry><log expr="'any text'"/></onentry>
        <transition event="go" cond="In('b')" target="a"/>
        <transition event="go" cond="{}" target="b"/></state><state id="b"/>"""
    row = start(scxml(body.format("In(a)"), 'datamodel="null"'))
    row.send("go")
    assert (row.active_states, row.datamodel) == ({"b"}, {})
    with pytest.raises(ChartError, match=r"line 3: the cond '1 == 1' needs a datamodel"):
        start(scxml(body.format("1 == 1"), 'datamodel="null"'))


def test_any_other_datamodel_is_refused(chart, start):
    with pytest.raises(ChartError, match="line 1: the datamodel 'xpath' is unknown"):
        start(chart("", "xpath"))
