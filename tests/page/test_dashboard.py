"""The daemon's page, in Chromium, against a real daemon on ONNX Runtime."""

import re
from contextlib import closing, suppress

import pytest

from tests.daemon.daemon import Daemon, until
from tests.page.browsing import MARKUP, assert_fits, assert_no_markup, card
from tests.support import models
from trt_agent.spec.sizes import format_size
from trt_agent_client import Model

SHAPES = {MARKUP: "1x256,1x256,2x256"}


def marked_model():
    model = models.relu()
    model.graph.input[0].name = model.graph.node[0].input[0] = MARKUP
    return model.SerializeToString()


@pytest.fixture(scope="module")
def daemon(browser, tmp_path_factory):
    """Its model `net` has one engine, or more after some tests."""
    with closing(Daemon(tmp_path_factory.mktemp("page")).start()) as daemon:
        build = daemon.deploy(marked_model(), shapes=SHAPES)
        assert build["state"] == "succeeded", build["findings"]
        yield daemon


def enter(page, token):
    page.get_by_label("Token", exact=True).fill(token)
    page.keyboard.press("Enter")


def visit(page, daemon, place="#model=net"):
    page.goto(f"{daemon.url}/{place}")
    enter(page, daemon.token)
    page.wait_for_selector("#model h1")


def set_hidden(page, hidden):
    """Headless Chromium never hides a tab."""
    page.evaluate(
        """value => {
            Object.defineProperty(document, "hidden", {value, configurable: true});
            document.dispatchEvent(new Event("visibilitychange"));
        }""",
        hidden,
    )


def test_the_page_is_open_holds_no_data_and_runs_only_its_own_code(daemon):
    answer = daemon.http.get("/", headers={"Authorization": ""})

    assert answer.headers["content-type"] == "text/html; charset=utf-8"
    assert daemon.token not in answer.text
    assert daemon.model()["active"]["id"] not in answer.text
    policy = dict(p.split(" ", 1) for p in answer.headers["content-security-policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    for kind in ("script-src", "style-src"):
        assert re.fullmatch(r"'sha256-[\w+/]{43}='", policy[kind])


def test_the_token_is_asked_for_once(page, daemon, expect):
    page.goto(daemon.url)
    for wrong, words in (("wrong", "refused that token"), ("tökén ✓", "one word of ASCII")):
        enter(page, wrong)
        expect(page.get_by_role("alert").filter(has_text=words)).to_be_visible()

    enter(page, f" {daemon.token} ")
    expect(page.get_by_role("navigation", name="Models")).to_contain_text("net")
    page.reload()
    expect(page.get_by_role("navigation", name="Models")).to_contain_text("net")
    assert page.evaluate("localStorage.length") == 0

    page.get_by_role("button", name="Forget token").click()
    assert "healthy" not in page.text_content("#app")
    page.reload()
    page.get_by_label("Remember it").check()
    enter(page, daemon.token)
    other = page.context.new_page()
    other.goto(daemon.url)
    expect(other.get_by_role("navigation", name="Models")).to_contain_text("net")


def test_it_shows_calls_errors_and_memory_and_an_error_stays_text(page, daemon, expect):
    daemon.reload(models={"net": {"rollback_if": {"p99": "40ms"}}})
    active = daemon.model()["active"]
    with Model("net", len, state_dir=daemon.state) as model:
        for number in range(8):
            with suppress(ValueError), model.use():
                if number < 2:
                    raise ValueError(MARKUP)
        until(lambda: daemon.metric("application_calls_total") == 8)
        visit(page, daemon)

        application = card(page, "Application")
        expect(application.locator("td")).to_contain_text([active["id"], "1", "8", "2 (25%)"])
        expect(application).to_contain_text(MARKUP)
        expect(application).to_contain_text("a p99 over 40 ms")
        needed = format_size(active["memory_bytes"])
        expect(page.locator("#device")).to_contain_text(f"All engines{needed} of ")
        assert_no_markup(page)
        assert_fits(page)


def test_rebuild_follow_and_roll_back_by_keyboard(page, daemon, expect):
    first = daemon.model()["active"]["id"]
    visit(page, daemon)
    expect(page.locator(".verdict")).to_contain_text("Verified")
    expect(card(page, "Shapes")).to_contain_text(MARKUP)
    expect(page.get_by_role("button", name="Roll back…")).to_be_disabled()

    page.get_by_role("button", name="Rebuild").press("Enter")
    expect(page.get_by_role("progressbar")).to_be_visible()
    expect(page.locator("#log-text")).to_contain_text("== verify")
    expect(page.locator("#build h2 + .badge")).to_have_text("succeeded")
    expect(page.get_by_role("button", name="Rebuild")).to_be_focused()
    second = daemon.model()["active"]["id"]
    assert second != first
    whole = daemon.http.get(f"/v1/builds/{second}/log").text
    expect(page.locator("#log-text")).to_have_js_property("textContent", whole)

    for refusal in ("Escape", "Enter"):
        page.get_by_role("button", name="Roll back…").press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text(first)
        page.keyboard.press(refusal)
        expect(page.get_by_role("button", name="Roll back…")).to_be_focused()
    assert daemon.model()["active"]["id"] == second

    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#outcome")).to_have_text(f"Engine {first} of net is now active.")
    assert daemon.model()["active"]["id"] == first
    expect(page.locator("#model")).to_contain_text("rolled-back")

    page.get_by_role("link", name=first, exact=True).press("Enter")
    expect(page.locator("#build h2")).to_have_text(f"Engine {first}")
    expect(card(page, "Engine")).to_contain_text(daemon.model()["active"]["sha256"])
    assert_no_markup(page)
    assert_fits(page)


def test_any_engine_can_be_chosen_and_a_notice_goes_when_it_is_false(page, daemon, expect):
    daemon.deploy(marked_model(), "calm", shapes=SHAPES)
    first = daemon.model("calm")["active"]["id"]
    waiting = daemon.finished(daemon.post("models/calm/builds", force=True, promote=False))[
        "engine"
    ]
    visit(page, daemon)
    page.get_by_role("link", name="calm").press("Enter")
    expect(page.get_by_role("heading", name="calm", exact=True)).to_be_focused()

    page.get_by_role("button", name=f"Promote {waiting}").click()
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(r"built .*20\d\d.* from upload"))
    page.get_by_label("Reason").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("#outcome")).to_have_text(f"Engine {waiting} of calm is now active.")
    assert daemon.get("models/calm/history")["events"][0]["reason"] == MARKUP

    daemon.post("models/calm/rollback", reason=MARKUP)
    expect(page.locator("#outcome")).to_be_empty()
    expect(page.locator("#model")).to_contain_text(f"rolled back on request. Reason: {MARKUP}")
    expect(page.get_by_role("link", name="calm")).to_contain_text(
        re.compile(f"{first} · .*s.*Held")
    )
    daemon.post("models/net/promote")
    expect(page.locator("#models li").first).to_contain_text("calm")
    assert_no_markup(page)
    assert_fits(page)


