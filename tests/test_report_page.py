"""The HTML report, in a real browser."""

import os
import re
import shlex
import shutil

import numpy as np
import pytest
from results_support import SPELT_OUT, hostile_run, result, run_of
from support import cli, kernels, run_one, write_spec

from specrun.report.html import write_html
from specrun.report.merging import read_merged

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
    page.set_default_timeout(20_000)
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.on("console", lambda message: errors.append(message.text))

    def open_(run, address=""):
        write_html(path, run)
        page.goto("about:blank")
        page.goto(path.as_uri() + address)
        return page

    yield open_
    page.close()
    assert (set(requests), errors) == ({path.as_uri()}, [])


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


def long_run():
    """Long enough to scroll, with three failures among the 48 cases of one cell."""
    results = [result(f"m{n}", "failed" if n < 3 else "passed", cause="overflow" if n < 3 else None) for n in range(48)]
    return run_of(*results, *(result(f"other{n}", ops=(f"op{n // 2}",), dtype=f"int{n % 2}") for n in range(120)))


def rows_of(page):
    return page.locator("#case-list tbody tr")


def address_of(page):
    return page.evaluate("location.hash")


def test_an_address_names_its_case_in_the_next_build_too(show):
    page = show(mixed_run())
    page.locator("#case-list a", has_text="t.yaml::b").last.click()
    address, run = address_of(page), mixed_run()
    run.results.insert(0, result("added"))
    expect(show(run, address).locator("#detail")).to_contain_text(re.compile(r"skipped.*t\.yaml::b.*sim:h100"))
    run.results = [x for x in run.results if x.outcome != "skipped"]
    expect(show(run, address).locator("#detail")).to_contain_text("This case is not in this report for sim:h100")
    page.get_by_role("link", name="See it on torch").click()
    expect(page.locator("#detail .badge")).to_have_text("✓ passed")


def test_a_red_cell_lists_its_cases_and_back_returns_to_them(show):
    page = show(long_run())
    page.get_by_role("link", name="Matrix").click()
    page.get_by_label("matmul, float32, torch: 3 failed, 45 passed").click()
    expect(rows_of(page).locator(".badge")).to_have_text(["✕ failed"] * 3)
    place, address = page.evaluate("scrollY"), address_of(page)
    for leave in (page.go_back, page.get_by_role("button", name="Close").click, page.go_back):
        rows_of(page).locator("a").first.click()
        expect(page.locator("#detail")).to_be_visible()
        leave()
        expect(page.locator("#detail")).to_be_hidden()
        page.wait_for_url(f"**{address}")
        assert place > 300 and page.evaluate("scrollY") == place
        expect(rows_of(page)).to_have_count(3)
    page.go_back()
    expect(rows_of(page)).to_have_count(50)
    expect(page.locator("#matrix h2")).to_be_in_viewport()


def test_a_cell_counts_crashes_with_failures(show):
    page = show(run_of(result("a", "crashed"), result("b", "failed"), result("c", "xfailed"), result("d")))
    page.locator(".matrix button", has_text="‼ 2").click()
    expect(rows_of(page).locator(".badge")).to_have_text(["‼ crashed", "✕ failed"])


@pytest.mark.parametrize(
    ("evidence", "kernels_called", "red"),
    [
        ([result("alone", "failed", ops=("add",))], (), "add"),
        ([], ("add in float32",), "add"),
        ([], (), "add + multiply + tanh"),
    ],
)
def test_only_the_broken_op_is_red(show, evidence, kernels_called, red):
    program = result("program", "failed", ops=("add", "tanh", "multiply"), kernels=kernels_called)
    page = show(run_of(program, result("t", ops=("tanh",)), result("m", ops=("multiply",)), *evidence))
    expect(page.locator(".matrix tr:has(button.failed) th")).to_have_text([red])


def test_the_most_broken_op_comes_first(show):
    failures = (result(f"t{n}_{k}", "failed", ops=(f"op{n}",)) for n in range(40) for k in range(1 + (n == 33)))
    expect(show(run_of(*failures)).locator(".matrix tbody th").first).to_have_text("op33")


def test_a_group_is_a_filter_that_can_be_seen_and_removed(show):
    page = show(long_run())
    page.get_by_title("List these cases").click()
    page.fill("#search", "other7")
    expect(page.locator("#case-list")).to_have_text("No case matches.")
    page.get_by_label("Remove the filter: group matmul on torch: overflow").click()
    expect(rows_of(page)).to_have_count(11)
    expect(page.locator("#search")).to_be_focused()


def test_search_covers_causes(show):
    page = show(long_run())
    page.fill("#search", "overflow")
    expect(rows_of(page)).to_have_count(3)


