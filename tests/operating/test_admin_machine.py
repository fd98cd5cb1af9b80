"""A `ChartModel` row's page: its chart, what it waits for, and its steps."""

import re
import shutil

import pytest

from statichart_timers.contrib.statemachine._admin import picture as _picture
from statichart_timers.contrib.statemachine.models import ChildChart
from statichart_timers.models import TimerJob
from tests.apps.charts.models import Run
from tests.apps.purchases.models import Parcel, Purchase
from tests.support.timers import fire

from .pages import page_of, words
from .workflows import part, text, url_of

pytestmark = [pytest.mark.django_db, pytest.mark.urls("tests.operating.workflows")]
needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


NESTED = """<parallel id="p">
    <state id="left"><history id="h"><transition target="a"/></history>
      <state id="a"><transition event="go" cond="1 &lt; 2" target="b"/></state><final id="b"/>
    </state>
    <state id="right"><transition event="go"/></state>
    <transition event="stop" target="end"/></parallel><final id="end"/>"""


@pytest.fixture
def run(tmp_path):
    def create(body):
        (file := tmp_path / "chart.scxml").write_text(f"<scxml>{body}</scxml>")
        return Run.objects.create(source=str(file))

    return create


@pytest.fixture
def shipping():
    purchase = Purchase.objects.create(shipping_ms=60_000)
    fire(), fire()
    return purchase, Parcel.objects.get()


@needs_graphviz
def test_the_picture_marks_the_active_states_and_no_others(run, admin_client):
    row = run(NESTED)
    row.send("go")
    [picture] = part(admin_client.get(url_of(row)), "timers-states").xpath(".//svg")
    active = {text(each).split()[0] for each in picture.find_class("active")}
    assert active == {"p", "left", "b", "right"}
    assert {"a", "end", "stop"} <= set(text(picture).split())


@pytest.mark.parametrize(
    ("target", "value", "reason"),
    [
        ("shutil.which", lambda _: None, "Install Graphviz"),
        ("shutil.which", lambda _: "/bin/false", "Graphviz could not draw"),
        (f"{_picture.__name__}.MOST_STATES", 3, "too many states"),
    ],
)
def test_without_a_picture_the_chart_is_a_nested_list(
    target, value, reason, run, admin_client, monkeypatch
):
    monkeypatch.setattr(target, value)
    card = part(admin_client.get(url_of(run(NESTED))), "timers-states")
    assert (card.xpath(".//svg"), reason in text(card)) == ([], True)
    assert card.xpath(".//ul//ul//ul/li/*[@aria-current]/text()") == ["a"]


@needs_graphviz
def test_names_from_a_chart_stay_text(run, admin_client, monkeypatch):
    monkeypatch.setattr(Run, "chart_history", "1d")
    name = r'<b/onclick="x">\N&amp;{a|b}'
    in_xml = name.replace("&", "&amp;").replace("<", "&lt;").replace('"', "&quot;")
    row = run(f'<state id="s"><transition event="{in_xml} *" target="{in_xml}"/></state>'
              f'<state id="{in_xml}"><transition event="back" target="s"/></state>')  # fmt: skip
    row.send(name)
    page = part(admin_client.get(url_of(row)), "timers-machine")
    assert page.xpath(".//b | .//*[@onclick]") == []
    assert text(page.xpath(".//svg")[0].find_class("active")[0]) == name
    assert f"s → {name} {name} · sent to it" in text(page)


def test_a_parent_and_its_child_link_to_each_other(shipping, admin_client):
    purchase, parcel = shipping
    waits = part(admin_client.get(url_of(purchase)), "timers-waits")
    timeout = purchase.timers.all().pending().get()
    assert waits.xpath(".//a/@href")[:2] == [url_of(parcel), page_of(timeout)]
    assert "child of the state shipping moving" in text(waits)
    parent = part(admin_client.get(url_of(parcel)), "timers-parent")
    assert parent.xpath(".//a/@href") == [url_of(purchase)]


