"""The widget on a publisher's page, whose origin differs from the API's."""

import json

import pytest
from playwright.sync_api import expect

from newsstand.timestamps import HOUR, MINUTE
from tests.support.publisher_site import (
    ARTICLE_COUNT,
    AUTHOR,
    MARKUP,
    SiteVisitor,
    run_publisher_site,
)

READING_SCRIPT = "window.reading = Newsstand.reading(articleId, {token});"
BOX_SCRIPT = "Newsstand.mount(box, {token, query: {limit: 3}, pagination: 'none'});"


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with run_publisher_site(tmp_path_factory.mktemp("home")) as site:
        yield site


@pytest.fixture
def site(shared_site):
    shared_site.reset()
    return shared_site


@pytest.fixture
def visitor(page, site, monkeypatch):
    return SiteVisitor(page, site, monkeypatch)


def get_impression_ids(site):
    return [id for event in site.get_events("impression") for id in event["article_ids"]]


def summarize_events(site, type, start_time):
    """Return the article, the seconds since `start_time` and the dwell time of each event."""
    return [
        (event["article_id"], round(event["time"] - start_time), event.get("dwell_seconds"))
        for event in site.get_events(type)
    ]


class TestEvents:
    def test_impression_requires_minimum_visible_time(self, visitor, site, page):
        page.set_viewport_size({"width": 400, "height": 700})
        visitor.open_feed()
        visitor.wait_for_events("impression", step_seconds=1)
        assert get_impression_ids(site) == visitor.get_card_ids()[:4]
        page.locator(".ns-item").nth(9).evaluate("card => card.scrollIntoView(false)")
        visitor.wait_until(lambda: visitor.get_card_ids()[9] in get_impression_ids(site), 0.25)
        assert visitor.get_card_ids()[4] not in get_impression_ids(site)
        assert len(get_impression_ids(site)) == len(set(get_impression_ids(site)))

    def test_double_click_is_one_click(self, visitor, site, page):
        visitor.open_feed("token, onOpen: (item, event) => event.preventDefault()")
        page.locator(".ns-title").first.dblclick()
        visitor.wait_for_empty_queue()
        (click,), (impression,) = site.get_events("click"), site.get_events("impression")
        assert click["request_id"] == impression["request_id"]

    @pytest.mark.parametrize("failure", ["failing_paths", "unacknowledged_paths"])
    def test_events_of_an_outage_are_stored_once_with_their_times(
        self, visitor, site, page, failure
    ):
        site.scripts["/story"] = READING_SCRIPT
        visitor.open_feed()
        getattr(site, failure).add("/v1/events")
        start_time, article_id = visitor.now, visitor.open_article()
        visitor.advance_time(8)
        page.click("#home")
        visitor.wait_for_cards()
        assert article_id not in visitor.get_card_ids()
        visitor.advance_time(5 * MINUTE)

        getattr(site, failure).clear()
        visitor.wait_for_empty_queue(step_seconds=1)
        assert summarize_events(site, "click", start_time) == [(article_id, 0, None)]
        assert summarize_events(site, "view", start_time) == [(article_id, 0, 8)]

    def test_event_older_than_the_servers_bound_is_stored(self, visitor, site, page):
        visitor.open_feed()
        site.failing_paths.add("/v1/events")
        visitor.open_article()
        visitor.wait_until(lambda: site.get_statuses("/v1/events"))
        visitor.advance_time(5 * HOUR)
        site.failing_paths.clear()
        visitor.open_feed()
        (click,) = visitor.wait_for_events("click")
        assert click["time"] == pytest.approx(visitor.now - HOUR, abs=3 * MINUTE)

    @pytest.mark.parametrize("skew_seconds", [-3 * HOUR, 3 * HOUR])
    def test_wrong_device_clock_is_corrected(self, visitor, site, page, skew_seconds):
        page.clock.set_system_time(visitor.now + skew_seconds)
        site.scripts["/story"] = READING_SCRIPT
        site.failing_paths.add("/token")
        start_time = visitor.now
        page.goto(f"{site.url}/story?a0")
        visitor.advance_time(10 * MINUTE)
        page.goto("about:blank")
        site.failing_paths.clear()
        visitor.open_feed()
        (view,) = visitor.wait_for_events("view", step_seconds=1)
        assert view["time"] == pytest.approx(start_time, abs=MINUTE)

    def test_queued_events_are_sent_only_for_their_user(self, visitor, site, page):
        first_user_id = site.user_id
        visitor.open_feed()
        site.failing_paths.add("/v1/events")
        article_id = visitor.open_article()
        visitor.wait_until(lambda: site.get_statuses("/v1/events"))
        site.failing_paths.clear()

        site.user_id += "-other"
        page.go_back()
        visitor.wait_for_cards()
        visitor.wait_for_events("impression", step_seconds=1)
        assert len(site.get_statuses("/v1/feed")) > 1  # The first user's list is not restored.
        assert site.get_events("click") == site.get_events("view") == []

        site.user_id = first_user_id
        other_tab = page.context.new_page()
        other_tab.goto(site.url)
        assert [click["article_id"] for click in visitor.wait_for_events("click")] == [article_id]

    @pytest.mark.parametrize(
        "storage_script",
        [
            "Storage.prototype.setItem = () => { throw new QuotaExceededError() }",
            """for (const name of ["localStorage", "sessionStorage"]) Object.defineProperty(
                window, name, {get() { throw new DOMException("", "SecurityError") }})""",
        ],
        ids=["full", "blocked"],
    )
    def test_events_are_sent_without_storage(self, visitor, site, page, storage_script):
        page.add_init_script(storage_script)
        site.failing_paths.add("/v1/events")
        visitor.open_feed()
        visitor.wait_until(lambda: site.get_statuses("/v1/events"), step_seconds=1)
        site.failing_paths.clear()
        visitor.wait_for_events("impression", step_seconds=1)
        visitor.open_article()
        assert len(visitor.wait_for_events("click")) == 1


