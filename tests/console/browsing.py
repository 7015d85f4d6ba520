"""What a person does with a page, and sees on it."""

from playwright.sync_api import expect

from tests.live.support import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


def follow(page, locator):
    with page.expect_navigation():
        locator.first.click()


def submit(page, name):
    """Presses a button that leads to another page."""
    follow(page, page.get_by_role("button", name=name))


def press(page, name, outcome):
    """Presses a button from the keyboard, and waits until the page says `outcome` and is fresh."""
    page.get_by_role("button", name=name).first.press("Enter")
    expect(page.locator("#message")).to_contain_text(outcome)
    expect(page.locator("[aria-disabled]")).to_have_count(0)


def text(page):
    return page.locator("main").inner_text()


def soon(page, selector, words):
    """Spares the wait for the next refresh, on a page whose clock the test has installed."""
    page.clock.fast_forward(3000)
    expect(page.locator(selector).filter(has_text=words).first).to_be_visible()
