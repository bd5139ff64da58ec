"""Read next: related articles from the live pool and the archive."""

import sqlite3
import threading
import time
from contextlib import ExitStack, closing

import pytest

from newsstand.data.records import Article
from newsstand.models.relatedness import RelatednessModel
from newsstand.settings import Settings
from newsstand.timestamps import DAY, HOUR
from tests.support.api_client import (
    ApiClient,
    assert_success,
    get_article_ids,
    make_resource_path,
)
from tests.support.deployments import create_cluster_settings
from tests.support.serving import run_in_process, wait_until

TEXTS = {
    "source": (
        "How to prune apple trees",
        "Cut the crossing branches in winter, with sharp shears.",
    ),
    "pears": ("Pruning pear trees in winter", "Thin the branches so that light reaches the fruit."),
    "grafts": ("Grafting apple trees", "Join the branches of two varieties before the spring."),
    "shears": ("The best shears to prune trees", "Sharp blades leave clean cuts on branches."),
    "budget": ("Council agrees to the budget", "The tax will rise in April, with the rents."),
    "derby": ("How the derby was won", "A goal in the last minute left the fans with a party."),
}


@pytest.fixture(params=["sqlite", "opensearch"])
def untrained_api(request, tmp_path):
    with ExitStack() as stack:
        settings = Settings(home=str(tmp_path))
        if request.param == "opensearch":
            url = request.getfixturevalue("opensearch_url")
            settings = stack.enter_context(create_cluster_settings(tmp_path, url))
        container, client = stack.enter_context(run_in_process(settings))
        yield ApiClient(client, container)


def make_article(id, age_days=0.0, text_id=None, **fields):
    title, summary = TEXTS[text_id or id]
    published_at = time.time() - age_days * DAY - 1
    return {"id": id, "title": title, "summary": summary, "published_at": published_at} | fields


def get_related_ids(api, article_id="source", **parameters):
    return get_article_ids(api.get("/v1/related", article_id=article_id, **parameters))


def test_archive_follows_live_articles_and_unrelated_ones_are_omitted(untrained_api):
    api = untrained_api
    api.publish(
        make_article("source", 400),
        make_article("shears", 300, attributes={"paywall": True}),
        make_article("pears", 30),
        *map(make_article, ("grafts", "budget", "derby")),
    )
    items = api.get("/v1/related", article_id="source")["items"]
    assert [(item["id"], item.get("older")) for item in items] == [
        ("grafts", None),
        ("shears", True),
        ("pears", True),
    ]
    assert get_related_ids(api, limit=1) == ["grafts"]
    assert get_related_ids(api, limit=1, max_age_hours=365 * 24) == ["shears"]
    assert set(get_related_ids(api, max_age_hours=60 * 24)) == {"grafts", "pears"}
    assert get_related_ids(api, max_age_hours=24) == ["grafts"]
    assert get_related_ids(api, filter="-paywall:true") == ["grafts", "pears"]
    assert get_related_ids(api, exclude="shears") == ["grafts", "pears"]
    assert get_related_ids(api, "budget") == []

    api.send_event("view", "ann", "shears")
    assert get_related_ids(api, user_id="ann") == ["grafts", "pears"]
    assert get_related_ids(api, user_id="ann", consent=False) == ["grafts", "shears", "pears"]
    (served,) = api.get_served_lists("ann")
    assert (served.strategy, served.article_ids) == ("related", ("grafts", "pears"))


def test_archive_omits_hidden_expired_and_duplicate_articles(untrained_api):
    api, now = untrained_api, time.time()
    api.publish(
        make_article("source", 20),
        make_article("copy", 500, "source"),
        make_article("retitled", 200, "source", title="Guide: how to prune apple trees"),
        make_article("teaser", 200, "source", summary="Our columnist explains her annual routine."),
        make_article("pears", 50),
        make_article("expired", 50, "shears", expires_at=now - HOUR),
        make_article("embargoed", -1, "shears"),
        make_article("withdrawn", 50, "grafts"),
        make_article("blocked", 50, "grafts", source="Wire"),
        make_article("corrected", 50, "grafts"),
    )
    assert_success(api.client.delete(make_resource_path("articles", "withdrawn")))
    api.create_rule("block", source="Wire")
    api.publish(make_article("corrected", 50, "budget"))
    assert get_related_ids(api) == ["pears"]