class TestTokens:
    def test_token_is_renewed_before_it_expires(self, visitor, site):
        visitor.open_feed()
        visitor.advance_time(50 * MINUTE)
        visitor.wait_until(lambda: len(site.get_statuses("/token")) == 2)
        visitor.wait_for_events("impression", step_seconds=1)
        visitor.advance_time(20 * MINUTE)
        site.failing_paths.add("/token")
        visitor.open_article()
        assert visitor.wait_for_events("click")
        assert 401 not in site.get_statuses("/v1/events")

    def test_click_with_an_expired_token_is_sent_by_the_next_page(self, visitor, site):
        site.token_lifetime = 60
        visitor.open_feed(f"token: {json.dumps(site.create_token())}")
        visitor.advance_time(2 * MINUTE)
        start_time, article_id = visitor.now, visitor.open_article()
        visitor.advance_time(2 * MINUTE)
        visitor.open_feed()
        visitor.wait_for_empty_queue()
        assert summarize_events(site, "click", start_time) == [(article_id, 0, None)]

    def test_rejected_token_is_renewed(self, visitor):
        visitor.open_feed(
            "token: () => window.wasCalled ? token() : (window.wasCalled = {token: 'nr_stale'})"
        )
        assert visitor.wait_for_events("impression", step_seconds=1)


