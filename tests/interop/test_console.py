"""The console in headless Chromium. TRANSOM_SCREENSHOTS names a folder to save pictures in."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect, sync_playwright

from rig.gateway import Gateway, transom
from rig.mosquitto import Mosquitto, Mqtt
from rig.network import Lan
from rig.wait import PATIENCE, until

VIEWS = [
    *["Building", "Devices", "Nodes", "Queries", "Results"],
    *["Decisions", "Errors", "Rules", "SQL"],
]
MARKUP = '<img src=x onerror="document.title=1">\'</td>'

RULES = """
CREATE STREAM reading (room TEXT, celsius FLOAT);
CREATE QUERY warm AS SELECT room, avg(celsius) AS mean FROM reading [ROWS 100] GROUP BY room;
CREATE SERVICE INTERFACE lamp { ACTION blink() : (done BOOLEAN) };
CREATE DISCOVERY lamps IMPLEMENTS lamp USING program WITH (command = 'tail -f %s');
"""


@pytest.fixture
def page() -> Iterator[Page]:
    chromium = shutil.which("chromium")
    assert chromium, "chromium is missing"
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        page = browser.new_page(viewport={"width": 1280, "height": 780})
        page.set_default_timeout(PATIENCE * 1000)
        faults: list[object] = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda it: None if Gateway.URL in it.url else faults.append(it.url))
        page.on("console", lambda it: faults.append(it) if "Security Policy" in it.text else None)
        yield page
        browser.close()
        assert faults == []


def visit(page: Page, view: str) -> None:
    page.get_by_role("navigation").get_by_role("link", name=view).press("Enter")
    expect(page.get_by_role("heading", name=view, exact=True)).to_be_visible()


def photograph(page: Page, name: str) -> None:
    if folder := os.environ.get("TRANSOM_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png")


def gateway_with_lamp(lan: Lan, *flags: str) -> Gateway:
    name = MARKUP.replace('"', '\\"')
    lines = f'{{"op":"announce","service":"{name}","attributes":{{"{name}":"{name}"}}}}\n{MARKUP}\n'
    rules = RULES % lan.gateway.write("lamps.jsonl", lines)
    return Gateway(lan.gateway, rules, "--mdns", "off", *flags).ready()


def test_the_demo_answers_a_click_and_every_view_tells_of_it(lan: Lan, page: Page) -> None:
    lan.gateway.start("demo", transom(), "demo").wait_for("The night goes on")
    page.goto(Gateway.URL)
    phone = page.get_by_role("listitem")
    expect(page.get_by_role("switch", checked=True)).to_have_count(3)
    page.get_by_role("button", name="Walk into the yard").press("Enter")
    expect(phone.first).to_contain_text("Motion: yard")
    expect(phone.first.get_by_role("img")).to_have_js_property("naturalWidth", 320)
    page.locator("main").focus()
    photograph(page, "building")

    visit(page, "Decisions")
    expect(page.locator(".timeline")).to_contain_text("Chose camera-3")
    # The first camera has just been plugged in again, and may not have been found yet.
    expect(page.locator(".timeline")).to_contain_text("Rejected camera-2")
    photograph(page, "decisions")

    visit(page, "Queries")
    page.get_by_role("link", name="shots").click()
    photos = page.locator(".step", has_text="Invocation").filter(has_text="takePhoto")
    expect(photos).to_contain_text(re.compile(r"[1-9]\d* rows"))
    photograph(page, "queries")

    visit(page, "Building")

    # Only this camera sees the yard, so without it the guard gets words alone.
    page.get_by_role("switch", name="camera-3").locator("circle").click()
    expect(page.get_by_role("switch", name="camera-3")).not_to_be_checked()
    page.get_by_role("button", name="Walk into the yard").click()
    expect(phone.first).to_contain_text("No camera could see it")

    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    for view in VIEWS:
        visit(page, view)
        expect(page.locator("main .card, main .empty").first).to_be_visible()
        assert page.locator("html").evaluate("it => it.scrollWidth") <= 390, view
        photograph(page, f"phone-{view.lower()}")


def test_a_device_whose_name_is_markup_stays_text_and_can_be_admitted(lan: Lan, page: Page) -> None:
    gateway_with_lamp(lan)
    page.goto(Gateway.URL)
    row = page.get_by_role("row").filter(has_text=MARKUP)
    expect(row).to_contain_text("waiting")
    row.get_by_role("button", name="Admit").press("Enter")
    expect(row).to_contain_text("present")
    photograph(page, "devices")
    # The keyboard is still on the button, which has changed its meaning.
    page.keyboard.press("Enter")
    expect(row).to_contain_text("it was revoked")
    expect(page.locator("main img")).to_have_count(0)

    visit(page, "Errors")
    expect(page.get_by_role("row").last).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)
    expect(page).to_have_title("Errors · Transom")


def test_the_editor_marks_a_mistake_and_results_come_live(lan: Lan, page: Page) -> None:
    gateway = gateway_with_lamp(lan)
    page.goto(f"{Gateway.URL}/#sql")
    editor = page.get_by_label("Statements")
    editor.fill("CREATE TABLE t (größe INTEGER);\nSELECT '😀', gröse FROM t")
    expect(page.locator("mark")).to_have_text("gröse")
    expect(page.locator(".remarks")).to_contain_text("did you mean `größe`?")
    photograph(page, "sql")

    editor.fill("SELECT 9007199254740993 AS exact")
    editor.press("Control+Enter")
    expect(page.get_by_role("cell")).to_have_text("9007199254740993")
    expect(page.locator("mark")).to_have_count(0)

    editor.fill("SELECT room, celsius FROM reading WHERE celsius > 0")
    editor.press("Control+Shift+Enter")
    expect(page.get_by_text("Waiting for rows")).to_be_visible()
    until("the live query", lambda: len(gateway.sql("SHOW QUERIES")) == 2)
    for celsius in [20, 21.5, 21, 23]:
        gateway.sql(f"INSERT INTO reading VALUES ('hall', {celsius}), ('lab', {celsius - 3})")
    expect(page.get_by_role("row")).to_have_count(9)
    page.get_by_text("Chart").click()
    expect(page.get_by_role("img", name="celsius over time").locator("circle")).to_have_count(8)
    photograph(page, "chart")

    photo = "x'ffd8ffe0'"
    editor.fill(f"SELECT 'a' AS place, {photo} AS photo")
    editor.press("Control+Shift+Enter")
    page.get_by_text("Photos").click()
    expect(page.get_by_role("figure")).to_contain_text("place = a")

    visit(page, "Queries")
    expect(page.locator(".choices a")).to_have_count(1)
    expect(page.locator(".step", has_text="Window")).to_contain_text(
        re.compile(r"8 rows.*holds [1-9]")
    )


def test_a_live_select_is_started_again_unless_it_acts(lan: Lan, page: Page) -> None:
    rules = """
    CREATE SERVICE INTERFACE bell { ACTION ring(n INTEGER) : (ok BOOLEAN) };
    CREATE VIRTUAL TABLE bells (n INTEGER VIRTUAL, ok BOOLEAN VIRTUAL)
    BINDING PATTERNS FOR bells USING bell { ACTION ring(n) : (ok) };
    """
    gateway = Gateway(lan.gateway, rules, "--mdns", "off").ready()
    gateway.sql("CREATE TABLE t (n INTEGER)")
    page.goto(f"{Gateway.URL}/#sql")

    def follow_and_interrupt(select: str) -> None:
        page.get_by_label("Statements").fill(select)
        with page.expect_response("**/v1/live"):
            page.get_by_label("Statements").press("Control+Shift+Enter")
        gateway.sql("DROP TABLE t; CREATE TABLE t (n INTEGER); INSERT INTO t VALUES (41)")

    follow_and_interrupt("SELECT b.ok FROM t, bells b WHERE b.n = t.n")
    expect(page.get_by_text("Following it again may repeat its actions")).to_be_visible()
    assert gateway.sql("SHOW QUERIES") == []

    gateway.sql("DELETE FROM t")
    follow_and_interrupt("SELECT n + 1 AS m FROM t")
    expect(page.get_by_role("cell", name="42", exact=True)).to_be_visible()


def test_an_edit_is_seen_first_and_then_reloaded(lan: Lan, page: Page) -> None:
    gateway = Gateway(lan.gateway, "CREATE TABLE t (n INTEGER)", "--mdns", "off").ready()
    gateway.sql("INSERT INTO t VALUES (1), (2)")
    page.goto(f"{Gateway.URL}/#rules")
    lan.gateway.write("rules.sql", f"CREATE TABLE t (n INTEGER) {MARKUP}")
    page.get_by_role("button", name="Plan").click()
    expect(page.locator("main pre")).to_contain_text(MARKUP)

    lan.gateway.write("rules.sql", "CREATE TABLE t (n INTEGER, note TEXT)")
    page.get_by_role("button", name="Plan").click()
    expect(page.get_by_role("row").last).to_contain_text("replacedthe table `t`2")
    assert gateway.sql("SELECT * FROM t")[0] == {"n": 1}
    photograph(page, "rules")
    page.get_by_role("button", name="Reload").click()
    expect(page.get_by_role("heading", name="Reloaded")).to_be_visible()
    assert gateway.sql("SELECT * FROM t")[0] == {"n": 1, "note": None}


def test_it_asks_for_a_token_and_reconnects(lan: Lan, page: Page) -> None:
    gateway = gateway_with_lamp(lan, "--admin-token", "correct-horse-battery")
    page.goto(f"{Gateway.URL}/#results/sys.services")
    token = page.get_by_label("Token", exact=True)
    token.fill("wrong")
    token.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("That token is wrong")
    token.fill("correct-horse-battery")
    token.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Live")
    expect(page.get_by_role("table")).to_contain_text("waiting")

    gateway.process.stop()
    expect(page.get_by_role("status")).to_have_text("Reconnecting…")
    Gateway(
        lan.gateway,
        RULES % "/dev/null"
        + "CREATE SERVICE new IMPLEMENTS lamp USING exec WITH (command = 'true');",
        "--mdns",
        "off",
        "--admin-token",
        "correct-horse-battery",
    )
    expect(page.get_by_role("status")).to_have_text("Live")
    expect(page.get_by_role("cell", name="new", exact=True)).to_be_visible()


def test_a_gateway_is_found_admitted_and_shown_with_its_part(lan: Lan, page: Page) -> None:
    broker = Mosquitto(lan.gateway).start()
    air = "CREATE STREAM air (room TEXT, co2 INTEGER)"
    north = lan.host("north", "192.0.2.2/24")
    flags = [
        "--name",
        "north",
        "--listen",
        "0.0.0.0:7420",
        "--admin-token",
        "key",
        "--mqtt",
        broker.url,
    ]
    Gateway(north, f"{air} USING mqtt WITH (topic = 'air/{{room}}')", *flags).ready()
    rules = "CREATE NODE south USING transom"
    manager = Gateway(lan.gateway, rules, "--mqtt", broker.url).ready()
    page.goto(Gateway.URL)
    visit(page, "Nodes")
    rows = page.get_by_role("row")
    expect(rows.filter(has_text="north")).to_contain_text("waiting")
    expect(rows.filter(has_text="south")).to_contain_text("no gateway announces itself")

    manager.sql(f"CREATE NODE north USING transom WITH (token = 'key'); {air} AT north")
    manager.sql("CREATE QUERY stuffy AS SELECT room FROM air WHERE co2 > 1000")
    expect(rows.filter(has_text="north")).to_contain_text("stuffy, part 1")
    photograph(page, "nodes")
    stuffy = manager.watch("stuffy")
    with Mqtt(broker, "unused") as sensors:
        sensors.publish("air/hall", {"co2": 500})
        sensors.publish("air/lab", {"co2": 1500})
    stuffy.expect("+", {"room": "lab"})

    north.unplug()
    expect(rows.filter(has_text="north")).to_contain_text("absent")
    waiting = [{"reason": "it waits for north"}]
    until("the query to wait", lambda: manager.sql("SELECT reason FROM sys.queries") == waiting)