def test_a_loss_of_accuracy_is_a_warning(show):
    run = run_of(result("a", max_ulp=809.0))
    run.baseline = run_of(result("a", max_ulp=0.5))
    page = show(run)
    expect(page.locator("h1")).to_have_text("▲Against the baseline: 1 less accurate")
    expect(page.locator("#changes").get_by_text("0.5 → 809 ULP")).to_be_visible()
    expect(rows_of(page).locator(".mark")).to_have_text("less accurate")


def test_a_new_failure_is_marked_everywhere(show):
    run = run_of(result("old", "failed"), result("fresh", "failed"))
    run.baseline = run_of(result("old", "failed"), result("fresh"))
    page = show(run)
    for place in (".backend", "#failures", "#matrix"):
        expect(page.locator(f"{place} .mark")).to_have_text("1 new")
    expect(rows_of(page).filter(has=page.locator(".mark"))).to_contain_text(["t.yaml::fresh"])
    page.select_option("#change", "new failures")
    rows_of(page).locator("a").click()
    expect(page.locator("#detail .mark")).to_have_text("new")


def test_a_sweeps_chart_explains_itself_and_sets_nan_apart(show):
    tests = "inputs: {x: {dtype: float16, each: all}}\ncompute: abs(x)"
    page = show(run_of(run_one(tests, kernels(abs=lambda x: np.where(np.isnan(x), np.float16(0), np.abs(x))))))
    for words in ("input x (log scale)", "max ULP (linear scale)", "within the bound", "the worst input"):
        expect(page.locator("#sweeps")).to_contain_text(words)
    expect(page.locator("#sweeps rect.wrong")).to_have_text(["∞ and NaN: ∞ ULP, 2,046 wrong"])
    label, mark = page.locator("#sweeps text", has_text="∞, NaN"), page.locator("#sweeps text.worst")
    assert label.get_attribute("x") == mark.get_attribute("x")


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "float8_e8m0fnu"])
def test_a_sweep_of_any_dtype_has_a_chart(show, dtype):
    page = show(run_of(run_one(f"inputs: {{x: {{dtype: {dtype}, each: all}}}}\ncompute: cast(x, float32)")))
    expect(page.locator("#sweeps")).to_contain_text("within the bound")


def test_the_keyboard_alone_leads_to_a_case_and_back(show):
    page = show(long_run())
    focused, press = page.locator(":focus"), page.keyboard.press
    page.get_by_role("link", name="Matrix").focus()
    press("Enter")
    expect(focused).to_have_text("Matrix")
    press("Tab")
    for key, cell in (("ArrowDown", "op0, int0"), ("ArrowRight", "op0, int1"), ("ArrowUp", "matmul, float32")):
        press(key)
        expect(focused).to_have_attribute("aria-label", re.compile(cell))
    press("Tab")
    expect(page.locator("#search")).to_be_focused()
    press("Shift+Tab")
    press("Enter")
    expect(focused).to_have_text("Cases")
    (case := rows_of(page).locator("a").nth(1)).focus()
    press("Enter")
    expect(page.locator("#detail")).to_be_focused()
    press("Tab")
    press("Enter")
    expect(case).to_be_focused()


def test_next_leads_to_the_top_of_the_list_and_a_reload_keeps_the_choices(show):
    page = show(long_run())
    page.click("#theme")
    page.fill("#search", "other")
    page.select_option("#outcome", "passed")
    page.locator("#cases").get_by_role("button", name="Next").click()
    expect(rows_of(page).first).to_be_in_viewport()
    expect(page.locator("#case-list .paged")).to_be_focused()
    page.reload()
    expect(page.locator("#search")).to_have_value("other")
    expect(page.locator("#cases .pager")).to_contain_text("51–100 of 120")
    assert page.evaluate("document.documentElement.style.colorScheme") == "dark"


def test_a_narrow_window_shows_whole_rows(show):
    name = "a_product_with_a_long_name[bfloat16-transposed-k4096]"
    page = show(run_of(result(name, "failed", cause="partial sums are kept in bfloat16 " * 3, max_ulp=7.0)))
    page.set_viewport_size({"width": 390, "height": 800})
    boxes = page.locator("table.stacked td:visible").evaluate_all("all => all.map(x => x.getBoundingClientRect())")
    assert len(boxes) == 8 and max(box["right"] for box in boxes) <= 390
    assert rows_of(page).locator("a").bounding_box()["width"] > 250
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_failed_product_shows_its_inputs(show):
    tests = "inputs: {a: {dtype: f32, shape: [2, 2], fill: 3}}\ncompute: matmul(a, a)"
    page = show(run_of(run_one(tests, kernels(matmul=lambda a, b: a + b))))
    page.locator("#failures a").click()
    expect(page.locator("#detail .message")).to_contain_text("input a = float32[2, 2]: 3.0")
    expect(page.locator("#detail .message")).not_to_contain_text("0x")


