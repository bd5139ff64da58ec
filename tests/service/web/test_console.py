"""The console in a real browser, against a real server."""

import csv
import re
import shlex
import time
from contextlib import nullcontext
from dataclasses import replace
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from indexer.repositories.audit_log import record_action
from indexer.repositories.experiments import register_experiment, stop_experiment
from indexer.repositories.job_state import LAST_RUNS, record_job_failure
from newsstand.data.records import Article, Event
from newsstand.experiments.assignment import ExperimentInput, get_paper_variants
from newsstand.settings import Settings
from newsstand.timestamps import DAY, parse_time
from tests.support.commands import run_command
from tests.support.deployments import create_cluster_settings
from tests.support.serving import ADMIN_KEY, make_auth_header, run_server, wait_until
from tests.support.tls_proxy import run_tls_proxy
from tests.support.trained_dataset import (
    QUICK_SETTINGS,
    get_events,
    get_training_result,
    populate_store,
)
from workers.jobs.activate import build_derived_data
from workers.scheduling import RETRAIN

# A browser parses this as an element, but the conversion of titles to plain text keeps it.
MARKUP = "<i class = injected>\"'&amp"
MARKUP_ARTICLE = Article(
    f"https://example.org/a/../b?c=d&e#{MARKUP}",
    f"Zeppelin {MARKUP}",
    MARKUP,
    category=MARKUP,
    tags=(MARKUP,),
    source=MARKUP,
    url="javascript:void(0)",
    published_at=time.time() - 60,
)


