import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM_OFFLINE_ARGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "install Chromium to run the browser tests"
        )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_OFFLINE_ARGS)


@pytest.fixture
def page(browser):
    """Fail the test on a script error, a CSP violation or a request to a non-loopback host."""
    errors = []

    def check_request(request):
        if not request.url.startswith("http://127.0.0.1:"):
            errors.append(request.url)

    def check_message(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    with browser.new_context(viewport={"width": 1200, "height": 800}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", check_request)
        page.on("console", check_message)
        yield page
    assert not errors