def test_an_integer_is_shown_once_in_hexadecimal(show):
    page = show(
        run_of(run_one("inputs: {x: {dtype: int32, values: 7}}\ncompute: abs(x)", kernels(abs=lambda x: x + 1)))
    )
    page.locator("#failures a").click()
    assert page.locator(".diff").inner_text().count("0x00000008") == 1


@pytest.mark.parametrize("clipboard", ["undefined", "{writeText: () => Promise.reject(new Error('denied'))}"])
def test_copy_without_a_clipboard(show, clipboard):
    page = show(mixed_run())
    page.evaluate(f"void Object.defineProperty(navigator, 'clipboard', {{value: {clipboard}}})")
    page.locator("#failures a").click()
    page.get_by_role("button", name="Copy").click()
    expect(page.locator(".command button")).to_have_text(re.compile("Copied|Ctrl"))
    assert page.evaluate("String(getSelection())") == "specrun t.yaml::a[float16]"


def test_sharpness_inconclusive_cases_and_declared_traits(show):
    blunt = result("blunt", detects=0.031, checks=[{"status": "passed", "note": "the result is one constant"}])
    run = run_of(result("sharp", detects=2.4e-7), blunt, result("wide", "inconclusive", message="zeros would pass"))
    run.backends["torch"]["declared"] = ["flushes=['float32']"]
    page = show(run)
    expect(page.locator("h1")).to_have_text("?1 of 3 cases was inconclusive")
    expect(page.locator("#inconclusive")).to_contain_text("zeros would pass")
    expect(page.locator(".backend")).to_contain_text("Declares flushes=['float32']")
    expect(page.locator("#sharpness tbody tr")).to_contain_text([re.compile("0.031.*blunt.*constant"), "2.4e-7"])
    page.locator("#sharpness a").first.click()
    expect(page.locator("#detail")).to_contain_text("a relative error of 0.031")


def test_the_first_wrong_step_is_shown_within_its_program_and_takes_the_blame(show, tmp_path):
    spec = "inputs: {x: {dtype: float32, values: [0.25, 0.5]}}\ncompute: |\n  doubled = add(x, x)\n  tanh(doubled) * x"
    source = "backend = specrun.Kernels()\nbackend.op('add')(lambda a, b: a + 2 * b)\n"
    source += "backend.op('tanh')(lambda x: np.tanh(x))"
    (tmp_path / "k.py").write_text(f"import numpy as np, specrun\n{source}")
    cli(write_spec(tmp_path, spec), "--backend=k.py", "--in-process", "--results=r.jsonl", cwd=tmp_path)
    page = show(read_merged([tmp_path / "r.jsonl"]))
    expect(page.locator(".matrix tr:has(button.failed) th")).to_have_text(["add"])
    expect(page.locator("#failures")).to_contain_text("First wrong step: doubled = add(x, x)")
    page.locator("#failures a").click()
    expect(page.locator(".steps code")).to_have_text(
        ["doubled = add(x, x)", "t1 = tanh(doubled)", "result = multiply(t1, x)"]
    )
    expect(page.locator(".steps .failed code")).to_have_text("doubled = add(x, x)")
    expect(page.locator("#detail")).to_contain_text("accurate of doubled: 2 of 2 elements")


def test_a_hunt_shows_its_findings_and_coverage(show, tmp_path):
    (tmp_path / "k.py").write_text("import specrun\nbackend = specrun.Kernels()\nbackend.op('abs')(lambda x: x * 1)")
    arguments = "--backend=k.py", "--in-process", "--cases=20", "--seed=1", "-x", "--out=found", "--results=r.jsonl"
    assert cli("hunt", *arguments, cwd=tmp_path).returncode == 1
    page = show(read_merged([tmp_path / "r.jsonl"]))
    expect(page.locator("h1")).to_contain_text("1 finding in")
    expect(page.locator(".coverage")).to_contain_text(re.compile(r"\d+ judged.*abs"))
    expect(page.locator(".finding")).to_contain_text("compute:")
    command = page.locator(".finding .command code").text_content()
    assert cli(*shlex.split(command)[1:], cwd=tmp_path).returncode == 1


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
    page.locator("#case-list a").click()
    expect(page.locator("#detail")).to_contain_text("specrun t.yaml::t99990_")