def test_a_failed_build_shows_its_findings_and_log_as_text(page, daemon, expect):
    build = daemon.deploy(marked_model(), "broken", shapes={MARKUP: "1x255"})
    assert MARKUP in build["findings"][0]["message"]

    visit(page, daemon, "#model=broken")

    expect(page.locator(".verdict")).to_contain_text("Failed")
    expect(page.get_by_role("link", name="broken")).to_contain_text("Last build failed")
    expect(card(page, "What went wrong")).to_contain_text(build["findings"][0]["message"])
    page.locator("#log summary").click()
    expect(page.locator("#log-text")).to_contain_text(MARKUP)
    assert_no_markup(page)
    assert_fits(page)


def test_a_cancelled_build_is_not_called_failed(page, daemon, expect):
    visit(page, daemon)

    page.get_by_role("button", name="Rebuild").click()
    page.get_by_role("button", name="Cancel build").click()
    expect(page.locator("#build h2 + .badge")).to_have_text("cancelled")
    expect(page.locator(".verdict")).to_have_count(0)


def test_an_address_that_names_nothing_says_so(page, daemon, expect):
    visit(page, daemon, "#model=<b>gone")
    expect(page.locator("#model")).to_contain_text("no model named <b>gone.")

    for build in ("99-abcdef", "../device"):
        page.goto(f"{daemon.url}/#model=net&build={build}")
        expect(page.locator("#build")).to_contain_text(f"{build} is not among this model's builds")


def test_a_hidden_page_asks_for_nothing(page, daemon):
    page.clock.install()
    visit(page, daemon)
    with page.expect_request_finished(lambda request: request.url.endswith("/builds")):
        page.clock.run_for(5000)

    set_hidden(page, True)
    page.evaluate("window.asked = 0; real = fetch; fetch = (...all) => (asked++, real(...all)); 0")
    page.clock.run_for(60_000)
    assert page.evaluate("asked") == 0

    set_hidden(page, False)
    assert page.evaluate("asked") > 0


def test_an_action_that_is_refused_or_unanswered_says_so(page, daemon, expect):
    visit(page, daemon)
    page.get_by_role("button", name="Check now").click()
    expect(page.locator("#outcome")).to_have_text("The health check of net passed.")

    page.route("**/check", lambda route: route.abort(), times=1)
    page.get_by_role("button", name="Check now").click()
    expect(page.locator("#outcome")).to_contain_text("may or may not have been done")

    daemon.upload(marked_model(), "doomed").raise_for_status()
    page.goto(f"{daemon.url}/#model=doomed")
    expect(page.locator("#build")).to_have_text("Nothing has been built yet.")
    set_hidden(page, True)  # So that it doesn't learn of this.
    daemon.http.delete("/v1/models/doomed").raise_for_status()
    page.get_by_role("button", name="Rebuild").click()
    expect(page.locator("#outcome")).to_contain_text("not-found")


def test_a_daemon_that_goes_and_comes_back(page, tmp_path, expect):
    page.clock.install()
    with closing(Daemon(tmp_path).start()) as daemon:
        visit(page, daemon, "")
        expect(page.locator("#model h1")).to_have_text("No models yet")

        daemon.kill()
        page.clock.run_for(5000)
        expect(page.locator("#trouble")).to_contain_text("does not answer. What you see is from")
        expect(page.locator("#model h1")).to_be_visible()

        daemon.start()
        page.clock.run_for(5000)
        expect(page.locator("#trouble")).to_be_empty()
