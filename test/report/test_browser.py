"""The pages in a real Chromium, with a real mouse and keyboard."""

import os
import re
import shutil

import pytest

from moh_ros.report.page import write_report
from moh_ros.report.results_page import write_results

REASON = "joint shoulder_lift_joint is 0.412 rad from its command, over safety.following_error; is the arm blocked?"
HOLD = "camera top has been silent for 0.52 s, which is over timeouts.camera"


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not os.environ.get("MOH_REQUIRE_BROWSER"):
        pytest.importorskip("playwright")
        if path is None:
            pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report of a path. The test fails if the page logs an error or asks for anything."""
    tab, problems = browser.new_page(viewport={"width": 1280, "height": 720}, offline=True), []
    tab.set_default_timeout(120_000)
    tab.on("pageerror", problems.append)
    tab.on("console", lambda message: message.type == "error" and problems.append(message.text))
    tab.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))

    def open_report(path, write=write_report):
        write(path, tmp_path / "page.html")
        tab.goto((tmp_path / "page.html").as_uri())
        return tab

    yield open_report
    tab.close()
    assert not problems


@pytest.fixture
def stopped(script):
    """Six seconds with two holds close together, which `state` ends at the last moment."""

    def write(state="fault", reason=REASON):
        bag = script().move(6).tune(0)
        bag.infer(0.2, 12, tilt=0.06)
        for status in [(0.1, "waiting", "waiting for the policy"), (0.21, "running"), (3, "waiting", HOLD)]:
            bag.status(*status)
        for status in [(3.1, "running"), (3.2, "waiting", "a new task"), (3.3, "running"), (5.98, state, reason)]:
            bag.status(*status)
        return bag.write()

    return write


def clock(tab):
    return float(tab.inner_text("#clock").removesuffix(" s"))


def view(tab):
    return tab.evaluate("document.getElementById('timeline').layout.xaxis.range")


def point(tab, share, over=".film"):
    """The place at `share` of the time axis, near the top of an element."""
    film, box = (tab.locator(selector).first.bounding_box() for selector in (".film", over))
    return film["x"] + share * film["width"], box["y"] + (30 if over == ".film" else 90)


def drag(tab, first, last, over=".film"):
    tab.mouse.move(*point(tab, first, over))
    tab.mouse.down()
    tab.mouse.move(*point(tab, last, over), steps=2)
    tab.mouse.up()


def cursor_time(tab):
    """The time over which the cursor is drawn."""
    film, cursor, (start, end) = tab.locator(".film").bounding_box(), tab.locator("#cursor").bounding_box(), view(tab)
    return start + (end - start) * (cursor["x"] - film["x"]) / film["width"]


def about(value):
    return pytest.approx(value, abs=0.03)


@pytest.mark.parametrize(("state", "title"), [("fault", "Fault"), ("emergency_stop", "Emergency stop")])
def test_the_first_screen_has_the_ending_and_whole_labels(show, stopped, state, title):
    tab = show(stopped(state))
    ending = tab.locator("header .ending.failed")
    assert ending.inner_text() == f"{title} at 5.98 s: {REASON}" and ending.bounding_box()["y"] < 120
    lane, labels = tab.locator(".lane").bounding_box(), tab.locator(".lane span")
    assert {f"{title.lower()}: {REASON}", f"waiting: {HOLD}", "waiting: a new task"} < set(labels.all_inner_texts())
    assert labels.evaluate_all("all => all.every((label) => label.scrollWidth <= label.clientWidth)")
    boxes = [label.bounding_box() for label in labels.all()]
    for box in boxes:
        assert lane["x"] <= box["x"] and box["x"] + box["width"] <= lane["x"] + lane["width"] + 2
        assert box["y"] + box["height"] <= min(lane["y"] + lane["height"], 720)
        sides = (("x", "width"), ("y", "height"))
        assert [other for other in boxes if all(-box[n] < box[at] - other[at] < other[n] for at, n in sides)] == [box]
    tab.mouse.move(*point(tab, 3.05 / 6))
    note = tab.locator("#state").bounding_box()
    assert tab.inner_text("#state") == f"waiting: {HOLD}" and note["y"] + note["height"] < 720
    assert re.search(r"■ 9\.7%\s+■ 10\.3%", tab.text_content("#timeline"))


def test_a_click_pins_until_it_is_undone(show, stopped):
    tab = show(stopped())
    tab.mouse.move(*point(tab, 0.1))
    assert clock(tab) == about(0.6)
    tab.mouse.move(*point(tab, 0.2, "#timeline"))
    tab.locator(".hoverlayer", has_text="× the threshold").wait_for()
    for share, over in ((0.25, ".film"), (0.5, "#timeline"), (0.5, "#timeline")):
        tab.mouse.click(*point(tab, share, over))
        tab.mouse.move(*point(tab, 0.9, over))
        assert clock(tab) == about(6 * share) and cursor_time(tab) == about(6 * share)
    for undo in (lambda: tab.keyboard.press("Escape"), lambda: tab.click("#unpin")):
        tab.mouse.click(*point(tab, 0.5))
        undo()
        tab.mouse.move(*point(tab, 0.75))
        assert clock(tab) == about(4.5)


@pytest.mark.parametrize("over", [".film", "#timeline"])
def test_everything_zooms_as_one_and_leaves_the_pin(show, stopped, over):
    tab = show(stopped())
    tab.mouse.click(*point(tab, 0.4, over))
    drag(tab, 0.5, 0.25, over)
    assert view(tab) == about([1.5, 3]) and clock(tab) == about(2.4) and cursor_time(tab) == about(2.4)
    times = tab.locator(".film img").evaluate_all("all => all.map((image) => parseFloat(image.title))")
    assert 1.5 <= min(times) < 1.7 and 2.8 < max(times) <= 3
    tab.mouse.dblclick(*point(tab, 0.9, over))
    tab.mouse.move(*point(tab, 0.1, over))
    assert view(tab) == [0, 6] and clock(tab) == about(2.4) and cursor_time(tab) == about(2.4)
    tab.keyboard.press("Escape")
    drag(tab, 0.25, 0.5, over)
    tab.mouse.dblclick(*point(tab, 0.9, over))
    tab.mouse.move(*point(tab, 0.1, over))
    assert view(tab) == [0, 6] and clock(tab) == about(0.6)


def test_the_view_follows_a_jump_and_the_playback(show, stopped):
    tab = show(stopped())
    drag(tab, 0, 0.05)
    jumps = [("#holds button >> nth=0", 3), ("header .ending button", 5.98), ("#previous", None), ("#seek", None)]
    for button, time in jumps:
        tab.click(button)
        start, end = view(tab)
        assert end - start == about(0.3) and start <= clock(tab) <= end and cursor_time(tab) == about(clock(tab))
        assert time is None or clock(tab) == time
    tab.fill("#seek", "3")
    tab.click("#play")
    tab.locator("#clock").filter(has_text=re.compile(r"^(3\.[5-9]|[456]\.)")).wait_for()
    assert view(tab)[0] > 3.1 and tab.is_visible("#cursor")
    tab.click("#zoom-out")
    assert view(tab) == [0, 6]


def test_a_narrow_window_keeps_its_plots(show, stopped):
    tab = show(stopped())
    for width in (800, 400):
        tab.set_viewport_size({"width": width, "height": 720})
        if width == 400:
            tab.reload()
        tab.locator(f"#timeline .main-svg[width='{tab.locator('#strips').bounding_box()['width']:g}']").first.wait_for()
        tab.click("#next")
        first, second, card = (tab.locator(name).bounding_box() for name in ("#chunk", "#chunk-gate", "aside"))
        for name in ("#chunk", "#chunk-gate"):
            area = tab.locator(f"{name} .nsewdrag").bounding_box()
            assert area["height"] > 100 and area["width"] > 200
        assert first["y"] + 150 < second["y"] < card["y"] + card["height"] - 150
        assert tab.evaluate("document.documentElement.scrollWidth") <= width


def test_the_theme_follows_the_system_and_keeps_the_zoom(show, stopped):
    def lightness(selector, style):
        colour = tab.locator(selector).first.evaluate(f"element => getComputedStyle(element).{style}")
        return sum(map(int, re.findall(r"\d+", colour)[:3])) / 765

    tab = show(stopped())
    drag(tab, 0.25, 0.5)
    for scheme in ("light", "dark"):
        tab.emulate_media(color_scheme=scheme)
        tab.evaluate("new Promise(requestAnimationFrame)")
        card = lightness("aside", "backgroundColor")
        assert card > 0.9 if scheme == "light" else card < 0.2
        for selector in ("#timeline .xtick text", "#chunk .ytick text", "#gate .xtick text", "#ratios .point"):
            assert abs(lightness(selector, "fill") - card) > 0.45, selector
        assert abs(lightness("h1", "color") - card) > 0.7 and view(tab) == about([1.5, 3])


def test_recorded_text_stays_text(show, marked_up, markup):
    tab = show(marked_up)
    assert tab.inner_text("#chunk-title").startswith("Chunk 2 of 3") and tab.locator(".js-plotly-plot").count() == 5
    assert f"fault: {markup}" in tab.inner_text("#strips") and "<b>a</b>" in tab.text_content("#timeline")
    assert tab.locator("u").count() == 0


def test_a_demonstration_zooms_without_chunks(show, script):
    tab = show(script().move(2).write())
    drag(tab, 0.5, 1)
    assert view(tab) == about([1, 2]) and tab.locator(".ending").count() == 0


def test_the_results_draw_each_interval_to_scale(show, trial, markup, tmp_path):
    for outcome in ("success", "success", "success", "fault", "finished"):
        trial(markup, outcome, folder="day")
    tab = show(tmp_path / "day", write_results)
    tab.set_viewport_size({"width": 800, "height": 720})
    scale, bar = (tab.locator(name).bounding_box() for name in (".interval", ".interval span"))
    ends = [(bar["x"] + share * bar["width"] - scale["x"]) / scale["width"] for share in (0, 1)]
    assert ends == about([0.30, 0.95]) and tab.inner_text("#conditions b") == markup and not tab.locator("u").count()
    assert tab.evaluate("document.documentElement.scrollWidth") <= 800
