"""Whatever a file or a row holds, it loads and takes a step, or it raises `ChartError`."""

import json
import os
import re
from contextlib import suppress
from random import Random

import pytest
from lxml import etree

from statichart_timers.contrib.statemachine import ChartError
from tests.apps.charts.models import Run

pytestmark = pytest.mark.once

SEEDS = range(int(os.environ.get("RANDOM_CHARTS", 6)))
SAMPLE = """<scxml xmlns="http://www.w3.org/2005/07/scxml" datamodel="{}" initial="p" name="n">
  <datamodel><data id="n" expr="1"/><data id="list">[1, {{"a": 2}}]</data><data id="x"/></datamodel>
  <parallel id="p">
    <history id="h" type="deep"><transition target="a c"/></history>
    <state id="left"><initial><transition target="a"><log expr="n"/></transition></initial>
      <state id="a"><transition event="go" cond="n == 1" target="b">
        <foreach array="list" item="each" index="i"><assign location="x" expr="[list, _event]"/>
          <if cond="In('c')"><raise event="r"/><elseif cond="i"/><else/><cancel sendid="s"/></if>
        </foreach></transition></state>
      <final id="b"><donedata><param name="n" location="n"/></donedata></final></state>
    <state id="right" initial="c"><state id="c">
      <onentry><send id="s" event="t" delay="1s" namelist="n"/>
        <send eventexpr="'u'" target="#_internal"><content>text</content></send></onentry>
      <invoke idlocation="x" autoforward="true"><param name="n" expr="2"/><finalize/>
        <content><scxml><state id="k"/></scxml></content></invoke></state></state>
    <transition event="out" target="away"/><transition event="error.*" type="internal"/>
  </parallel>
  <state id="away"><transition event="back" target="h"/><onexit/></state>
</scxml>"""
ODD_TEXT = ["", " ", "a b", "-1s", "1e999", "((", "x[", "é\u2028", "_event", "file://[", "%00", "*"]
ODD_JSON = [None, True, -1, 2**70, 1.5, "", "p", "h", [], {}, ["dict"], ["list"], ["set", 1]]
ODD_JSON += [["tuple", "same", 99], ["tuple", "native", "function", ["list", "gone"]], ["uuid", 1]]
ODD_JSON += [["tuple", "native", "map", ["list", 1]], ["decimal", "x"], ["bytes", "AA=="]]


def mutated_xml(random, text):
    root = etree.fromstring(text)
    nodes = list(root.iter())
    tags = [each.tag for each in nodes] + ["script", "nonsense"]
    names = [name for each in nodes for name in each.attrib] + ["src", "delayexpr", "binding"]
    values = [value for each in nodes for value in each.values()] + ODD_TEXT
    for _ in range(random.randint(1, 3)):
        node, other = random.choice(nodes[1:]), random.choice(nodes)
        match random.randrange(7):
            case 0:
                node.tag = random.choice(tags)
            case 1:
                other.set(random.choice(names), random.choice(values))
            case 2 | 3 if other.attrib:
                other.set(random.choice(other.keys()), random.choice(values))
            case 4 if other.attrib:
                del other.attrib[random.choice(other.keys())]
            case 5:
                node.text = random.choice(values)
            case _ if node is not other and node not in other.iterancestors():
                other.append(node)
    data = bytearray(etree.tostring(root))
    if random.random() < 0.1:
        data[random.randrange(len(data))] = random.randrange(256)
    return data


@pytest.mark.parametrize("datamodel", ["python", "ecmascript"])
@pytest.mark.parametrize("seed", SEEDS)
def test_any_file_runs_or_is_refused(seed, datamodel, start, tmp_path, monkeypatch):
    step = "statichart_timers.contrib.statemachine._interpreter.step"
    monkeypatch.setattr(f"{step}.MOST_MICROSTEPS", 50)
    random, outcomes = Random(seed), set()
    for number in range(25):
        path = tmp_path / f"{number}.scxml"
        path.write_bytes(mutated_xml(random, SAMPLE.format(datamodel)))
        try:
            row = start(path)
            for event in "go", "out", "back":
                row.send(event)
            outcomes.add("ran")
        except ChartError as error:
            assert "missing there" not in str(error)  # noqa: PT017 (it stored what it cannot read)
            outcomes.add("refused")
    assert outcomes == {"ran", "refused"}


def mutated_json(random, text):
    def arrays(node):
        return [node, *(each for item in node if isinstance(item, list) for each in arrays(item))]

    data = json.loads(text[3:])
    array = random.choice(arrays(data))
    position = random.randrange(len(array))
    if random.random() < 0.2:
        del array[position]
    else:
        array[position] = random.choice(ODD_JSON + re.findall(r'"(\w+)"', text)[:20])
    text = text[:3] + json.dumps(data)
    return random.choices([text, text[: len(text) // 2], "v3:" + "[" * 50_000], [20, 1, 1])[0]


@pytest.mark.parametrize("datamodel", ["python", "ecmascript"])
@pytest.mark.parametrize("seed", SEEDS)
def test_any_stored_machine_runs_or_is_refused(seed, datamodel, start, tmp_path):
    (path := tmp_path / "chart.scxml").write_text(SAMPLE.format(datamodel))
    random, row, outcomes = Random(seed), start(path), set()
    for event in "out", "back", "go":
        row.send(event)
    rows, ids = Run.objects.filter(pk=row.pk), re.findall(r' id="(\w+)"', SAMPLE)
    [stored] = rows.values("chart_states", "chart_status", "chart_data")
    for _ in range(40):
        changes = [
            {"chart_data": mutated_json(random, stored["chart_data"])},
            {"chart_states": " ".join(random.sample(ids, random.randint(0, 5)))},
            {"chart_status": random.choice(["done", "other"])},
        ]
        rows.update(**stored | random.choices(changes, [10, 2, 1])[0])
        with suppress(ChartError):
            assert isinstance(rows.get().datamodel, dict)
        try:
            rows.get().send(random.choice(["go", "out"]))
            outcomes.add("ran")
        except ChartError:
            outcomes.add("refused")
    assert outcomes == {"ran", "refused"}
