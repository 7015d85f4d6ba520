import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import eca
from tests.console.proxy import HOST
from tests.console.support import MARKUP, serving
from tests.live.conftest import db, shop

__all__ = ["db", "shop"]

_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_LOCAL = ["--no-proxy-server", f"--host-resolver-rules=MAP {HOST} 127.0.0.1"]


@pytest.fixture
def busy_shop(shop):
    """One rule, with a firing that is done and one that is dead. All of its text is markup."""

    def act(match):
        if match[MARKUP]["id"] == 2:
            raise ValueError(f"{MARKUP} at postgresql://ann:hunter2@db/shop")

    order = eca.Insert("orders").named(MARKUP).by("memo")
    rules = eca.Rules()
    pattern = order.where(order["memo"] != f"</text>{MARKUP}").select(memo=order["memo"])
    rules.add(pattern, act, name=MARKUP, retries=0)
    shop.install(rules)
    shop.run("INSERT INTO orders (id, memo) VALUES (1, 'plain'), (2, %s)", MARKUP)
    shop.run_once(rules)
    return shop


@pytest.fixture
def console(busy_shop):
    with serving(busy_shop.url) as served:
        yield served


# Playwright keeps an event loop running in this thread, which other modules' tests must not meet.
@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, _BROWSERS)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no Chromium on PATH")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(
            executable_path=path, args=_QUIET + _LOCAL, chromium_sandbox=not is_root
        )
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        context.set_default_timeout(240_000)
        yield context.new_page()
