"""A chart that says datamodel="ecmascript" runs as it was meant, or is reported when it loads."""

from xml.sax.saxutils import escape, quoteattr

import pytest

from statichart_timers.contrib.statemachine import ChartError

DATA = """<datamodel><data id="i" expr="2"/><data id="items" expr="[1, 2]"/>
<data id="word" expr="'true'"/><data id="box" expr="{'a': 1}"/><data id="got"/></datamodel>"""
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

either_trust = pytest.mark.parametrize("trusted", [False, True])


@pytest.fixture
def load(start, scxml):
    """`content` is on line 3."""

    def create(content, trusted, datamodel="ecmascript"):
        body = f'{DATA}\n<state id="a">{content}</state><state id="b"/>'
        return start(scxml(body, f'datamodel="{datamodel}"'), trusted=trusted)

    return create


def assert_reported(load, content, trusted):
    with pytest.raises(ChartError, match=r"line 3: .*Expressions are Python here.*chart_trusted"):
        load(content, trusted)


@either_trust
@pytest.mark.parametrize("expression", ["Math.pow(i, 3)", "!In('a')"])
@pytest.mark.parametrize("place", PLACES)
def test_ecmascript_is_reported_with_its_line_wherever_it_is(place, expression, trusted, load):
    assert_reported(load, PLACES[place].format(quoteattr(expression)), trusted)


@either_trust
@pytest.mark.parametrize(
    "expression",
    [
        *("i > 1 ? 1 : 0", "i++", "++i", "typeof i", "typeof(i)", "new Date()", "Date.now()"),
        *("items.length", "items.indexOf(1)", "word.toUpperCase()", "box.a", "{total: 1}"),
        *("got === undefined", "parseInt(word)", "JSON.stringify(i)", "x => x", "`${i}`", "i;"),
    ],
)
def test_each_kind_of_ecmascript_is_reported(expression, trusted, load):
    assert_reported(load, PLACES["cond"].format(quoteattr(expression)), trusted)


@pytest.mark.parametrize("script", ["var x = 1;", "got = true;", "items.push(3);"])
def test_a_script_in_ecmascript_is_reported(script, load):
    assert_reported(load, f"<onexit><script>{escape(script)}</script></onexit>", True)


@pytest.mark.parametrize("expression", ["i in items", "len(items)", "In(word)"])
def test_python_outside_the_safe_subset_needs_trust(expression, load):
    content = PLACES["cond"].format(quoteattr(expression))
    assert_reported(load, content, False)
    assert load(content, True).send("go") == (expression != "In(word)")


@either_trust
@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("i * 3 + items[1]", 8),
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
def test_what_also_reads_as_python_works_as_a_value_and_a_guard(expression, value, trusted, load):
    row = load(
        f"""<transition event="set"><assign location="got" expr={quoteattr(expression)}/>
        </transition><transition event="ask" cond={quoteattr(expression)}/>""",
        trusted,
    )
    assert row.send("ask", length=5) == bool(value)
    row.send("set", length=5)
    assert row.datamodel["got"] == value


@either_trust
@pytest.mark.parametrize(
    ("content", "value"),
    [('{"a": [true, null]}', {"a": [True, None]}), ("true  love", "true love"), ("", None)],
)
def test_the_content_of_a_data_item_is_json_or_else_text(content, value, trusted, load):
    row = load(f'<datamodel><data id="x">{content}</data></datamodel>', trusted)
    assert row.datamodel["x"] == value


def test_a_chart_may_declare_a_name_that_ecmascript_has_and_indent_its_script(load):
    row = load(
        """<onentry><script>
            Number = 4
            got = Number + 1
        </script><assign location="i" expr="Number"/></onentry>""",
        True,
    )
    assert (row.datamodel["got"], row.datamodel["i"]) == (5, 4)


@pytest.mark.parametrize(
    ("datamodel", "expression"), [("python", "1 = 1"), ("ecmascript", "return")]
)
def test_a_trusted_chart_may_cause_an_error_on_purpose(datamodel, expression, load):
    content = f'<onentry><log expr="{expression}"/></onentry><transition event="error" target="b"/>'
    assert load(content, True, datamodel).active_states == {"b"}
