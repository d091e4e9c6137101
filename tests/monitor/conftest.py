import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tests.monitor.monitor_streams import Stream, alert, between, days, model
from tests.monitor.pages import MARKUP


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails its test on a script error, or on anything that the content security policy blocks."""
    page = browser.new_page()
    page.set_default_timeout(20_000)
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: "Failed to load resource" in line.text or errors.append(line.text))
    yield page
    page.close()
    assert not errors


@pytest.fixture(scope="session")
def wave():
    """A monitor whose last two of fourteen days had four times the fraud, and larger amounts."""
    time = days(14)
    stream = Stream.of(time + 1.7e9, np.where(between(time, 12), 0.02, 0.005), recall=0.8)
    stream.inputs = {MARKUP: stream.amount * (1 + 9 * between(time, 12))}
    monitor, _ = stream.watch()
    monitor.note_alerts([alert(MARKUP, MARKUP, monitor.now)])
    monitor.note_model(model(monitor.now))
    return monitor
