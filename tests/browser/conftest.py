import pytest
from playwright.sync_api import expect

from tests.browser.chromium import chromium

expect.set_options(timeout=30_000)  # a busy machine is slow to lay out the reference


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A tab that fails its test if a script does, or if it asks for anything but a local file."""
    problems = []
    page = browser.new_page(viewport={"width": 1200, "height": 800}, offline=True)
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda sent: sent.url.startswith("file:") or problems.append(sent.url))
    yield page
    page.context.close()
    assert problems == []