@pytest.fixture(
    scope="module", params=["sqlite", pytest.param("opensearch", marks=pytest.mark.soak)]
)
def console_settings(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with (
        nullcontext(Settings(home=str(home)))
        if request.param == "sqlite"
        else create_cluster_settings(home, request.getfixturevalue("opensearch_url"))
    ) as settings:
        yield settings.with_overrides(QUICK_SETTINGS | {"timezone": "Europe/Oslo"})


@pytest.fixture(scope="module")
def context(console_settings):
    context = populate_store(console_settings)
    context.store.articles.put_many([MARKUP_ARTICLE])
    now = time.time()
    click = Event(
        "markup-click", "click", MARKUP, now, (MARKUP_ARTICLE.id,), f"r~{MARKUP}", received_at=now
    )
    conversion = Event("markup-conversion", "conversion", MARKUP, now, (), received_at=now)
    context.store.events.add_many([click, conversion])
    register_experiment(
        context.store,
        ExperimentInput("past", get_paper_variants(50)).to_record(time.time() - 2 * DAY, 0),
    )
    stop_experiment(context.store)
    return context


@pytest.fixture(scope="module")
def server(context):
    with run_server(context.settings.with_overrides({"api": {"workers": 1}})) as server:
        yield server


@pytest.fixture
def open_page(page, server):
    def navigate(path, **parameters):
        assert page.goto(f"{server.url}/console/{path}?{urlencode(parameters)}").ok

    response = page.request.post(
        f"{server.url}/console/sign-in", form={"key": ADMIN_KEY}, max_redirects=0
    )
    assert response.status == 303
    yield navigate
    for rule in get_rules(server):
        server.client.delete(f"/v1/rules/{rule['id']}")


def click_button(scope, name):
    """Submit a form and wait for the next page: Chromium refuses Back during a navigation."""
    button = scope.get_by_role("button", name=name).first
    with button.page.expect_event("load"):
        button.click()


def get_feed_ids(server, **query):
    return [item["id"] for item in server.client.get("/v1/feed", params=query).json()["items"]]


def get_rules(server):
    return server.client.get("/v1/rules").json()["rules"]


def create_rule(server, action, **fields):
    server.client.post("/v1/rules", json={"action": action, **fields}).raise_for_status()


def open_second_tab(page):
    """Return a tab at the URL of `page`, whose forms go stale once `page` submits one."""
    tab = page.context.new_page()
    tab.goto(page.url)
    return tab


def test_printed_key_command_signs_in_to_the_requested_page(page, server, context):
    assert f"console: {server.url}/console/" in server.output
    page.goto(server.url)
    command = shlex.split(page.locator("code").inner_text())
    key = run_command(context.settings, *command[1:]).output.strip()
    wait_until(lambda: server.client.get("/v1/rules", headers=make_auth_header(key)).is_success)
    page.goto(f"{server.url}/console/articles?q=Zeppelin+%26+é")
    for submitted_key in "mistyped", key:
        page.get_by_label("Admin key").fill(submitted_key)
        click_button(page, "Sign in")
    expect(page.get_by_role("searchbox")).to_have_value("Zeppelin & é")


def test_console_works_behind_tls_proxy(browser, server, tmp_path):
    with (
        run_tls_proxy(server.url, tmp_path / "certificate.pem") as url,
        browser.new_context(ignore_https_errors=True) as browser_context,
    ):
        page = browser_context.new_page()
        page.goto(f"{url}/console")
        page.get_by_label("Admin key").fill(ADMIN_KEY)
        click_button(page, "Sign in")
        page.get_by_role("link", name="Rules").click()
        page.get_by_label("Named").fill("Sport")
        for name in "Preview", "Confirm", "End":
            click_button(page, name)
        expect(page).to_have_url(f"{url}/console/rules?done=ended")
        assert [cookie["secure"] for cookie in browser_context.cookies()] == [True]


def test_overview_shows_traffic_and_health(page, open_page, server):
    get_feed_ids(server)
    open_page("")
    for name, expected_text in ("CTR", "%"), ("Feed latency", "ms"), ("Fallback share", "0.0%"):
        expect(page.locator(".tile", has_text=name).first).to_contain_text(expected_text)
    expect(page.get_by_role("img", name="CTR by hour")).to_be_visible()
    expect(page.locator(".articles .headline")).to_have_count(8)
    click_button(page, "Sign out")
    open_page("rules")
    expect(page.get_by_label("Admin key")).to_be_visible()


def test_user_inspector_explains_two_feeds_and_stores_no_served_list(page, open_page, context):
    user_id = next(event.user_id for event in reversed(get_events()) if event.is_read)
    open_page("readers")
    page.get_by_label("Reader id").fill(user_id)
    click_button(page, "Inspect")
    expect(page.locator(".history li").first).to_be_visible()
    left, right = page.get_by_label("left feed"), page.get_by_label("right feed")
    expect(left.locator(".reasons")).to_have_count(12)
    right.get_by_role("combobox").select_option("newest")
    click_button(right, "Show")
    expect(right.locator(".feed .headline").first).to_have_text(MARKUP_ARTICLE.title)
    right.get_by_text("skipped as duplicates").click()
    expect(right.get_by_text("duplicate of").first).to_be_visible()
    assert not list(context.store.served_lists.scan(user_id=user_id))


def test_pin_takes_effect_only_after_preview_is_confirmed(page, open_page, server):
    open_page("articles", q="zeppelin")
    page.get_by_role("link", name="Zeppelin").click()
    page.get_by_label("At position").fill("2")
    click_button(page, "Pin")
    second_item = page.get_by_role("region", name="After").locator("li").nth(1)
    expect(second_item).to_contain_text("Zeppelin")
    expect(second_item).to_contain_text("pinned")
    assert server.client.get("/v1/rules").json()["rules"] == []

    click_button(page, "Confirm")
    expect(page.get_by_role("status")).to_have_text("The rule is in force.")
    assert get_feed_ids(server)[1] == MARKUP_ARTICLE.id
    click_button(page, "End")
    page.get_by_role("link", name="Audit log").click()
    expect(page.get_by_label("Entries").locator("li").first).to_contain_text("Ended")
    assert server.client.get("/v1/rules").json()["rules"] == []


def test_article_is_withdrawn_with_reason_listed_and_restored(page, open_page, server):
    article_id = get_feed_ids(server)[0]
    open_page("article", id=article_id)
    title = page.locator("h1").inner_text()
    expect(page.locator(".related li").first).to_be_visible()
    page.get_by_label("Reason").fill(f"Court order {MARKUP}")
    click_button(page, "Withdraw")
    expect(page.get_by_role("region", name="Now")).to_contain_text(title)
    expect(page.get_by_role("region", name="After")).not_to_contain_text(title)
    click_button(page, "Confirm")
    wait_until(lambda: article_id not in get_feed_ids(server))
    for link_names in ["Audit log"], ["Articles", "Withdrawn"]:
        for name in link_names:
            page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator("main li, main td").first).to_contain_text(f"Court order {MARKUP}")
    expect(page.locator(".headline")).to_have_text([title])
    page.locator(".headline").click()
    click_button(page, "Restore")
    wait_until(lambda: article_id in get_feed_ids(server))


