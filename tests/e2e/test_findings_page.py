"""The page of findings, in Chromium."""

import shutil

import pytest

from proxy.findings.page import render_page
from proxy.findings.record import ObjectFinding

pytestmark = pytest.mark.slow

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
HOSTILE = [
    "</script><script>window.ran = 1</script>",
    "<img src=/x onerror='window.ran = 1'>",
    "<!--<script>",
    "\"'><svg onload=window.ran=1>",
    "$script ${title} &amp;",
    "__proto__",
]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=QUIET) as running:
        yield running


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page. When the test ends, it must have made no request and met no error."""
    file, page, seen = tmp_path / "page.html", browser.new_page(), []
    page.on("request", lambda request: seen.append(request.url))
    page.on("console", lambda message: seen.append(message.text))
    page.on("pageerror", lambda error: seen.append(str(error)))

    def opened(*arguments):
        file.write_text(render_page(*arguments), encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield opened
    page.close()
    assert seen == [file.as_uri()]


def many():
    for number in range(10_000):
        result = "warn" if number % 10 == 0 else "fail"
        yield ObjectFinding(
            result, f"policy-{number % 20}", "rule", f"team-{number % 50}", "Pod", f"pod-{number}", "No."
        )


def test_ten_thousand_findings_are_filtered_searched_and_sorted(show):
    page = show("Scan", "", {"fail": 9000, "warn": 1000, "pass": 5}, many())
    assert page.locator("#rows tr").count() == 100
    assert page.inner_text("#shown") == "1 to 100 of 10,000"
    page.click("#next")
    assert page.inner_text("#shown") == "101 to 200 of 10,000"
    page.click("#totals .amber")
    assert page.inner_text("#shown") == "1 to 100 of 1,000"
    page.select_option("#policy", "policy-10")
    page.click("#chart-namespace [data-value=team-20]")
    assert page.inner_text("#shown") == "1 to 100 of 100"
    page.click("#clear")
    page.fill("#search", "POD-999 team-49")
    assert page.locator("#rows td:nth-child(4)").all_inner_texts() == ["Pod/pod-999", "Pod/pod-9999"]
    for _ in range(2):
        page.click("[data-sort=workload]")
    assert page.locator("#rows td:nth-child(4)").all_inner_texts() == ["Pod/pod-9999", "Pod/pod-999"]
    page.fill("#search", "absent")
    assert page.inner_text("#shown") == "No finding matches"


def test_the_keyboard_is_enough(show):
    page = show("Scan", "", {"fail": 9000, "warn": 1000}, many())
    for key in ("Tab", "Tab", "Tab", "Enter", "Tab", "Space"):
        page.keyboard.press(key)
    assert (page.input_value("#result"), page.input_value("#policy")) == ("warn", "policy-0")
    assert page.locator(":focus").get_attribute("aria-pressed") == "true"
    page.keyboard.type("/pod-9980")
    assert page.inner_text("#shown") == "1 to 1 of 1"


def test_users_text_stays_text(show):
    findings = [ObjectFinding(*[text] * 10, 1, text) for text in HOSTILE]
    findings.append(ObjectFinding("fail", "p", "r", "n", "Pod", "a\u202eb\ud800"))
    page = show(HOSTILE[0], HOSTILE[1], dict.fromkeys(HOSTILE, 1), findings, HOSTILE, {HOSTILE[3]: HOSTILE})
    assert page.title() == page.inner_text("h1") == HOSTILE[0]
    assert page.locator("#rows td:nth-child(5)").all_inner_texts() == [*HOSTILE, ""]
    assert page.locator("li").all_inner_texts() == HOSTILE * 2
    assert "a\\u202eb" in page.inner_text("#rows")
    for text in HOSTILE:
        page.select_option("#policy", text)
        assert page.locator("#rows td:nth-child(5)").all_inner_texts() == [text]
    assert (page.locator("script").count(), page.locator("img, svg").count()) == (2, 0)
    assert page.evaluate("window.ran") is None


def test_no_findings(show):
    assert show("Scan", "", {"fail": 0}, []).inner_text("#shown") == "No findings"
