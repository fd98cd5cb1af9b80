"""`manage.py serve`, with its cluster, in headless Chromium."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import ROOT
from tests.support.servers import is_alive, kill_all
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.once, pytest.mark.slow]

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
MARKUP = "<img src=x onerror=\"document.title='ran'\"><b id='injected'>&amp;"
# Of each text under the selector, against the colour that is painted behind it.
WORST_CONTRAST = """selector => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d");
    const luminance = colours => {
        for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data]
            .map(v => v <= 10 ? v / 3294.6 : ((v / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = e => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];
    return Math.min(...[...document.querySelectorAll(selector)].map(e => {
        const ratio = luminance([getComputedStyle(e).color]) / luminance(["white", ...behind(e)]);
        return Math.max(ratio, 1 / ratio);
    }));
}"""


@contextmanager
def served(folder):
    env = os.environ | {
        "DJANGO_SETTINGS_MODULE": "example_project.settings",
        "DATABASE_URL": f"sqlite:///{folder / 'db.sqlite3'}",
    }
    manage, log = [sys.executable, ROOT / "manage.py"], folder / "log"
    with log.open("w") as output:
        server = psutil.Popen([*manage, "serve", "--port=0"], env=env, stdout=output, stderr=output)

    def invitation():
        assert server.poll() is None, log.read_text()
        return re.search(r"Open (http://127.0.0.1:\d+/) .* as (\w+) with (\w+)\n", log.read_text())

    def shell(code):
        subprocess.run([*manage, "shell", "-c", code], env=env, check=True)

    try:
        url, user, password = wait_until(invitation, timeout=90, every=0.1).groups()
        yield SimpleNamespace(url=url, user=user, password=password, shell=shell, log=log)
    finally:
        family = [server, *server.children(recursive=True)] if is_alive(server) else []
        try:
            server.terminate()
            server.wait(30)
            assert not any(map(is_alive, family)), "The server left its cluster running."
        finally:
            kill_all(family)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with served(tmp_path_factory.mktemp("shop")) as shop:
        yield shop


@contextmanager
def browsing(shop):
    """Not a fixture: Django refuses to query while Playwright's event loop is in its thread."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page, requested = browser.new_page(), []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(shop.url)
        page.get_by_label("Username").fill(shop.user)
        page.get_by_label("Password").fill(shop.password)
        page.get_by_role("button", name="Log in").click()
        page.wait_for_selector("#timers-overview")
        yield page
        assert [url for url in requested if not url.startswith(shop.url)] == []


def reload_until(page, selector):
    wait_until(lambda: page.reload() and page.locator(selector).count(), every=0.2)


def test_the_night_shift_finds_an_error_and_puts_things_right(shop):
    with browsing(shop) as page:
        reload_until(page, "#timers-errors a:has-text('remind')")
        expect(page.locator("#timers-chart rect.fired").first).to_be_visible()
        page.locator("#timers-errors a", has_text="remind").click()
        expect(page.locator("#changelist-filter")).to_contain_text("LookupError@")
        page.locator("#result_list tbody th a").first.click()
        expect(page.locator("#timers-traceback")).to_contain_text("no @timer_handler('remind')")

        page.locator("#timers-host a").click()
        page.locator("#timers-of-host tr", has_text="scheduled").get_by_role("link").click()
        page.get_by_role("link", name="Make due").click()
        page.get_by_role("button", name="Yes").click()
        page.wait_for_selector("text=Made 1 timer due.")
        reload_until(page, "#timers-diagnosis:has-text('It was delivered')")

        page.goto(shop.url)
        page.locator(".timers-counts").get_by_role("link", name="suspended").click()
        page.wait_for_url("**state=suspended")
        page.locator(".action-select").check()
        page.select_option("[name=action]", "cancel")
        page.locator("[name=index]").click()
        page.get_by_role("button", name="Yes").click()
        page.wait_for_selector("text=Cancelled 1 timer.")
    assert shop.log.read_text().strip().endswith("Ctrl-C stops the server and its cluster.")


def test_markup_stays_text_on_every_page(shop):
    shop.shell(
        f"text = {MARKUP!r}\n"
        "order = Order.objects.create(item=text)\n"
        "for scope in (text, order.timer_scope):\n"
        "    job = TimerJob.objects.arm(scope, text, after='1h', data={text: text})\n"
        "    TimerJob.objects.filter(pk=job.pk).update(state='retryable', queue=text,\n"
        "        delivery=text, last_error=text, attempted_at=job.created_at)"
    )
    with browsing(shop) as page:

        def shows_it_as_text(selector):
            expect(page.locator(selector)).to_contain_text(MARKUP, timeout=30_000)
            assert (page.locator("#injected").count(), page.title() == "ran") == (0, False)

        for selector in ("#timers-errors", "#result_list", "#changelist-filter"):
            shows_it_as_text(selector)
        # Not just the first row: the cluster may have stored a newer timer.
        page.locator("#result_list tbody tr", has_text=MARKUP).locator("th a").first.click()
        for selector in ("#timers-diagnosis", "#timers-traceback", "#timers-host"):
            shows_it_as_text(selector)
        expect(page.locator("#timers-data")).to_contain_text("<img src=x")
        page.locator("#timers-host a").click()
        shows_it_as_text("#timers-of-host")
        page.goto(shop.url)
        page.locator("#result_list").get_by_role("link", name=MARKUP, exact=True).click()
        expect(page.locator("#result_list tbody tr")).to_have_count(1)
        page.locator("#result_list tbody th a").click()
        page.get_by_role("link", name="Suspend").click()
        shows_it_as_text("form#timers-page")


def test_it_reads_well_in_both_themes_and_fits_a_phone(shop):
    ours = "#timers-overview :is(h2, p, a, strong), .timers-state, .timers-aside"
    with browsing(shop) as page:
        page.add_style_tag(content="* { transition: none !important }")
        for system in ("light", "dark"):
            page.emulate_media(color_scheme=system)
            for chosen in ("auto", "light", "dark"):
                page.evaluate("theme => document.documentElement.dataset.theme = theme", chosen)
                assert 4.5 <= page.evaluate(WORST_CONTRAST, ours) <= 21, (system, chosen)
        page.set_viewport_size({"width": 380, "height": 800})
        box = page.locator("#timers-errors").bounding_box()
        assert box["x"] + box["width"] <= 380


def test_nothing_is_cut_off_on_a_laptop_or_a_phone(shop):
    hidden = "all => Math.max(...all.map(e => e.scrollWidth - e.clientWidth))"
    with browsing(shop) as page:
        page.eval_on_selector_all(
            ".timers-counts strong", "all => all.forEach(e => e.textContent = '10,000+')"
        )
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.eval_on_selector_all("html, .results, .timers-counts a", hidden) == 0, width


def test_a_workflows_page_shows_its_chart_and_leads_to_its_child_and_back(shop):
    with browsing(shop) as page:
        page.goto(f"{shop.url}admin/fulfilment/purchase/2/change/")
        reload_until(page, "#timers-waits :text('on_the_way')")
        expect(page.locator(".timers-picture .active")).to_contain_text("shipping")
        expect(page.locator("#timers-steps li")).to_have_count(5)
        page.add_style_tag(content="* { transition: none !important }")
        for theme in ("light", "dark"):
            page.emulate_media(color_scheme=theme)
            assert page.evaluate(WORST_CONTRAST, "#timers-machine :is(p, span, strong)") >= 4.5

        page.set_viewport_size({"width": 380, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        page.locator("#timers-waits").get_by_role("link", name="shipment").click()
        expect(page.locator(".timers-picture .active")).to_contain_text("on_the_way")
        page.locator("#timers-parent a").click()
        expect(page.locator("#content h2").first).to_contain_text("purchase 2")


def test_a_stuck_workflow_is_found_and_mended(shop):
    with browsing(shop) as page:
        page.locator("#timers-stuck").get_by_role("link", name="1 purchase").click()
        page.locator("#result_list tbody th a").click()
        expect(page.locator("#timers-situation")).to_contain_text("The bank does not answer.")
        assert page.locator("#timers-situation").bounding_box()["y"] < 300
        page.get_by_role("link", name="Retry").click()
        page.get_by_role("button", name="Yes").click()
        page.wait_for_selector("text=Retried what it was stuck on.")
        reload_until(page, "#timers-situation h2:text('Ended in cancelled')")
        expect(page.locator("#timers-steps")).to_contain_text("charge was undone")

        page.goto(f"{shop.url}admin/support/ticket/1/change/")
        page.get_by_role("link", name="Move to a state").click()
        page.get_by_role("radio", name="enters closed").check()
        page.get_by_role("button", name="Yes").click()
        expect(page.locator("#timers-situation h2")).to_have_text("Ended in closed")
        outline = page.locator(".timers-picture .active path")
        assert outline.evaluate_all("all => all.map(e => getComputedStyle(e).fill)")[1:] == ["none"]