def test_archive_omits_a_rewrite_by_another_source_but_not_a_later_report(untrained_api):
    texts = {
        "source": ("Storm closes Marlow ferry port", "Gales stopped all sailings from Marlow."),
        "rewrite": ("Marlow ferry port shut by storm", "No sailings left as gales hit the coast."),
        "later": ("Marlow ferry port counts cost of storm", "Gales caused damage to two piers."),
    }
    untrained_api.publish(
        *(
            make_article("source", 90 if id == "later" else 100, source=id)
            | {"id": id, "title": title, "summary": summary}
            for id, (title, summary) in texts.items()
        )
    )
    assert get_related_ids(untrained_api) == ["later"]


def test_markup_that_an_earlier_version_stored_is_not_served(untrained_api):
    api, published_at = untrained_api, time.time() - HOUR
    api.container.store.articles.put_many(
        [
            Article(
                id, "Salt &amp; <b>sea</b>", f"<p>{id}</p>", published_at=published_at, story_id="s"
            )
            for id in ("first", "second")
        ]
    )
    api.run_pending_jobs()
    item = api.get_feed(explain=True)["items"][0]
    assert (item["title"], item["summary"]) == ("Salt & sea", item["id"])
    assert [other["title"] for other in item["story"]] == ["Salt & sea"]


def test_relatedness_model_is_fitted_before_the_first_request(tmp_path, monkeypatch):
    fit, thread_ids = RelatednessModel.fit, []

    def fit_and_record(*arguments):
        thread_ids.append(threading.get_ident())
        return fit(*arguments)

    monkeypatch.setattr(RelatednessModel, "fit", fit_and_record)
    with run_in_process(Settings(home=str(tmp_path))) as (container, _), ExitStack() as stack:
        stack.callback(container.stop)
        container.start()
        assert wait_until(lambda: thread_ids) != [threading.get_ident()]


def test_archive_is_searched_by_the_body_of_unspaced_text(untrained_api):
    bodies = {
        "source": "<p>りんごの木の剪定は冬に行います。枝を鋏で切ります。</p>",
        "pears": "<p>梨の剪定は冬が最適です。込み合った枝を鋏で減らします。</p>",
        "budget": "<p>市議会は来年度の予算を可決しました。税金は四月に上がります。</p>",
    }
    untrained_api.publish(
        *(
            make_article(id, 90, title=title, summary="", body=body)
            for (id, body), title in zip(bodies.items(), ("園芸", "果樹", "議会"), strict=True)
        )
    )
    assert get_related_ids(untrained_api) == ["pears"]


def test_articles_of_an_earlier_version_are_indexed_on_opening(tmp_path):
    settings = Settings(home=str(tmp_path))
    with run_in_process(settings) as (container, client):
        ApiClient(client, container).publish(make_article("source", 90), make_article("pears", 90))
    with closing(sqlite3.connect(tmp_path / "facts.db")) as connection:
        connection.execute("DROP TABLE article_terms")
    with run_in_process(settings) as (_, client):
        assert get_related_ids(ApiClient(client)) == ["pears"]


def test_order_leans_to_what_the_user_reads_and_follows(untrained_api):
    api = untrained_api
    api.publish(
        make_article("source"),
        make_article("pears", category="garden"),
        make_article("grafts", category="farming"),
        make_article("budget", category="garden"),
        make_article("derby", category="farming"),
        make_article("rates", text_id="budget", category="garden"),
    )
    for user_id, article_id in ("gardener", "budget"), ("gardener", "rates"), ("farmer", "derby"):
        api.send_event("view", user_id, article_id)
    api.run_pending_jobs()
    assert get_related_ids(api, user_id="gardener") == ["pears", "grafts"]
    assert get_related_ids(api, user_id="farmer") == ["grafts", "pears"]

    for preference, expected_ids in ("follow", ["pears", "grafts"]), ("mute", ["grafts"]):
        body = {preference: ["category:garden"]}
        assert_success(api.client.put(f"/v1/users/{preference}/preferences", json=body))
        assert get_related_ids(api, user_id=preference) == expected_ids