def test_article_page_lists_its_story(page, open_page, server):
    titles = ["Zorblat ferry service suspended", "Zorblat ferry service resumes"]
    articles = [
        {"id": f"ferry-{index}", "title": title, "published_at": time.time() - 7200 + 3600 * index}
        for index, title in enumerate(titles)
    ]
    server.client.post("/v1/articles", json=articles).raise_for_status()
    story = page.get_by_role("region", name="Story")
    wait_until(lambda: open_page("article", id="ferry-0") or story.count(), 60)
    expect(story.get_by_role("link")).to_have_text(titles[::-1])


def test_misspelled_category_gets_a_suggestion_and_repeated_actions_apply_once(
    page, open_page, server
):
    assert get_feed_ids(server, category="Sport")
    open_page("rules")
    expect(page.locator("#labels [value=Sport]")).to_have_text(
        re.compile(r"category, \d+ articles")
    )
    page.get_by_label("Action").select_option("block")
    page.get_by_label("Named").fill("sport ")
    click_button(page, "Preview")
    expect(page.get_by_role("alert")).to_contain_text("No current article matches")
    page.get_by_role("alert").get_by_role("link", name="Sport", exact=True).click()
    expect(page.locator(".lead")).to_contain_text(re.compile(r"\d+ articles match"))
    click_button(page, "Confirm")
    page.go_back()
    click_button(page, "Confirm")
    expect(page.get_by_label("Rules", exact=True).locator("li")).to_have_count(1)
    assert not get_feed_ids(server, category="Sport")

    stale_tab = open_second_tab(page)
    for tab, expected_text in (page, "The rule has ended"), (stale_tab, "had already ended"):
        click_button(tab, "End")
        expect(tab.get_by_role("status")).to_contain_text(expected_text)


def test_rule_ends_at_a_local_time_across_daylight_saving_transitions(page, open_page, server):
    open_page("article", id=MARKUP_ARTICLE.id)
    page.get_by_label("Or until, Europe/Oslo").fill("2040-03-25T02:30")
    click_button(page, "Boost")
    expect(page.get_by_role("alert")).to_contain_text("Until: 2040-03-25 02:30 does not exist")
    page.get_by_label("Until").fill("2040-10-28T02:30")
    page.get_by_label("Factor").fill("5000")
    click_button(page, "Preview")
    expect(page.get_by_role("alert")).to_have_text("Factor: must be a number from 0.001 to 1,000.")
    page.get_by_label("Factor").fill("4")
    click_button(page, "Preview")
    page.get_by_label("occurs twice").select_option(label="Second: 02:30 CET")
    click_button(page, "Confirm")
    expect(page.get_by_label("Rules", exact=True)).to_contain_text("until 28 Oct 2040, 02:30 CET")
    assert [rule["ends_at"] for rule in get_rules(server)] == ["2040-10-28T01:30:00Z"]

    open_page("article", id=MARKUP_ARTICLE.id)
    click_button(page, "Boost")
    expect(page.get_by_role("status")).to_contain_text("This replaces the rule “Boost ×4”")
    click_button(page, "Confirm")
    (rule,) = get_rules(server)
    assert parse_time(rule["ends_at"], "") - time.time() == pytest.approx(6 * 3600, abs=120)


def test_newer_top_story_is_first_and_can_be_moved(page, open_page, server):
    older_id, newer_id = get_feed_ids(server)[5:7]
    expired = {
        "id": "expired",
        "title": "Last month's news",
        "published_at": time.time() - 30 * DAY,
    }
    server.client.post("/v1/articles", json=expired).raise_for_status()
    for article_id in older_id, newer_id, "expired":
        open_page("article", id=article_id)
        click_button(page, "Top story")
        click_button(page, "Confirm")
        assert (get_feed_ids(server)[0] == article_id) == (article_id != "expired")
    expect(page.get_by_role("alert")).to_contain_text("because it has expired")
    click_button(page, "End")
    stale_tab = open_second_tab(page)
    for tab in page, stale_tab:
        click_button(tab, "Move down")
        assert get_feed_ids(server)[:2] == [older_id, newer_id]


def test_inspector_shows_boosts_caps_and_blocks(page, open_page, server):
    items = server.client.get("/v1/feed", params={"limit": 12}).json()["items"]
    create_rule(server, "boost", article_id=items[1]["id"], factor=3)
    create_rule(server, "block", article_id=items[0]["id"])
    create_rule(server, "cap", source="*", most=1)
    open_page("readers", user_id="newcomer")
    feed = page.get_by_label("left feed")
    expect(feed.locator(".feed > li", has_text=items[1]["title"])).to_contain_text("boosted ×3")
    effects = feed.get_by_label("Editorial rules").locator("li")
    expect(effects.filter(has_text=re.compile(r"^\s*Block"))).to_contain_text(
        f"Keeps out {items[0]['title']}"
    )
    expect(effects.filter(has_text="Cap at 1")).to_contain_text("Keeps out")


