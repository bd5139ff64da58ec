import csv
import json
import time

import pytest
from click.testing import CliRunner

from newsstand.errors import StoreUnavailableError
from newsstand.timestamps import DAY
from service.cli import main, newsletter_run
from service.serving.newsletters import NewsletterService
from tests.support.api_client import (
    get_article_ids,
    get_most_active_user,
    make_article,
    make_resource_path,
    make_unique_id,
)
from tests.support.deployments import settings_to_environment


def send_list(api, user_id, **parameters):
    body = {"user_ids": [user_id], "exclude_sent": True} | parameters
    return get_article_ids(api.post("/v1/feeds", body)["feeds"][user_id])


def run_newsletter(api, *arguments, user_ids):
    arguments = ["newsletter", "--users", "-", *map(str, arguments)]
    environment = settings_to_environment(api.container.settings)
    return CliRunner().invoke(main, arguments, "\n".join(user_ids), env=environment)


def test_batch_equals_single_feeds_and_reads_the_store_twice_at_most(api, monkeypatch):
    guest_id, account_id = make_unique_id("guest"), get_most_active_user(3)
    api.post("/v1/merge", {"anonymous_id": guest_id, "user_id": account_id})
    user_ids = [*map(get_most_active_user, range(4, 12)), guest_id, make_unique_id("new")]
    users, reads = api.container.store.users, []
    load_states = users.load_states
    monkeypatch.setattr(
        users, "load_states", lambda *args: reads.append(args) or load_states(*args)
    )
    feeds = api.post("/v1/feeds", {"user_ids": user_ids, "limit": 1})["feeds"]
    assert len(reads) == 2  # The second is of the merged id's account.
    assert [feed["strategy"] for feed in feeds.values()] == ["personal"] * 9 + ["popular"]
    for user_id, feed in feeds.items():
        single_feed = api.get_feed(user_id=user_id, limit=1)
        assert get_article_ids(feed) == get_article_ids(single_feed)


def test_sends_on_one_surface_never_repeat_and_leave_the_site_unchanged(open_api):
    api, user_id = open_api(), make_unique_id("user")
    category, article_ids = api.publish_category(5)
    query = {"category": [category], "limit": 2, "surface": "weekly"}
    first = send_list(api, user_id, **query, exclude_sent=False)
    send_list(api, user_id, **query, send_id="week-2")  # The client loses this response.
    second = send_list(open_api(), user_id, **query, send_id="week-2")
    assert sorted(first + second + send_list(api, user_id, **query)) == sorted(article_ids)
    assert send_list(api, user_id, **query) == []

    assert len(send_list(api, user_id, category=[category], surface="daily")) == 5
    assert api.get_served_lists(user_id) == []
    assert len(get_article_ids(api.get_feed(user_id=user_id, category=category))) == 5


def test_story_stays_excluded_after_its_sent_article_left_the_catalogue(open_api):
    api, user_id, category = open_api(), make_unique_id("user"), make_unique_id("section")
    article = make_article(category=category, story_id=category)
    api.publish(article)
    assert send_list(api, user_id, category=[category]) == [article["id"]]
    api.publish(article | {"published_at": time.time() - 20 * DAY})
    _, other_id = api.publish(
        make_article(category=category, story_id=category), make_article(category=category)
    )
    assert send_list(open_api(), user_id, category=[category]) == [other_id]


def test_sends_are_merged_exported_and_erased(api):
    guest_id, user_id = make_unique_id("guest"), make_unique_id("user")
    category, article_ids = api.publish_category(2)
    first = send_list(api, guest_id, category=[category], limit=1)
    api.post("/v1/merge", {"anonymous_id": guest_id, "user_id": user_id})
    assert sorted(first + send_list(api, guest_id, category=[category])) == sorted(article_ids)
    path = make_resource_path("users", user_id)
    assert [served["surface"] for served in api.get(path)["served"]] == ["newsletter"] * 2
    api.client.delete(path).raise_for_status()
    assert api.container.store.sends.get_by_users([guest_id, user_id]) == []


@pytest.mark.expect_fallback
@pytest.mark.expect_logged_error("exclude_sent")
def test_only_exclude_sent_requires_the_store(api):
    api.container.cache.store_is_up = False
    assert send_list(api, "ann", exclude_sent=False)
    response = api.client.post("/v1/feeds", json={"user_ids": ["ann"], "exclude_sent": True})
    assert response.status_code == 503


@pytest.mark.parametrize("failing_method", ["build_lists", "record_sends"])
def test_interrupted_command_resumes_and_loses_nothing(api, tmp_path, monkeypatch, failing_method):
    category, (withdrawn_id, *article_ids) = api.publish_category(3)
    user_ids, path = [make_unique_id("user") for _ in range(5)], tmp_path / "lists.jsonl"
    arguments = path, "--filter", f"category:{category}"
    method, calls = getattr(NewsletterService, failing_method), []

    def fail_on_second_call(*args, **kwargs):
        calls.append(args)
        if len(calls) == 2:
            raise StoreUnavailableError("injected")
        return method(*args, **kwargs)

    monkeypatch.setattr(newsletter_run, "_BATCH_SIZE", 2)
    monkeypatch.setattr(NewsletterService, failing_method, fail_on_second_call)
    assert "injected" in run_newsletter(api, *arguments, user_ids=user_ids).output
    with (tmp_path / "lists.jsonl.journal").open("ab") as journal:
        journal.write(b'{"user_id": "torn')
    api.client.delete(make_resource_path("articles", withdrawn_id)).raise_for_status()
    api.run_pending_jobs()

    output = run_newsletter(api, *arguments, user_ids=user_ids).output
    assert "Resuming after" in output
    records = [json.loads(line) for line in path.read_text().splitlines()]
    assert [record["user_id"] for record in records] == user_ids
    assert all(sorted(get_article_ids(record)) == sorted(article_ids) for record in records)
    assert list(tmp_path.iterdir()) == [path]
    assert "exists" in run_newsletter(api, *arguments, user_ids=user_ids).output
    assert not any(send_list(api, user_id, category=[category]) for user_id in user_ids)


def test_csv_has_a_row_per_user_and_no_formula(api, tmp_path):
    category, (article_id,) = api.publish_category(
        1, title='=HYPERLINK("x"), é\u2028', summary="-5"
    )
    path, user_ids = tmp_path / "lists.csv", [make_unique_id("@user"), make_unique_id("user")]
    options = "--filter", f"category:{category}", "--limit", 2, "--dry-run"
    result = run_newsletter(api, path, *options, user_ids=["user_id", *user_ids, "", *user_ids])
    assert "Wrote 2 lists" in result.output
    assert "2 have fewer than 2" in result.output
    with path.open(newline="", encoding="utf-8") as file:
        first, second = csv.DictReader(file)
    assert (first["user_id"], second["user_id"]) == (f"'{user_ids[0]}", user_ids[1])
    assert first["title_1"].startswith('\'=HYPERLINK("x"), é')
    assert (first["id_1"], first["summary_1"], first["title_2"]) == (article_id, "-5", "")
    assert path.stat().st_mode & 0o077 == 0
    assert send_list(api, user_ids[0], category=[category]) == [article_id]
