"""Headless Chromium, for pages on this machine's disk."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

NAMES = ["chromium", "chromium-browser", "google-chrome"]
NO_NETWORK = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]


@contextmanager
def chromium():
    """The browser that `CHROMIUM` names, or else the one on the PATH."""
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)
    if path is None:
        raise RuntimeError("install Chromium, or set CHROMIUM to the path of its executable")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=NO_NETWORK)
        try:
            yield browser
        finally:
            browser.close()