class TestReadingTime:
    def test_resumed_read_is_one_view(self, visitor, site, page):
        site.scripts["/story"] = READING_SCRIPT
        start_time = visitor.now
        page.goto(f"{site.url}/story?a0")
        visitor.wait_until(lambda: site.get_statuses("/v1/events"))
        for state, seconds in ("visible", 3), ("hidden", 60), ("visible", 4), ("hidden", 9):
            visitor.set_visibility(state)
            visitor.advance_time(seconds)
        other_tab = page.context.new_page()
        site.scripts["/"] = BOX_SCRIPT
        other_tab.goto(site.url)
        other_tab.locator(".ns-item").first.wait_for()
        visitor.set_visibility("visible")
        visitor.advance_time(5)
        page.click("#home")
        visitor.wait_for_empty_queue()
        assert summarize_events(site, "view", start_time) == [("a0", 0, 12)]

    def test_view_is_stored_if_the_hidden_page_is_discarded(self, visitor, site, page):
        page.add_init_script("addEventListener('pagehide', e => e.stopImmediatePropagation())")
        site.scripts["/story"] = READING_SCRIPT
        page.goto(f"{site.url}/story?a0")
        visitor.wait_until(lambda: page.evaluate("Object.keys(localStorage).join().match('clock')"))
        visitor.advance_time(7)
        visitor.set_visibility("hidden")
        page.goto("about:blank")
        assert [view["dwell_seconds"] for view in visitor.wait_for_events("view")] == [7]

    @pytest.mark.parametrize(
        ("article_script", "card_index"),
        [("", 0), (BOX_SCRIPT, 0), (BOX_SCRIPT, 1), (BOX_SCRIPT + READING_SCRIPT, 1)],
        ids=["time away", "widget", "widget after a redirect", "widget and reading"],
    )
    def test_read_from_the_feed_is_one_view(self, visitor, site, page, article_script, card_index):
        site.scripts["/story"] = article_script
        visitor.open_feed()
        start_time, article_id = visitor.now, visitor.open_article(card_index)
        if article_script:
            visitor.wait_for_cards()
        visitor.advance_time(8)
        page.go_back()
        visitor.wait_for_cards()
        visitor.wait_for_empty_queue()
        assert summarize_events(site, "view", start_time) == [(article_id, 0, 8)]


@pytest.mark.parametrize(
    "options", ["token, consent: false", "token, query: {consent: false}", "consent: false"]
)
def test_nothing_is_stored_or_sent_without_consent(visitor, site, page, options):
    site.scripts["/story"] = f"Newsstand.reading(articleId, {{{options}}})"
    visitor.open_feed(f"controls: true, {options}")
    visitor.advance_time(5)
    visitor.open_article()
    page.go_back()
    visitor.wait_for_cards()
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0
    api_requests = [request for request in site.requests if request[0].startswith("/v1/")]
    assert {path for path, _, _ in api_requests} == {"/v1/feed"}
    assert not any(site.user_id.encode() in body for _, _, body in api_requests)
    assert site.client.get(f"/v1/users/{site.user_id}").status_code == 404


class TestFeed:
    def test_infinite_scroll_has_no_duplicates_and_escapes_html(self, visitor, page):
        visitor.open_feed("token, query: {limit: 40}, renderAd: (slot) => slot.append('Buy')")
        visitor.scroll_until(page.get_by_text("You are up to date").count)
        assert len(visitor.get_card_ids()) == len(set(visitor.get_card_ids())) == ARTICLE_COUNT
        expect(page.locator(".ns-list > li").nth(2)).to_have_text("Buy")
        expect(page.locator("[data-id=markup] .ns-title")).to_have_text(MARKUP)
        assert page.locator(".injected, [data-id=markup] a").count() == 0

    def test_back_restores_the_position_and_repeats_no_impression(self, visitor, site, page):
        visitor.open_feed("token, query: {limit: 40}")
        visitor.scroll_until(lambda: len(visitor.get_card_ids()) >= 80)
        card = page.locator(".ns-item").nth(70)
        card.evaluate("card => card.scrollIntoView({block: 'center'})")
        card_ids, card_top = visitor.get_card_ids(), card.bounding_box()["y"]
        visitor.open_article(70)
        page.go_back()
        visitor.wait_for_cards()
        assert visitor.get_card_ids()[: len(card_ids)] == card_ids
        assert card.bounding_box()["y"] == pytest.approx(card_top, abs=1)
        visitor.wait_until(lambda: card_ids[71] in get_impression_ids(site), step_seconds=1)
        assert get_impression_ids(site).count(card_ids[70]) == 1

        page.goto(f"{site.url}/story")
        page.click("#home")
        visitor.wait_for_cards()
        assert len(visitor.get_card_ids()) == 40

    def test_failed_refresh_keeps_the_feed_and_its_cursor(self, visitor, site, page):
        visitor.open_feed("token, pagination: 'button'")
        card_ids = visitor.get_card_ids()
        site.failing_paths |= {"/v1/feed", "/token"}
        assert page.evaluate("widget.refresh()") is False
        assert visitor.get_card_ids() == card_ids

        page.get_by_role("button", name="Show more").click()
        page.get_by_role("button", name="Try again").wait_for()
        site.failing_paths.clear()
        page.get_by_role("button", name="Try again").click()
        expect(page.locator(".ns-item")).to_have_count(20)
        assert visitor.get_card_ids()[:10] == card_ids
        assert page.evaluate("widget.refresh()") is True
        assert len(visitor.get_card_ids()) == 10


