import json
import time

import pytest

from indexer.factory import open_store
from indexer.repositories.event_matching import EventMatcher
from newsstand.settings import Settings
from tests.support.commands import get_doctor_lines, run_command
from tests.support.factories import make_article, make_event
from tests.support.feeds import SITE

ARTICLES = [
    {"id": "7", "title": "Mill", "url": f"{SITE}/mill/?utm_medium=rss"},
    {"id": f"{SITE}/story?id=1", "title": "Rain"},
]
ARTICLE_IDS_BY_URL = {
    f"{SITE}/mill?utm_source=newsletter#top": "7",
    f"{SITE}/story?fbclid=x&id=1": f"{SITE}/story?id=1",
    f"{SITE}/story?id=2&mc_eid=x": f"{SITE}/story?id=2",
}


@pytest.mark.parametrize("kinds", [("articles", "events"), ("events", "articles")])
def test_imported_urls_count_for_their_articles_in_either_order(deployment, tmp_path, kinds):
    start_time = int(time.time()) - 3600
    events = [
        {"type": "click", "user_id": "ann", "article_id": url, "time": start_time + index}
        for index, url in enumerate(ARTICLE_IDS_BY_URL)
    ]
    for kind, records in ("articles", ARTICLES), ("events", events):
        (tmp_path / kind).write_text(json.dumps(records))
    for kind in kinds:
        run_command(deployment, "import", kind, str(tmp_path / kind))
    store = open_store(deployment)
    for stored in store.events.scan(), store.events.get_by_user(["ann"])["ann"]:
        assert [event.article_ids[0] for event in stored] == [*ARTICLE_IDS_BY_URL.values()]
    assert store.articles.get_many(["7"])["7"].first_event_at == start_time

    output = run_command(deployment, "import", "events", str(tmp_path / "events")).output
    assert "0 new, 3 already there" in output
    assert "match no article: 1 (33%)" in output
    assert "33% of the latest events match no article" in get_doctor_lines(deployment, "warning")


def test_url_of_several_articles_matches_by_fragment_or_not_at_all(tmp_path):
    store = open_store(Settings(home=str(tmp_path)))
    store.articles.put_many([make_article(id, url=f"{SITE}/live#{id}") for id in "ab"])
    events = [make_event(id, article_id=f"{SITE}/live?utm_id=1#{id}") for id in "bc"]
    resolved = EventMatcher(store).resolve_urls(events)
    assert [event.article_ids for event in resolved] == [("b",), (f"{SITE}/live",)]


def test_article_stored_between_resolving_and_writing_gets_the_event(tmp_path):
    store = open_store(Settings(home=str(tmp_path)))
    matcher = EventMatcher(store)
    events = matcher.resolve_urls([make_event("e", article_id=f"{SITE}/mill#top")])
    store.articles.put_many([make_article("7", url=f"{SITE}/mill")])
    matcher.ingest_resolved(events)
    assert [event.article_ids for event in store.events.scan()] == [("7",)]
