"""The console in Chromium, against real Kafka and a real worker."""

import http.server
import re
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from collstream.cli.local.broker import HOST, free_port
from support.kafka import Site, wait_for
from support.serving import Server, teach, wear
from support.workers import stop_cleanly

pytestmark = pytest.mark.deploy
MARKUP = '<img src=x onerror="document.title=1">/..#?'
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert chromium, "this test needs Chromium on PATH"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """The test fails if a script throws, the page breaks its own policy, or it fetches from anywhere else."""
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(90_000)
        page.on("pageerror", faults.append)
        page.on(
            "console", lambda message: re.search("Security Policy|Trusted", message.text) and faults.append(message)
        )
        page.on("request", lambda request: request.url.startswith(f"http://{HOST}:") or faults.append(request))
        yield page
    assert faults == []


@pytest.fixture(scope="module")
def deployment(broker, tmp_path_factory):
    with Site(broker.address, tmp_path_factory.mktemp("plant"), alarm_on="worn") as site:
        site.server = Server(site)
        site.add_worker()
        yield site


@pytest.fixture
def plant(deployment):
    """Taught afresh, since a test may dismiss an alarm that was true."""
    teach(deployment, deployment.server)
    return deployment


def row_of(page, device, state="open"):
    return page.locator(f"[data-list={state}] .alarm").filter(has=page.get_by_role("link", name=device, exact=True))


def test_an_alarm_appears_is_dismissed_and_its_label_is_learned_until_that_is_undone(plant, page):
    server = plant.server

    def learned():
        device = server.get("/v1/devices/P-204")
        return device["labels"], set(device["window"])

    page.goto(server.url)
    expect(page.get_by_text("A new one will appear here")).to_be_visible()
    wear(server, "P-204")
    expect(row_of(page, "P-204")).to_contain_text("worn")
    expect(row_of(page, "P-204")).to_contain_text(re.compile(r"heat is 9\d.*; [67]\d\S* is usual for this device"))
    hot = {"device": "P-204", "features": {"heat": 95, "flow": 120, "mode": "eco"}}
    before = server.post("/v1/records", hot)["probabilities"]["worn"]

    row_of(page, "P-204").get_by_role("button", name="Dismiss").click()
    expect(row_of(page, "P-204")).to_contain_text("Labelled ok")
    wait_for("the label to be learned", lambda: learned() == (9, {"ok"}))
    wait_for("the alarm to close", lambda: not server.get("/v1/alarms?device=P-204")["alarms"])
    assert server.post("/v1/records", hot)["probabilities"]["worn"] < before

    page.reload()
    row_of(page, "P-204", "closed").get_by_role("button", name="Undo").click()
    wait_for("the label to be withdrawn", lambda: learned() == (0, set()))
    wait_for("the alarm to open again", lambda: server.get("/v1/alarms?device=P-204")["alarms"])
    page.reload()
    row_of(page, "P-204").get_by_role("button", name="Confirm").click()
    wait_for("the other label", lambda: learned() == (10, {"worn"}))


