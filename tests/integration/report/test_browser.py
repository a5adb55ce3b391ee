"""triage.html in headless Chromium. Set PINBUMP_REQUIRE_BROWSER to fail, not skip, when there is none."""

import os
import shutil
from dataclasses import replace
from importlib.util import find_spec

import pytest

from pinbump.report.html import render_html
from support.reports import CPU, CRASH, CUDA, DTYPE, REPRO, SHIM, TRUNK, crowded, poisoned, sample

PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not (chromium and find_spec("playwright")):
        stop = pytest.fail if os.environ.get("PINBUMP_REQUIRE_BROWSER") else pytest.skip
        stop("these tests need chromium on PATH and the playwright package")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )
        yield launched
        launched.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report from disk. Any error, breach of the policy or further request fails the test."""
    file, contexts, requests, errors = tmp_path / "triage.html", [], set(), []

    def show(triage, **options):
        file.write_text(render_html(triage), encoding="utf-8")
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("request", lambda request: requests.add(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.goto(file.as_uri())
        return page

    yield show
    for context in contexts:
        context.close()
    assert requests == {file.as_uri()}
    assert errors == []


def headlines(page):
    return page.locator(".entry:not([hidden]) h3").all_inner_texts()


def listed(page):
    return [text.partition("::")[2] for text in page.locator(".rows > ul code").all_inner_texts() if text]


def test_filters_and_search_narrow_the_causes_and_their_tests(show):
    page = show(sample())
    everything = (headlines(page), listed(page))
    page.select_option("[name=category]", "broken trunk")
    assert headlines(page) == [TRUNK]
    assert page.locator("h2:visible", has_text="New failures").count() == 0
    page.select_option("[name=category]", "changed")
    assert headlines(page) == [DTYPE]
    assert listed(page)[0] == "test_changed"
    page.select_option("[name=category]", "")
    page.select_option("[name=cell]", CUDA)
    page.select_option("[name=suite]", "aoti")
    assert headlines(page) == [SHIM, CRASH]
    page.click("[type=reset]")

    page.fill("[name=search]", "META_KERNEL op[7]")
    assert headlines(page) == [DTYPE]
    assert listed(page)[0] == "test_op[7]"
    assert page.inner_text("output") == "1 of 6 shown"
    page.fill("[name=search]", "(.*")
    assert page.is_visible("#nothing")
    page.fill("[name=search]", "")
    assert (headlines(page), listed(page)) == everything


def test_a_difference_comes_before_the_old_failures_only_if_it_blocks(show):
    triage = sample()
    assert headlines(show(triage))[-1] == "shims"
    blocking = replace(triage, observations=(replace(triage.observations[0], blocks=True),))
    shown = headlines(show(blocking))
    assert shown.index(SHIM) < shown.index("shims") < shown.index(TRUNK)


def test_the_keyboard_reaches_squares_search_links_and_copying(show):
    page = show(sample(), permissions=["clipboard-read", "clipboard-write"])
    square = page.locator(f".square button[data-cell='{CPU}']")
    square.press("Enter")
    assert headlines(page) == [DTYPE, "shims"]
    assert square.get_attribute("aria-pressed") == "true"
    page.press("#since a", "Enter")
    assert page.inner_text(".entry[open]:target h3") == SHIM

    page.press(".copy", "Enter")
    page.wait_for_selector("text=Copied")
    assert page.evaluate("navigator.clipboard.readText()") == REPRO
    page.keyboard.type("/long ago\n")
    assert headlines(page) == [TRUNK]


def test_the_page_reads_without_javascript(show):
    page = show(sample(), java_script_enabled=False, viewport=PHONE)
    assert not page.is_visible("#filters") and not page.is_visible(".copy")
    assert REPRO in page.inner_text("main")
    page.press(".rows summary", "Enter")
    assert "test_op[7]" in page.inner_text("main")


def test_hostile_text_does_nothing_and_fits_a_phone(show):
    # Without the policy, so that escaping is shown to be enough on its own.
    page = show(poisoned(sample()), bypass_csp=True, viewport=PHONE)
    page.fill("[name=search]", "<script>window.hit")
    assert len(headlines(page)) == 6
    page.locator(".square button").first.press("Enter")
    assert headlines(page)[0].startswith(DTYPE)
    page.press("[type=reset]", "Enter")
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("[window.hit, document.images.length, document.scripts.length]") == [None, 0, 1]
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_the_colours_follow_the_readers_scheme(show):
    page = show(sample(), color_scheme="light")
    paper = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(paper) == "rgb(255, 255, 255)"
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(paper) == "rgb(20, 23, 26)"


def test_search_finds_the_last_of_thousands_of_tests(show):
    page = show(crowded(1, 5000))
    page.fill("[name=search]", "op[4999]")
    assert page.is_visible("text=test_op[4999]")
    page.fill("[name=search]", "")
    assert page.inner_text(".rows summary") == "4,995 more"
