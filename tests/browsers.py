"""What the browser tests of the report and of the viewer share."""

import pytest

PHONE = {"viewport": {"width": 360, "height": 740}}
in_chromium = pytest.mark.parametrize("browser", ["chromium"], indirect=True)
"""For what Playwright cannot imitate in the system's Firefox: a theme, paper, or no scripts."""


def legible(text):
    return text.replace("\u202e", "[U+202E]")


def card(page, title):
    return page.locator("section").filter(has=page.get_by_role("heading", name=title, exact=True))


def require_fit(page, route):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), route
    drawn = page.locator("main").inner_html()
    assert not any(word in drawn for word in ("NaN", "undefined", "[object")), route
