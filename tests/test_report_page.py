"""The HTML report, in a real browser."""

import os
import shutil

import numpy as np
import pytest
from results_support import SPELT_OUT, hostile_run, result, run_of
from support import kernels, run_one

from specrun.report.html import write_html

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET, chromium_sandbox=not is_root
        )


@pytest.fixture
def show(browser, tmp_path):
    """Opens a run's page. It must raise nothing, and request nothing but itself."""
    page, path, requests, errors = browser.new_page(), tmp_path / "r.html", [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.on("console", lambda message: errors.append(message.text))

    def open_(run):
        write_html(path, run)
        page.goto(path.as_uri())
        return page

    yield open_
    page.close()
    assert (requests, errors) == ([path.as_uri()], [])


def mixed_run():
    return run_of(
        result("a", parameters={"dtype": "float32"}),
        result("a", "failed", parameters={"dtype": "float16"}, message="a needle", cause="overflow"),
        result("b", ops=("sum",)),
        result("b", "skipped", "sim:h100", ops=("sum",)),
        result("c", "passed", "sim:h100"),
    )


def test_the_matrix_filters_and_search_lead_to_cases(show):
    page = show(mixed_run())
    rows = page.locator("table.cases tbody tr")
    expect(page.locator("h1")).to_contain_text("1 of 4 cases failed")
    expect(rows).to_have_count(5)
    expect(rows.first).to_contain_text("✕ failed")
    page.get_by_label("matmul, float16, torch: 1 failed").click()
    expect(rows).to_have_count(1)
    page.get_by_role("button", name="Clear").click()
    page.select_option("#backend", label="sim:h100 (simulated)")
    expect(rows).to_have_count(2)
    page.get_by_role("button", name="Clear").click()
    page.fill("#search", "NEEDLE t.yaml")
    expect(rows).to_contain_text(["t.yaml::a[float16]"])
    page.fill("#search", "nothing has this")
    expect(rows).to_have_count(0)


def test_a_failure_shows_its_spec_bits_map_and_command(show):
    def last_column_wrong(x):
        return np.where(np.arange(8) == 7, np.float32(1.5), x)

    tests = "inputs: {x: {dtype: float32, shape: [2, 8], fill: 1}}\ncompute: abs(x)"
    failure = run_one(tests, kernels(abs=last_column_wrong))
    failure.rerun, failure.source = "specrun t.yaml::t --backend k.py", tests
    page = show(run_of(failure))
    page.locator("table.groups a").click()
    panel = page.locator("#detail")
    expect(panel).to_contain_text("compute: abs(x)")
    expect(panel.locator(".command code")).to_have_text(failure.rerun)
    expect(panel.locator(".diff").first.locator("mark")).to_have_text(["1", "0"])
    cells = panel.locator(".map .right").evaluate_all("all => all.map(x => x.x.baseVal.value)")
    wrong = panel.locator(".map .wrong").evaluate_all("all => all.map(x => x.x.baseVal.value)")
    assert len(cells) == 16 and wrong == [max(cells)] * 2
    page.keyboard.press("Escape")
    expect(panel).to_be_hidden()


def test_a_sweep_is_charted_with_its_wrong_binades_marked(show):
    tests = "inputs: {x: {dtype: float16, each: all}}\ncompute: abs(x)"
    page = show(run_of(run_one(tests, kernels(abs=lambda x: np.where((x >= 4) & (x < 8), -x, np.abs(x))))))
    expect(page.locator("#sweeps")).to_contain_text("65,536 inputs · 1,024 wrong")
    expect(page.locator("#sweeps rect.wrong")).to_contain_text(["2^2: "])
    expect(page.locator("#sweeps text.wrong")).to_have_text(["✕"])


def test_changes_and_gaps_are_shown(show):
    run = mixed_run()
    run.baseline = run_of(result("a", parameters={"dtype": "float16"}), result("gone"))
    run.gaps = ["shard 2/2 is missing"]
    page = show(run)
    expect(page.locator("h1")).to_contain_text("1 new failure, 1 vanished")
    expect(page.locator("#changes")).to_contain_text("t.yaml::gone on torch")
    expect(page.get_by_role("alert")).to_contain_text("shard 2/2 is missing")


def test_a_run_that_checked_nothing_is_not_called_good(show):
    expect(show(run_of(result("a", "skipped"))).locator("h1")).to_contain_text("Nothing was checked")


def test_hostile_text_stays_text(show):
    page = show(hostile_run())
    page.locator("#failures a").click()
    for place in ("#detail h2", "#detail pre >> nth=1", "#failures", "#known", "#matrix", "#probe td >> nth=2"):
        expect(page.locator(place)).to_contain_text(SPELT_OUT)
    assert page.evaluate("[window.hacked, document.images.length, document.scripts.length]") == [None, 0, 2]


def test_light_and_dark(show):
    page = show(mixed_run())

    def brightness():
        return page.evaluate("Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/))")

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50
    page.click("#theme")
    assert brightness() > 200


def test_100000_results_make_a_small_document(show):
    page = show(run_of(*(result(f"t{n}_", "passed" if n % 10 else "failed") for n in range(100_000))))
    assert page.evaluate("document.querySelectorAll('*').length") < 2000
    page.fill("#search", "t99990_")
    page.locator("table.cases a").click()
    expect(page.locator("#detail")).to_contain_text("specrun t.yaml::t99990_")
