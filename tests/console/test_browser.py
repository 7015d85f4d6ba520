"""The console as a person uses it, in Chromium."""

from tests.console.support import MARKUP, serving

TOKEN = "a token that is long enough"


def follow(page, locator):
    with page.expect_navigation():
        locator.first.click()


def press(page, name):
    follow(page, page.get_by_role("button", name=name))


def text(page):
    return page.locator("main").inner_text()


def test_from_a_rule_to_its_dead_firing_and_why_it_fired(page, console, busy_shop):
    complaints, requested = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requested.append(request.url))

    def check_page():
        assert MARKUP in text(page)
        assert not page.locator("main img").count()
        assert "hunter2" not in page.content()
        assert page.get_by_role("heading", level=1).count() == 1
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(console.url())
    check_page()
    follow(page, page.get_by_role("link", name=MARKUP, exact=True))
    check_page()
    assert MARKUP in page.get_by_role("img", name="Operator graph").text_content()

    follow(page, page.get_by_role("link", name="All firings"))
    page.get_by_label("State").select_option("dead")
    press(page, "Show")
    check_page()
    assert page.locator("tbody tr").count() == 1

    follow(page, page.locator("tbody th a"))
    check_page()
    assert page.locator(".timeline .tag").all_inner_texts() == ["event", "match", "dead"]
    assert "Traceback (most recent call last)" in text(page)

    follow(page, page.locator("a.key"))
    check_page()
    assert f"1 firing for memo = {MARKUP}: 1 dead." in text(page)
    page.get_by_label("memo").fill("plain")
    press(page, "Explain")
    assert "1 firing for memo = plain: 1 done." in text(page)

    assert not complaints
    assert all(url.startswith(console.url()) for url in requested)


def test_pause_resume_and_retry(page, console, busy_shop):
    page.goto(console.url())
    press(page, "Pause")
    assert busy_shop.status(MARKUP).state == "paused"
    press(page, "Resume")
    assert busy_shop.status(MARKUP).state == "active"
    press(page, "Retry")
    assert [firing.state for firing in busy_shop.firings()] == ["done", "pending"]
    assert page.url == console.url()


def test_the_page_keeps_itself_up_to_date_and_says_when_it_cannot(page, busy_shop):
    page.clock.install()
    with serving(busy_shop.url) as console:
        page.goto(console.url())
        busy_shop.run("UPDATE eca.rules SET paused = true")
        page.clock.fast_forward(5000)
        page.get_by_role("button", name="Resume").wait_for()
    page.clock.fast_forward(5000)
    page.get_by_text("cannot refresh").wait_for()


def test_a_form_of_another_origin_changes_nothing(page, console, busy_shop):
    with serving(busy_shop.url) as other:
        form = f'<form method="post" action="{console.url("/retry")}"><button>Go</button></form>'
        page.route(other.url(), lambda route: route.fulfill(body=form, content_type="text/html"))
        page.goto(other.url())
        page.locator("button").evaluate(
            "(button, rule) => Object.assign(button, {name: 'rule', value: rule})", MARKUP
        )
        press(page, "Go")
    assert "Posts from other sites are refused" in page.content()
    assert busy_shop.status(MARKUP).dead == 1


def test_signing_in_leads_back_to_the_wanted_page(page, busy_shop):
    with serving(busy_shop.url, token=TOKEN) as console:
        page.goto(console.url("/firings", state="dead"))
        for token, expected in ("wrong", "That is not the token."), (TOKEN, MARKUP):
            assert MARKUP not in text(page)
            page.get_by_label("Token").fill(token)
            press(page, "Sign in")
            assert expected in text(page)
        assert page.url == console.url("/firings", state="dead")
        [cookie] = page.context.cookies()
        assert cookie["httpOnly"]
        assert TOKEN not in cookie["value"]
