import json
import shutil

import pytest

from collstream.cli.main import main
from support.pumps import pump_rows, write_table

CLASSES = ("<script>document.title = 'run'</script>", '"><img src=x>&amp;')
DEVICES = tuple(f"</td><b>pump {number}</b>" for number in range(20))
SECTIONS = ["Accuracy over time", "Confusion matrix", "Gained or lost by borrowing", "Who borrows from whom"]
SECTIONS += ["Alarms, by incident", "Timelines", "Fields that mattered", "Features that mattered"]


def write_report(tmp_path, capsys, rows, *flags):
    table, report = write_table(tmp_path / "<i>.csv", rows), tmp_path / "report.html"
    assert main(["evaluate", str(table), "--report", str(report), "--json", *flags]) == 0
    return report, json.loads(capsys.readouterr().out)


def test_the_page_has_every_section_and_names_are_escaped(tmp_path, capsys):
    page = write_report(tmp_path, capsys, pump_rows(1000, DEVICES, CLASSES), "--alarm-on", CLASSES[1])[0].read_text()
    assert all(f"<h2>{title}</h2>" in page for title in SECTIONS)
    assert "&lt;script&gt;" in page
    assert "&lt;b&gt;pump" in page
    assert not any(tag in page for tag in ("<script", "<img", "<b>", "<i>"))


@pytest.mark.parametrize("rows", [[("a", 1, 2, "ok")], [("a", 1, 2, ""), ("", 1, 2, "ok")]], ids=["one", "unlabelled"])
def test_a_page_with_next_to_nothing_to_show(tmp_path, capsys, rows):
    page = write_report(tmp_path, capsys, rows)[0].read_text(encoding="utf-8")
    assert "1 record from 1 device" in page
    assert ("<h2>Refused</h2>" in page) == (len(rows) == 2)


@pytest.mark.deploy
def test_in_a_real_browser(tmp_path, capsys):
    from playwright.sync_api import sync_playwright

    report, figures = write_report(tmp_path, capsys, pump_rows(3000, DEVICES, CLASSES), "--alarm-on", CLASSES[1])
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert chromium, "this test needs Chromium on PATH"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page, requests, complaints = browser.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(report.as_uri())

        def section(title):
            return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))

        assert (requests, complaints, page.title()) == ([report.as_uri()], [], "collstream on <i>.csv")
        assert page.locator("script, img, b, i").count() == 0
        matrix = section("Confusion matrix")
        assert matrix.locator("th[scope=row]").all_inner_texts() == list(CLASSES)
        assert sum(int(cell.replace(",", "")) for cell in matrix.locator("td[class]").all_inner_texts()) == 3000
        ours = section("Beside the baselines, %").locator("tbody tr").first.locator("td").all_inner_texts()
        assert ours[:2] == ["collstream", f"{100 * figures['scores']['collstream']['accuracy']:.1f}"]
        assert section("Largest gains and losses").locator("tbody td").first.inner_text() in DEVICES
        lines = section("Accuracy over time").locator("polyline").all()
        assert [line.bounding_box()["width"] > 300 for line in lines] == [True] * 7
        assert len({line.evaluate("line => getComputedStyle(line).stroke") for line in lines}) == 7
        timelines = section("Timelines").locator("figure").all()
        assert timelines and all(each.locator("polyline").bounding_box()["width"] > 300 for each in timelines)
        assert timelines[0].locator("rect.alarm").count() and timelines[0].locator("rect.incident").count()
        for width in (1280, 375):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