def test_by_keyboard_alone_a_device_is_found_read_and_its_alarm_confirmed(plant, page):
    wear(plant.server, "Fan-7")
    wait_for("its alarm", lambda: plant.server.get("/v1/alarms?device=Fan-7")["alarms"])
    page.goto(plant.server.url)
    expect(row_of(page, "Fan-7")).to_be_visible()
    page.keyboard.type("/fan")
    expect(page.get_by_role("cell", name="Fan-7")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Fan-7")).to_be_focused()
    expect(chart := page.get_by_role("slider")).to_have_attribute("aria-valuetext", re.compile(r"heat 9\d"))
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Undo")).to_be_focused()
    expect(page.get_by_role("row", name=re.compile(r"^heat"))).not_to_have_count(0)
    for key in ["Tab"] * 4 + ["Home"]:
        page.keyboard.press(key)
    expect(chart).to_have_attribute("aria-valuetext", re.compile(r"Label none.*heat [67]\d"))


def test_a_record_that_is_worth_labelling_is_labelled_and_that_is_undone(plant, page):
    plant.server.post("/v1/records", {"device": "unsure", "id": 1, "features": {"heat": 82.5, "note": MARKUP}})
    page.goto(f"{plant.server.url}#/queue")
    expect(row := page.get_by_role("listitem")).to_contain_text(f"82.5note{MARKUP}")

    def learns(window):
        wait_for("the label", lambda: plant.server.get("/v1/devices/unsure")["window"] == window)

    row.get_by_role("button", name="worn").click()
    learns({"worn": 1})
    row.get_by_role("button", name="Undo").click()
    learns({})
    row.get_by_label("Type a label").fill("ok")
    page.keyboard.press("Enter")
    learns({"ok": 1})
    page.get_by_role("button", name="Show others").click()
    expect(page.get_by_text("Nothing to label")).to_be_visible()


def test_no_row_moves_under_the_pointer(plant, page):
    wear(plant.server, "first", well=0)
    page.goto(plant.server.url)
    row_of(page, "first").get_by_role("button", name="Dismiss").hover()
    place = row_of(page, "first").bounding_box()
    wear(plant.server, "second", well=0)
    expect(news := page.get_by_role("button", name="Show 1 new")).to_be_visible()
    assert row_of(page, "first").bounding_box() == place
    news.click()
    expect(row_of(page, "second")).to_be_visible()


def test_users_text_stays_text_and_every_page_fits_a_phone(plant, page):
    server, device = plant.server, MARKUP + "w" * 200
    wear(server, device, well=0)
    server.post("/v1/records", {"device": device, "features": {MARKUP: MARKUP, MARKUP * 4: 1e300}, "label": "worn"})
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(server.url)

    def check():
        assert page.locator("main img").count() == 0
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360

    expect(row_of(page, device)).to_be_visible()
    check()
    row_of(page, device).get_by_role("link").click()
    expect(page.get_by_role("slider")).to_contain_text(MARKUP)
    expect(page.get_by_role("region", name="Models by region")).to_contain_text(MARKUP)
    check()
    for name, words in ("Devices", MARKUP), ("To label", MARKUP), ("API", f"curl {server.url}v1/records"):
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator("main")).to_contain_text(words)
        check()


def test_a_page_of_another_site_can_neither_post_nor_read(plant, browser):
    class Blank(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    with http.server.HTTPServer((HOST, 0), Blank) as other, browser.new_page() as page:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://{HOST}:{other.server_port}/")
        script = """url => Promise.allSettled([
            fetch(url + "v1/labels", {method: "POST", mode: "no-cors", body: '{"device":"forged","id":1,"label":"x"}'}),
            fetch(url + "v1/alarms"),
        ]).then(results => results.map(result => result.status))"""
        assert page.evaluate(script, plant.server.url) == ["rejected"] * 2
        other.shutdown()
    assert b"forged" not in {message.key() for message in plant.read("records")}


def test_it_asks_for_the_token_or_takes_it_from_the_printed_link(plant, page, tmp_path):
    server = Server(plant, "--generate-token", tmp_path / "token")
    address, _, token = server.url.partition("#token=")
    page.goto(address)
    for given, words in ("wrong", "did not accept"), (token, "Confirm what was real"):
        page.get_by_label("Token").fill(given)
        page.keyboard.press("Enter")
        expect(page.get_by_text(words)).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    page.goto(server.url)
    expect(page.locator("#health")).to_contain_text(plant.settings["name"])
    assert token not in page.url and not page.context.cookies()


def test_empty_and_broken_states_say_what_to_do(site, page):
    page.goto(Server(site, brokers=f"{HOST}:{free_port()}").url)
    expect(page.locator("main")).to_contain_text("collstream doctor")
    page.goto((server := Server(site, serve_timeout_seconds=3)).url)
    expect(page.locator("#banner")).to_contain_text("collstream worker")
    worker = site.add_worker("devices")
    expect(page.locator("main")).to_contain_text("COLLSTREAM_ALARM_ON")
    expect(page.locator("#banner")).to_be_empty()
    for place, words in ("devices", "No devices yet"), ("device?id=nobody", "no such device"):
        page.goto(f"{server.url}#/{place}")
        expect(page.locator("main")).to_contain_text(words)
    stop_cleanly(worker)
    page.goto(f"{server.url}#/devices")
    expect(page.locator("main")).to_contain_text("No worker answers")
    server.stop()
    expect(page.locator("#banner")).to_contain_text("collstream serve")
