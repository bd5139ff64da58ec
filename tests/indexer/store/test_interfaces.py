"""Contract tests for articles, served lists, documents, counters and encodings."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from msgspec import structs

from indexer.backends.search import blobs
from indexer.factory import open_store
from indexer.store import Fence, RecordCounts
from indexer.store.collection import DocumentCollection
from newsstand.timestamps import DAY
from tests.support.factories import (
    GENERATION,
    NOW,
    get_ids,
    load_user,
    make_article,
    make_encoding,
    make_event,
    make_served_list,
    read_change_stream,
)

LONG_ID = 'https://example.com/?q=新聞 *#"\\'.ljust(1024, "😀")


def test_empty_store_supports_every_read_and_delete(store):
    assert store.count_records() == RecordCounts(0, 0, 0)
    assert store.events.get_time_range() is None
    assert (
        store.articles.get_many(["a"])
        == store.events.get_by_user(["ann"])
        == store.counters.get_many(["a"])
        == {}
    )
    assert store.documents.get_many("rule") == store.documents.get_many("rule", ["a"]) == {}
    assert (
        store.generations.get_encodings(GENERATION, ["a"])
        == store.users.load_states(GENERATION, ["ann"])
        == {}
    )
    assert [*store.articles.scan(), *store.events.scan(), *store.served_lists.scan()] == []
    assert store.articles.search("harbour", 5) == []
    assert store.events.get_users_by_article(["a"]) == store.documents.get_kinds() == set()
    assert read_change_stream(store.events.get_changes, store.events.get_latest_cursor())[0] == []
    assert read_change_stream(store.articles.get_changes, "")[0] == []
    assert (
        store.articles.put_many([])
        == store.events.add_many([])
        == store.events.delete_expired(NOW)
        == 0
    )
    assert store.users.put_states(GENERATION, []) == []
    assert not store.articles.set_withdrawn("a", True)
    store.generations.put_encodings(GENERATION, [])
    store.users.reassign("ann", "bob")
    store.users.delete("ann")
    store.documents.delete("rule", "a")
    store.counters.delete_expired(NOW)
    store.served_lists.trim(NOW, 1)
    store.generations.update_aliases(GENERATION)
    store.generations.drop(GENERATION)


def test_article_round_trips_through_another_connection(store, settings):
    original = make_article(
        LONG_ID,
        "Ærø \x00 新聞",
        body="x" * 400_000,
        tags=("b", "a"),
        url="https://example.com/" + "é" * 4000,
        published_at=0.001,
        expires_at=32_000_000_000.5,
        received_at=NOW + 1 / 3,
    )
    assert store.articles.put_many([original]) == 1
    stored = open_store(settings).articles.get_many([LONG_ID, "absent"])
    assert stored == {LONG_ID: structs.replace(original, revision=1)}


def test_put_preserves_original_times_and_withdrawal(store):
    first = make_article("a", published_at=NOW - 50)
    assert store.articles.put_many([first, make_article("b")]) == 2
    assert store.articles.put_many([structs.replace(first, received_at=NOW + 9)]) == 0
    assert store.articles.set_withdrawn("a", True)
    assert store.articles.set_withdrawn("a", True)
    assert store.articles.put_many([make_article("a", "Draft"), make_article("a", "Final")]) == 1
    stored = store.articles.get_many(["a"])["a"]
    assert (stored.title, stored.published_at, stored.withdrawn) == ("Final", NOW - 50, True)
    assert store.articles.set_withdrawn("a", False)
    restored = store.articles.get_many(["a"])["a"]
    assert not restored.withdrawn
    assert restored.revision > stored.revision


def test_undated_article_uses_first_event_time_in_either_arrival_order(store):
    store.articles.put_many([make_article("early"), make_article("dated", published_at=NOW)])
    names = ["early", "late", "dated", "never"]
    store.events.add_many([make_event(name, article_id=name, time=NOW - 1000) for name in names])
    store.events.add_many(
        [make_event(f"{name}2", article_id=name, time=NOW - 500) for name in names]
    )
    store.articles.put_many([make_article("late")])
    born = {"early": NOW - 1000, "late": NOW - 1000, "dated": NOW}
    assert {
        id: stored.effective_published_at for id, stored in store.articles.get_many(names).items()
    } == born
    assert get_ids(store.articles.scan()) == ["early", "late", "dated"]
    assert sorted(get_ids(read_change_stream(store.articles.get_changes, "", 1)[0])) == sorted(born)
    assert store.count_records().articles == 3
    assert not store.articles.set_withdrawn("never", True)


def test_earlier_event_updates_article_date_and_duplicate_does_not(store):
    store.articles.put_many([make_article("a")])
    store.events.add_many([make_event("first", article_id="a", time=NOW - 500)])
    store.events.add_many([make_event("first", article_id="a", time=NOW - 9000)])
    assert store.articles.get_many(["a"])["a"].effective_published_at == NOW - 500
    store.events.add_many([make_event("late", article_id="a", time=NOW - 1000)])
    assert store.articles.get_many(["a"])["a"].effective_published_at == NOW - 1000


def test_preview_of_draft_does_not_date_undated_article(store):
    preview_time = NOW - 5 * DAY
    store.events.add_many(
        [
            make_event("live", article_id="imported", time=preview_time, received_at=preview_time),
            make_event("logged", article_id="posted", time=preview_time),
        ]
    )
    store.articles.put_many([make_article("imported")])
    store.articles.put_many([make_article("posted")], is_live=True)
    store.articles.put_many([make_article("posted", "Corrected")])
    assert [article.effective_published_at for article in store.articles.scan()] == [NOW, NOW]


def test_article_scan_is_oldest_first_across_pages(store):
    articles = [make_article(f"{n:04}", published_at=NOW + n // 3) for n in range(2100)]
    long_lived = make_article("long-lived", published_at=NOW - 5, expires_at=NOW + 9000)
    store.articles.put_many([*reversed(articles), long_lived])
    assert get_ids(store.articles.scan()) == ["long-lived", *get_ids(articles)]
    assert get_ids(store.articles.scan(NOW + 699)) == ["long-lived", "2097", "2098", "2099"]
    assert len(store.articles.get_many(get_ids(articles))) == 2100


def test_search_matches_id_or_all_words_and_escapes_wildcards(store):
    titles = ["Große Straße closed", "STRASSE reopens", "What? 5* \\o/", "a" * 40 + "b"]
    store.articles.put_many(
        [make_article(f"id{n}", t, published_at=NOW + n) for n, t in enumerate(titles)]
    )
    expected = {
        "strasse": ["id1", "id0"],
        "CLOSE straß": ["id0"],
        "id1": ["id1"],
        "*": ["id2"],
        "? \\": ["id2"],
        "a" * 40 + "b": ["id3"],
        "a" * 40 + "c": [],
        LONG_ID: [],
        "": ["id3", "id2", "id1"],
    }
    assert {text: get_ids(store.articles.search(text, 3)) for text in expected} == expected


def test_search_ignores_accents_and_quotes_matches_urls_and_paginates(store):
    titles = ["Zürich’s Łódź café", "Tromsø: O'Brien re‑elected", "Ελλάδα 한국", "Zurich tram"]
    urls = [f"https://www.example.org/news/{path}" for path in ("1", "12/?id=3", "caf%C3%A9", "")]
    store.articles.put_many(
        [
            make_article(f"id{index}", title, url=url, published_at=NOW + index)
            for index, (title, url) in enumerate(zip(titles, urls, strict=True))
        ]
    )
    store.articles.set_withdrawn("id0", True)
    expected = {
        "zurich": ["id3", "id0"],
        "ZÜRICH": ["id3", "id0"],
        "zurich's lodz cafe\u0301": ["id0"],
        "“o’brien” tromso re-elected": ["id1"],
        "obrien": ["id1"],
        "ελλαδα": ["id2"],
        "하": [],
        "http://example.org/news/1/?utm_source=mail#top": ["id0"],
        "example.org/news/1": ["id1", "id0"],
        "/news/café": ["id2"],
        "news": [],
    }
    assert {text: get_ids(store.articles.search(text, 3)) for text in expected} == expected
    assert get_ids(store.articles.search("", 2, offset=1)) == ["id2", "id1"]
    assert get_ids(store.articles.search("zurich", 3, withdrawn_only=True)) == ["id0"]


def test_article_change_stream_returns_each_change_once(store):
    store.articles.put_many([make_article("before")])
    start = store.articles.get_latest_cursor()
    store.articles.put_many([make_article(name) for name in "abcde"])
    items, cursor = read_change_stream(store.articles.get_changes, start, limit=2)
    assert get_ids(items) == list("abcde")
    assert read_change_stream(store.articles.get_changes, cursor) == ([], cursor)
    store.articles.set_withdrawn("b", True)
    assert [
        (a.id, a.withdrawn) for a in read_change_stream(store.articles.get_changes, cursor)[0]
    ] == [("b", True)]


def test_served_lists_are_scanned_by_time_and_trimmed(store):
    lists = [make_served_list(f"r{n}", "ann" if n % 2 else "bob", NOW + n) for n in range(6)]
    store.served_lists.add_many(lists[::-1])
    assert list(store.served_lists.scan()) == lists
    assert list(store.served_lists.scan(NOW + 3, "ann")) == [lists[3], lists[5]]
    store.served_lists.trim(NOW + 1, max_count=10)
    assert list(store.served_lists.scan()) == lists[1:]
    store.served_lists.trim(0, max_count=2)
    assert list(store.served_lists.scan()) == lists[4:]
    assert store.count_records().served_lists == 2


def test_conditional_document_put_requires_matching_version(store):
    assert store.documents.put("rule", LONG_ID, b'{"n": 1}', "")
    assert not store.documents.put("rule", LONG_ID, b"2", "")
    first = store.documents.get_many("rule")[LONG_ID]
    assert first == store.documents.get_many("rule", [LONG_ID, "absent"])[LONG_ID]
    assert first.body == b'{"n": 1}'
    assert store.documents.put("rule", LONG_ID, b"3", first.version)
    assert not store.documents.put("rule", LONG_ID, b"4", first.version)
    assert store.documents.put("key", LONG_ID, b"5")
    assert store.documents.get_kinds() == {"rule", "key"}
    last = store.documents.get_many("rule")[LONG_ID]
    store.documents.delete("rule", LONG_ID)
    assert not store.documents.put("rule", LONG_ID, b"6", last.version)
    assert store.documents.get_many("rule") == {}
    assert store.documents.get_many("key", []) == {}
    assert store.documents.get_kinds() == {"key"}


def test_large_document_lookup_sees_latest_writes(store):
    ids = [f"id-{number}" for number in range(2500)]
    assert store.documents.get_many("identity", ids) == {}
    store.documents.add_many("identity", dict.fromkeys([*ids[:1200], "unrequested"], b"1"))
    store.documents.put("rule", ids[-1], b"2")
    store.documents.put("identity", ids[0], b"3")
    store.documents.delete("identity", ids[1])
    stored = store.documents.get_many("identity", ids)
    assert stored.keys() == {ids[0], *ids[2:1200]}
    assert stored[ids[0]] == store.documents.get_many("identity", ids[:1])[ids[0]]


def test_concurrent_document_updates_are_not_lost(store):
    counts = DocumentCollection("count", int)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: counts.update(store, "t", lambda n: (n or 0) + 1), range(12)))
    assert counts.get(store, "t") == 12


def test_counters_are_replaced_streamed_and_expired(store):
    store.counters.put_many({"a": b"\x00\xff", "b": b"1"})
    cursor, cutoff = store.counters.get_latest_cursor(), time.time()
    store.counters.put_many({"b": b"2"})
    assert store.counters.get_many(["a", "b", "c"]) == {"a": b"\x00\xff", "b": b"2"}
    assert read_change_stream(store.counters.get_changes, cursor)[0] == [("b", b"2")]
    store.counters.delete_expired(cutoff)
    assert store.counters.get_many(["a", "b"]) == {"b": b"2"}


def test_fenced_rows_do_not_replace_those_of_a_successor(store):
    store.counters.put_many({"a": b"unfenced"})
    for token, row in (5, b"first"), (6, b"successor"), (6, b"again"), (5, b"stale"):
        store.counters.put_many({"a": row}, Fence("writer", token))
    assert store.counters.get_many(["a"]) == {"a": b"again"}


def test_blob_is_replaced_only_by_a_later_version(store, monkeypatch):
    monkeypatch.setattr(blobs, "_CHUNK_SIZE", 4)
    assert store.blobs.get("a") is None
    for version, data in (1, b"a long first value"), (3, b"\x00latest\xff"), (2, b"stale"):
        store.blobs.put("a", version, data)
    assert (store.blobs.get("a"), store.blobs.get_names()) == (b"\x00latest\xff", {"a"})
    store.blobs.delete("a")
    assert (store.blobs.get("a"), store.blobs.get_names()) == (None, set())


def test_encoding_does_not_replace_later_revision(store):
    store.generations.create(GENERATION, 2)
    store.generations.create(GENERATION, 2)
    for revision, digest in (2, "first"), (2, "again"), (1, "late"):
        encoded = (
            make_article(LONG_ID, revision=revision),
            make_encoding((0.1, -2), content_hash=digest),
        )
        store.generations.put_encodings(GENERATION, [encoded])
    stored = store.generations.get_encodings(GENERATION, [LONG_ID, "absent"])[LONG_ID]
    assert (stored.content_hash, stored.lexical_vector) == ("again", b"\x00\xff")
    np.testing.assert_array_equal(stored.vector, np.float32([0.1, -2]), strict=True)
    np.testing.assert_array_equal(stored.word_indices, np.int32([3, 7]), strict=True)


def test_generations_are_isolated_until_dropped(store):
    store.events.add_many([make_event("e")])
    for generation, vector in ("untrained", ()), (GENERATION, (0, 0, 0)):
        store.generations.create(generation, len(vector))
        store.generations.put_encodings(
            generation, [(make_article("a"), make_encoding(vector, word_indices=()))]
        )
        store.generations.update_aliases(generation)
    assert store.generations.get_encodings("untrained", ["a"])["a"].vector.shape == (0,)
    store.generations.drop("untrained")
    assert store.generations.get_encodings("untrained", ["a"]) == {}
    assert get_ids(load_user(store, generation="untrained").pending_events) == ["e"]
    assert store.generations.get_encodings(GENERATION, ["a"])["a"].vector.tolist() == [0, 0, 0]
    assert store.documents.get_kinds() == set()


def test_store_works_in_parent_and_child_after_fork(store):
    store.articles.put_many([make_article("before")])
    if not (child := os.fork()):
        try:
            store.articles.put_many([make_article("child")])
        finally:
            os._exit(0)
    store.articles.put_many([make_article("parent")])
    os.waitpid(child, 0)
    assert get_ids(store.articles.scan()) == ["before", "child", "parent"]