def test_search_ignores_accents_and_quotes_finds_urls_and_has_pages(page, open_page, server):
    title, url = "Zürich’s zoo expands", "https://example.org/zoo/"
    article = {"id": "zoo", "title": title, "url": url, "published_at": time.time() - DAY}
    server.client.post("/v1/articles", json=article).raise_for_status()
    open_page("articles")
    expect(page.locator("h2")).to_contain_text("1 to 50, with more on the next page")
    page.get_by_role("link", name="Older →").click()
    expect(page.locator("h2")).to_contain_text("51 to 100")
    for query in "zurich's", "https://www.example.org/zoo?utm_medium=social":
        page.get_by_role("searchbox").fill(query)
        click_button(page, "Search")
        expect(page.locator(".headline")).to_have_text([title])


def test_experiment_is_started_previewed_and_stopped_by_name(page, open_page, server):
    def get_variant():
        return server.client.get("/v1/feed?user_id=user-1").json()["variant"]

    open_page("experiments")
    page.get_by_label("Experiment name").fill("next")
    for name, percent, expected_error in [
        ("a b", "50", "Variant 1, Name: must be a word that begins with"),
        ("bow", "50", "add up to 140"),
    ]:
        page.get_by_label("Control").fill(name)
        page.get_by_label("Readers, %").first.fill(percent)
        click_button(page, "Start")
        expect(page.get_by_role("alert")).to_contain_text(expected_error)
    page.get_by_label("Readers, %").first.fill("10")
    click_button(page, "Start")
    expect(page.get_by_text("No reader of this experiment has seen a list yet")).to_be_visible()
    assert get_variant() in ("bow", "default")
    stale_tab = open_second_tab(page)
    click_button(page, "Stop next")
    expect(page.get_by_role("status")).to_contain_text("has ended")
    assert get_variant() is None

    variants = [{"name": name, "percent": 50, "ranking": "newest"} for name in "ab"]
    server.client.post("/v1/experiments", json={"name": "later", "variants": variants})
    click_button(stale_tab, "Stop next")
    expect(stale_tab.get_by_role("status")).to_contain_text("had already ended")
    expect(stale_tab.get_by_role("status")).to_contain_text("later is still running")
    open_page("rules/preview", action="block", subject="tag", value="x", user_id="user-1")
    expect(page.locator("h2")).to_contain_text(f"in variant {get_variant()} of later")
    expected_titles = server.client.get("/v1/feed?user_id=user-1&limit=3").json()["items"]
    expect(page.get_by_role("region", name="Now").locator(".feed > li")).to_contain_text(
        [item["title"] for item in expected_titles]
    )
    assert expected_titles[0]["title"] == page.locator(".feed .headline").first.inner_text()

    impression = {"type": "impression", "user_id": "user-1", "article_ids": ["article-1"]}
    server.client.post("/v1/events", json=impression).raise_for_status()
    open_page("experiments/later")
    expect(page.get_by_role("row", name="Sessions")).to_contain_text("1.00")
    click_button(page, "Stop later")


def test_audit_log_has_pages(page, open_page, context):
    for index in range(31):
        record_action(context.store, "editor", "start_experiment", experiment=f"trial-{index}")
    open_page("audit")
    entries = page.get_by_label("Entries").locator("li")
    expect(entries.first).to_contain_text(re.compile(r"Started experiment\s+trial-30.*CES?T", re.S))
    page.get_by_role("link", name="Older →").click()
    expect(entries.first).to_contain_text("trial-0")


def test_exposure_page_matches_the_api(page, open_page, server, context):
    for user_id in "reader-1", "reader-2":
        get_feed_ids(server, user_id=user_id)
    wait_until(lambda: list(context.store.served_lists.scan(user_id="reader-2")))
    open_page("exposure", days=1)
    expect(page.get_by_role("img", name="Share of pairs of feeds")).to_be_visible()
    report = server.client.get("/v1/exposure?days=1").json()
    category, counts = next(iter(report["categories"]["groups"].items()))
    expect(page.get_by_label("By section").get_by_role("row").nth(1)).to_contain_text(category)
    assert 0 < counts["impressions"] < report["total"]["impressions"]
    expect(page.get_by_label("Most shown").get_by_role("link")).to_have_count(10)
    unshown_link = page.get_by_label("Never shown").get_by_role("link", include_hidden=True).first
    expect(unshown_link).to_have_attribute("href", re.compile(report["unshown_article_ids"][0]))
    expect(page.get_by_label("Results by surface")).to_contain_text("(all)")


