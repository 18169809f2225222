"""Headless Chromium and Firefox, from $CHROMIUM, $FIREFOX or the PATH, with their own traffic turned off."""

import os
import shutil
from contextlib import contextmanager

EXECUTABLE = shutil.which(os.environ.get("CHROMIUM", "chromium"))
FIREFOX = shutil.which(os.environ.get("FIREFOX", "firefox-esr")) or shutil.which("firefox")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
}


@contextmanager
def launched(name):
    """Firefox is the system's own, which Playwright drives over WebDriver BiDi."""
    from playwright.sync_api import sync_playwright

    assert EXECUTABLE, "Chromium is not installed: run `make test-browser`, or set CHROMIUM"
    with sync_playwright() as playwright:
        if name == "firefox":
            browser = playwright.firefox.launch(
                channel="moz-firefox", executable_path=FIREFOX, firefox_user_prefs=PREFERENCES
            )
        else:
            browser = playwright.chromium.launch(executable_path=EXECUTABLE, args=FLAGS)
        yield browser
        browser.close()


def chromium():
    return launched("chromium")
