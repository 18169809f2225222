import pytest

import headless


@pytest.fixture(scope="session", params=["chromium", "firefox"])
def browser(request):
    if request.param == "firefox" and not headless.FIREFOX:
        pytest.skip("Firefox is not installed: run `make test-browser`, or set FIREFOX")
    with headless.launched(request.param) as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Opens a file or an address, and requires silence: no error, and no request to anywhere else."""
    noise, pages = [], []

    def opened(place, **settings):
        address = place if isinstance(place, str) else place.as_uri()
        own = (address.partition("#")[0].partition("?")[0], "data:")
        page = browser.new_page(**settings)
        pages.append(page)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda heard: noise.append(heard))
        page.on("request", lambda request: request.url.startswith(own) or noise.append(request.url))
        page.goto(address)
        page.noise = noise
        return page

    yield opened
    for page in pages:
        page.close()
    assert noise == []