class TestModules:
    def test_boxes_have_fixed_sizes_and_repeat_no_article(self, visitor, site, page):
        site.scripts["/"] = f"""{BOX_SCRIPT}
            Newsstand.page([
              {{element: feed, name: "new", type: "latest", limit: 4, title: "Just in"}},
              {{element: extra, name: "mine", type: "feed", limit: 2, filter: ["category:Arts"]}},
            ], {{token}})"""
        page.goto(site.url)
        expect(page.locator("#feed h2")).to_have_text("Just in")
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        sizes = [len(visitor.get_card_ids(root)) for root in ("#box", "#feed", "#extra")]
        assert (sizes, len(set(visitor.get_card_ids()))) == ([3, 4, 2], 9)
        assert site.get_statuses("/v1/feed") == site.get_statuses("/v1/page") == [200]
        visitor.open_article(8)
        assert visitor.wait_for_events("click")[0]["request_id"].endswith("mine")

    def test_story_module_marks_later_articles_as_updates(self, visitor, site, page):
        site.scripts["/story"] = f"""{READING_SCRIPT}
            Newsstand.page([
              {{element: box, name: "story", type: "story", article_id: articleId}},
              {{element: extra, name: "next", type: "related", article_id: "gone", title: "Next"}},
            ], {{token}})"""
        page.goto(f"{site.url}/story?a92")
        expect(page.locator("#box .ns-labels")).to_have_text(["Update · Food", "Sport"])
        assert visitor.get_card_ids() == ["a91", "a93"]
        expect(page.locator("#extra")).to_be_empty()

    def test_follow_and_mute_controls(self, visitor, site, page):
        site.client.put(f"/v1/users/{site.user_id}/preferences", json={"interests": ["golf"]})
        visitor.open_feed("token, controls: true, pagination: 'none'")
        page.evaluate("() => { Newsstand.preferences(extra, {token}) }")
        card = page.locator("[data-id=a0]")
        card.get_by_text("Follow or mute").click()
        card.get_by_role("button", name=f"Follow {AUTHOR}").click()
        card.get_by_role("button", name="Mute Sport").click()
        expect(page.locator("#extra button")).to_have_text([f"Unfollow {AUTHOR}", "Unmute Sport"])
        assert site.get_preferences() == {
            "follow": ["author:Lee\\, Ann"],
            "mute": ["category:Sport"],
            "interests": ["golf"],
        }
        expect(card.get_by_role("button", name="Unmute Sport")).to_be_visible()
        expect(page.locator("[data-id=a3]")).to_be_hidden()

        site.failing_paths.add(f"/v1/users/{site.user_id}/preferences")
        page.locator("#extra").get_by_text("Unmute Sport").click()
        expect(page.get_by_role("alert")).to_have_text("That could not be saved.")
        site.failing_paths.clear()
        page.locator("#extra").get_by_text("Unmute Sport").click()
        expect(page.locator("[data-id=a3]")).to_be_visible()
