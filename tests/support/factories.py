"""Record factories and helpers for the store tests."""

import numpy as np

from indexer.store import StateUpdate
from newsstand.data.records import Article, Event, ServedList
from newsstand.data.requests import Filters
from newsstand.data.selectors import parse_selectors
from newsstand.models.encoding import ArticleEncoding

NOW = 1_800_000_000.0
GENERATION = "20270102-143501-ab12"


def make_article(id, title="Harbour reopens", **fields):
    return Article(id, title, **{"received_at": NOW} | fields)


def make_event(id, user_id="ann", article_id="a", time=NOW, type="click", **fields):
    return Event(id, type, user_id, time, (article_id,), **{"received_at": NOW} | fields)


def make_served_list(request_id, user_id="ann", time=NOW):
    return ServedList(request_id, user_id, time, ("a", "b"), (0, 2), GENERATION, explored=("b",))


def make_encoding(vector=(1, -2), word_indices=(3, 7), content_hash="d"):
    return ArticleEncoding(
        content_hash, np.array(vector, np.float32), np.array(word_indices, np.int32), b"\x00\xff"
    )


def make_filters(*selectors, max_age_hours=None):
    return Filters(parse_selectors(selectors, "filter"), max_age_hours)


def get_ids(records):
    return [record.id for record in records]


def load_user(store, user_id="ann", generation=GENERATION):
    return store.users.load_states(generation, [user_id]).get(user_id)


def commit_user_state(store, user_id="ann", state=b"state", generation=GENERATION):
    update = StateUpdate(user_id, state, load_user(store, user_id, generation).version_token)
    assert store.users.put_states(generation, [update]) == []


def read_change_stream(stream, cursor, limit=100):
    """Return every item of `stream` after `cursor`, and the final cursor."""
    items = []
    while True:
        page = stream(cursor, limit)
        assert len(page.items) <= limit
        items, cursor = items + page.items, page.cursor
        if not page.has_more:
            return items, cursor