def test_lift_chart_renders_and_table_matches_csv(page, open_page):
    open_page("experiments/past")
    page.get_by_role("link", name="Duration", exact=True).click()
    expect(page.get_by_text("Duration: lift by day")).to_be_visible()
    expect(page.get_by_role("img", name="Lift by day").locator("polygon")).to_have_count(1)
    with page.expect_download() as download:
        page.get_by_text("Download CSV").click()
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    lift = next(float(row["lift"]) for row in rows if row["metric"] == "ctr" and row["lift"])
    lift_cell = page.get_by_role("row", name="CTR").locator("td b").first
    expect(lift_cell).to_have_text(f"{lift:+.1%}".replace("-", "−"))


def test_surfaces_page_credits_a_conversion_to_its_surface_and_article(page, open_page):
    open_page("surfaces")
    expect(page.locator(".surfaces tr", has_text=MARKUP).locator("td").last).to_have_text("1.0")
    expect(page.locator(".articles .headline")).to_have_text([MARKUP_ARTICLE.title])
    open_page("experiments/past")
    expect(page.locator(".surfaces tr", has_text="(all)")).to_contain_text("→")


@pytest.mark.parametrize("width", [360, 1200])
def test_every_page_fits_viewport_and_escapes_html(page, open_page, width):
    page.set_viewport_size({"width": width, "height": 800})
    for path, parameters in [
        *((path, {}) for path in ("", "rules", "experiments", "experiments/past", "generations")),
        ("readers", {}),
        ("audit", {}),
        ("surfaces", {"days": 1}),
        ("exposure", {"days": 1}),
        ("readers", {"user_id": MARKUP}),
        ("articles", {"q": MARKUP}),
        ("article", {"id": MARKUP_ARTICLE.id}),
        ("rules/preview", {"action": "top", "subject": "article_id", "value": MARKUP_ARTICLE.id}),
    ]:
        open_page(path, **parameters)
        assert page.locator(".injected, [href^='javascript']").count() == 0, path
        assert not parameters or MARKUP in page.inner_text("main"), path
        assert page.evaluate("document.documentElement.scrollWidth") == width, path


def test_generations_are_activated_rolled_back_once_and_trained(page, open_page, context):
    def get_active_id():
        return context.model_registry.get_pointer().generation

    first_id = get_active_id()
    for id in "second", "third":
        generation = replace(get_training_result().generation, id=id)
        context.model_registry.add(generation, get_training_result().report)
        build_derived_data(context, generation, get_training_result().encodings)
        open_page("generations")
        expect(page.get_by_label(first_id)).to_contain_text("The feed blend")
        click_button(page.get_by_label(id), "Activate")
        expect(page.get_by_role("status")).to_have_text(f"Generation {id} is active.")
    stale_tab = open_second_tab(page)
    for tab, expected_text in (page, "second is active"), (stale_tab, "second was already active"):
        click_button(tab, "Roll back to second")
        expect(tab.get_by_role("status")).to_contain_text(expected_text)
    output = run_command(context.settings, "generations", "rollback").output
    assert (get_active_id(), f"rollback {first_id}" in output) == ("second", True)
    open_page("audit")
    expect(page.get_by_label("Entries").locator("li")).to_contain_text(
        ["Rolled back to generation second, replacing third", "Activated generation third"]
    )

    record_job_failure(context.store, RETRAIN, "the process was killed", is_run=True)
    for path in "", "generations":
        open_page(path)
        expect(page.get_by_role("alert")).to_contain_text(
            re.compile("Training failed.*killed", re.S)
        )
    stale_tab = open_second_tab(page)
    for tab, expected_text in (page, "has been requested"), (stale_tab, "already under way"):
        click_button(tab, "Train now")
        expect(tab.get_by_role("status")).to_contain_text(expected_text)
    # The run is marked unfinished once the worker has started it.
    wait_until(lambda: LAST_RUNS.get(context.store, RETRAIN).is_unfinished)