@pytest.mark.parametrize(("event", "headline"), [("cancel", "by its parent"), (None, "in arrived")])
def test_the_links_outlast_the_end(event, headline, timer_clock, admin_client):
    purchase = Purchase.objects.create(shipping_ms=60_000)
    timer_clock.advance("1s")
    purchase.send(event) if event else timer_clock.advance("2m")
    parcel = Parcel.objects.get()
    page = admin_client.get(url_of(purchase))
    assert part(page, "timers-children").xpath(".//a/@href") == [url_of(parcel)]
    assert part(page, "timers-situation").find_class("timers-button") == []
    page = admin_client.get(url_of(parcel))
    assert part(page, "timers-parent").xpath(".//a/@href") == [url_of(purchase)]
    assert f"Ended {headline}" in words(page)


@needs_graphviz
def test_a_timeout_reads_as_a_duration(shipping, admin_client):
    picture = part(admin_client.get(url_of(shipping[0])), "timers-states").xpath(".//svg")[0]
    assert "cancel after 1 h" in text(picture)


def test_a_row_and_its_invoked_function_link_to_each_other(admin_client):
    purchase = Purchase.objects.create()
    job = TimerJob.objects.get()
    waits = part(admin_client.get(url_of(purchase)), "timers-waits")
    assert waits.xpath(".//a/@href")[0] == page_of(job)
    host = part(admin_client.get(page_of(job)), "timers-host")
    assert host.xpath(".//a/@href") == [url_of(purchase)]


def test_a_user_sees_no_more_of_a_family_than_their_permissions_allow(shipping, staff):
    purchase, parcel = shipping
    page = staff("view_purchase").get(url_of(purchase))
    assert text(part(page, "timers-workflow")).startswith("In shipping Since")
    assert not re.search("timers-machine|timers-waits|timers-button|/parcel/", page.text)
    waits = part(staff("view_purchase", "view_timerjob").get(url_of(purchase)), "timers-waits")
    assert url_of(parcel) not in waits.xpath(".//a/@href")
    assert "moving" not in text(waits)


def test_an_inline_child_has_a_page_below_its_owner_alone(run, admin_client, staff):
    other = run('<state id="s"/>')
    row = run("""<state id="s"><invoke><content><scxml><state id="inner"/></scxml></content>
        </invoke><transition event="leave" target="t"/></state><state id="t"/>""")
    [url] = part(admin_client.get(url_of(row)), "timers-children").xpath(".//a/@href")
    assert "In inner" in words(admin_client.get(url))
    assert staff("view_timerjob").get(url).status_code == 403

    elsewhere = url.replace(f"/{row.pk}/", f"/{other.pk}/", 1)
    assert "no such child chart" in words(admin_client.get(elsewhere, follow=True))
    row.send("leave")
    assert not ChildChart.objects.exists()
    assert "no such child chart" in words(admin_client.get(url, follow=True))


def test_the_history_is_paged_from_its_end(run, admin_client, monkeypatch):
    monkeypatch.setattr(Run, "chart_history", "1d")
    monkeypatch.setattr("statichart_timers.contrib.statemachine._admin.timeline.PER_PAGE", 2)
    row = run('<state id="s"><transition event="*" target="s"/></state>')
    for event in "one", "two", "three", "four":
        row.send(event)

    def page(query):
        card = part(admin_client.get(url_of(row) + query), "timers-steps")
        links = {each.text: each.get("href") for each in card.iter("a")}
        return re.findall(r"(\w+) · sent to", text(card)), links

    events, links = page("?history=nonsense")
    assert (events, list(links)) == (["three", "four"], ["Earlier"])
    events, links = page(links["Earlier"])
    assert (events, page(links["Later"])[0]) == (["one", "two"], ["three", "four"])
    assert list(page(links["Earlier"])[1]) == ["Later"]


@pytest.mark.parametrize(
    ("columns", "says"),
    [
        ({"source": "gone.scxml"}, "The chart cannot be shown"),
        ({"chart_data": "v9:"}, "upgrade statichart_timers"),
        ({"chart_states": "old"}, "no longer has these states, or has them elsewhere: old"),
        ({"chart_states": "", "chart_status": "", "chart_data": ""}, "It has not started"),
        ({"chart_states": "", "chart_status": "done"}, "without reaching a final state"),
    ],
)
def test_the_page_opens_whatever_is_wrong_with_the_row(columns, says, run, admin_client):
    row = run(NESTED)
    Run.objects.update(**columns)
    assert says in words(admin_client.get(url_of(row)))
