"""The report of a real run, moved elsewhere and opened from disk in Chromium."""

import shutil

import pytest

from harness.cli.report import command
from harness.report.html.index import write_index
from harness.report.html.page import write_page
from tests.report.html.stored_runs import cell, shown, store_run
from tests.support import code, markdown, nbharness, write_notebook, write_registry

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("browser"),
    pytest.mark.skipif(not CHROMIUM, reason="no chromium or google-chrome on PATH"),
]

MARK = "top.injected=1"
MARKUP = f'<img src=x onerror="{MARK}"></pre></title><script>{MARK}</script>'
LIBRARY = "<script>function draw(){c.getContext('2d').fillRect(0,0,9,9)}/*" + "x" * 60_000 + "*/</script>"
PLOT = f"""<canvas id=c height=400></canvas><button onclick="this.textContent='zoomed'">zoom</button><p id=p>
<script>draw(); try {{ {MARK}; top.document.title }} catch {{ p.textContent = 'no rights' }}</script>"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    write_notebook(
        project / "rich.ipynb",
        markdown("# Title\n$\\frac{a}{b}$ ![local](dot.svg) ![remote](https://example.invalid/a.png)"),
        markdown(f"{MARKUP}\n\n[link](javascript:{MARK}) <iframe src='https://example.invalid'></iframe>"),
        "from IPython.display import HTML, SVG, Javascript, clear_output\nimport os",
        "display('stale', display_id=True).update('updated')",
        "print('cleared'); clear_output(); print(*range(200), sep='\\n')",
        f"HTML({LIBRARY!r})",
        code(f"HTML({PLOT!r})"),
        "display(HTML('<b id=b></b>'), Javascript('b.textContent = 6 * 7'))",
        f"""SVG('<svg width="9" height="9"><script>{MARK}</script></svg>')""",
        f"""HTML('<b onmouseover="{MARK}" style="background:url(https://example.invalid/b)">hover</b>')""",
        f"open(os.environ['NBHARNESS_OUTPUT_DIR'] + '/plot.html', 'w').write({LIBRARY + PLOT!r})",
    )
    (project / "dot.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7"/>')
    write_notebook(project / "broken.ipynb", "x = 1", f"y = 2\nraise ValueError({MARKUP!r})", "never = 3")
    entries = [
        {"path": "rich.ipynb", "tags": ["plots"]},
        {"path": "broken.ipynb", "tags": ["data"]},
        {"path": "rich.ipynb", "name": "absent", "tags": ["plots"], "skip": MARKUP},
    ]
    write_registry(project, {"notebooks": entries})
    done = nbharness(project, "run", "-j", "1", "--label", MARKUP)
    assert done.returncode == 1, done.stdout + done.stderr
    moved = tmp_path_factory.mktemp("moved") / "a report #1"
    shutil.move(project / "reports", moved)
    shutil.rmtree(project)
    return moved


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """Every test also holds that there is no network request, console error or injected script."""
    page, troubles = browser.new_page(offline=True), []
    page.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or troubles.append(sent.url))
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("pageerror", lambda error: troubles.append(error))
    yield page
    assert page.evaluate("window.injected") is None
    page.context.close()
    assert not troubles


def visit(page, folder, path="index.html"):
    page.goto((folder / path).as_uri())


def names(page):
    return page.locator("#rows li:visible .name").all_text_contents()


def test_counts_tags_and_search_filter_and_are_kept_in_the_url(page, report):
    visit(page, report)
    assert names(page) == ["broken", "rich", "absent"]
    page.get_by_role("button", name="failed 1").click()
    assert names(page) == ["broken"]
    page.get_by_role("button", name="skipped 1").click(modifiers=["Shift"])
    assert names(page) == ["broken", "absent"]
    page.get_by_role("button", name="All 3").click()
    page.get_by_role("button", name="plots").click()
    page.get_by_label("Sort").select_option("name")
    assert names(page) == ["absent", "rich"]
    page.get_by_label("Search").fill("RICH passed")
    page.reload()
    assert page.url.endswith("?tag=plots&sort=name&q=RICH+passed")
    assert names(page) == ["rich"]
    assert page.locator(".timeline .lane > a:visible").all_text_contents() == ["rich"]
    page.get_by_label("Search").fill("nothing like it")
    page.get_by_role("link", name="Clear the filters").click()
    page.wait_for_url("**/index.html")
    assert len(names(page)) == 3


def test_a_failure_is_followed_by_keyboard_to_its_line(page, report):
    visit(page, report)
    page.keyboard.press("/")
    page.keyboard.type("valueerror")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    page.wait_for_url("**/broken/index.html")
    assert MARKUP in page.locator("#error h2").text_content()
    assert page.locator("#error mark").text_content().startswith("raise ValueError")
    assert page.locator(".rerun code").text_content().startswith("nbharness run broken")
    page.get_by_role("link", name="Show in the notebook").click()
    assert page.locator(".cell:target").get_attribute("id") == "cell-2"
    assert "not run" in page.locator("#cell-3").text_content()
    page.goto(page.url.partition("broken/")[0] + "../index.html")
    page.keyboard.type("jj")
    assert page.locator(":focus").text_content() == "rich"


def test_the_notebook_looks_as_in_jupyter_and_its_markup_does_not_act(page, report):
    visit(page, report, "notebooks/rich/index.html")
    assert page.locator("#cell-1 mfrac").is_visible()
    assert page.get_by_alt_text("local").evaluate("image => image.naturalWidth") == 7
    assert page.locator("#cell-9 img").evaluate("image => image.naturalWidth") == 9
    assert page.locator("#cell-2 :is(script, iframe, [onerror], .prose [href])").count() == 0
    assert page.locator("#cell-4 .output").inner_text() == "'updated'"
    output = page.locator("#cell-5 .output")
    assert "cleared" not in output.text_content() and "100" not in output.inner_text()
    output.get_by_text("more lines").click()
    assert "100" in output.inner_text()
    page.locator("#cell-10 b").hover()


def test_interactive_output_works_in_a_frame_with_no_rights(page, report):
    visit(page, report, "notebooks/rich/index.html")
    page.locator("#cell-7").scroll_into_view_if_needed()
    plot = page.frame_locator("#cell-7 iframe").frame_locator("iframe")
    plot.get_by_text("no rights").wait_for()
    page.locator("#cell-7 iframe[style]").wait_for()
    assert page.locator("#cell-7 iframe").bounding_box()["height"] > 400
    plot.get_by_role("button").press("Enter")
    plot.get_by_text("zoomed").wait_for()
    page.locator("#cell-8").scroll_into_view_if_needed()
    page.frame_locator("#cell-8 iframe").frame_locator("iframe").get_by_text("42").wait_for()

    page.get_by_role("link", name="plot.html").click()
    page.wait_for_url("**/page/output-1.html")
    page.frame_locator("iframe").get_by_text("no rights").wait_for()


def test_the_theme_follows_the_system_until_it_is_switched(page, report):
    def is_dark():
        return page.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 50")

    visit(page, report)
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.get_by_label("Switch between light and dark").click()
    visit(page, report, "notebooks/rich/index.html")
    assert not is_dark()


def test_a_phone_needs_no_sideways_scrolling(page, report):
    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("index.html", "notebooks/rich/index.html", "notebooks/broken/index.html"):
        visit(page, report, path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_grid_leads_to_the_leg_that_failed(page, tmp_path):
    for label, status in (("1.34", "passed"), ("1.35", "failed")):
        store_run(tmp_path / label, {"a": "passed", "b": status}, cells=[cell("x")], label=label)
    command.main([str(tmp_path), "-o", str(tmp_path / "merged")], standalone_mode=False)
    visit(page, tmp_path / "merged")
    page.get_by_role("button", name="1.34").click()
    assert names(page) == ["a", "b"]
    page.get_by_role("row", name="fails only on 1.35").get_by_role("link", name="failed").click()
    page.locator("#error").wait_for()
    assert page.locator(".hero .label").text_content() == "1.35"


def test_a_live_index_reloads_itself_and_keeps_its_filter(page, tmp_path):
    write_index(tmp_path, [store_run(tmp_path, {"a": "passed"}, end=False)], live=True)
    page.goto((tmp_path / "index.html").as_uri() + "?status=failed")
    assert page.locator("h1").text_content().startswith("Running")
    write_index(tmp_path, [store_run(tmp_path, {"a": "passed", "b": "failed"})])
    page.get_by_role("heading", name="Failed: 1 of 2").wait_for()
    page.wait_for_load_state()
    assert names(page) == ["b"]


def test_a_frame_as_tall_as_its_window_does_not_grow_for_ever(page, tmp_path):
    tall = shown({"text/html": '<style></style><div style="height:100vh">plot</div>'})
    run = store_run(tmp_path, {"a": "passed"}, cells=[cell("x", tall)])
    write_page(tmp_path, run["a"])
    write_index(tmp_path, [run])
    visit(page, tmp_path, run["a"].page)
    page.locator("iframe[style]").wait_for()
    page.evaluate("async () => { for (let n = 0; n < 30; n++) await new Promise(requestAnimationFrame) }")
    assert page.locator("iframe").bounding_box()["height"] < 500
