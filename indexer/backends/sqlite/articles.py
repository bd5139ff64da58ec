"""Articles, their stories, and the time of each article's first event (the `sightings` table)."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from sqlite3 import Connection

import msgspec
from more_itertools import sliced, take

from indexer.backends.sqlite.article_indexing import index_existing_articles, index_new_articles
from indexer.backends.sqlite.article_terms import search_terms
from indexer.backends.sqlite.change_stream import TableChangeStream
from indexer.backends.sqlite.database import Database
from indexer.store import ArticleStore, ChangePage
from newsstand.data.lifecycle import is_public
from newsstand.data.records import Article, StoryLinks
from newsstand.data.requests import Filters
from newsstand.errors import StoreDamagedError
from newsstand.text.folding import ArticleQuery

_MAX_FILTERED_MATCHES = 5000

_decode_article = msgspec.msgpack.Decoder(Article).decode


class SqliteArticleStore(ArticleStore):
    def __init__(self, database: Database, derived_db: Database) -> None:
        self._db, self._changes = database, TableChangeStream(database, "articles", derived_db)
        with suppress(StoreDamagedError):  # A damaged file still opens, so that it can be repaired.
            self.update_search_index()

    def put_many(self, articles: Sequence[Article], *, is_live: bool = False) -> int:
        ids, changed_ids = {article.id for article in articles}, set()
        with self._write_articles() as connection:
            stored = self.get_many(ids)
            first_event_times = {} if is_live else self._get_first_event_times(ids - stored.keys())
            for article in articles:
                old = stored.get(article.id)
                new = article.merge_with_stored(old) if old else article
                new = new.with_first_event_time(first_event_times.get(new.id, math.inf))
                if new != old:
                    stored[new.id] = _write_next_revision(connection, new)
                    changed_ids.add(new.id)
        return len(changed_ids)

    def set_withdrawn(self, article_id: str, withdrawn: bool) -> bool:
        with self._write_articles() as connection:
            article = self.get_many([article_id]).get(article_id)
            if article and article.withdrawn != withdrawn:
                _write_next_revision(
                    connection, msgspec.structs.replace(article, withdrawn=withdrawn)
                )
        return article is not None

    def set_story_links(self, linked: Sequence[tuple[Article, StoryLinks]]) -> None:
        if not linked:
            return
        with self._write_articles() as connection:
            stored = self.get_many([article.id for article, _ in linked])
            for article, links in linked:
                if stored.get(article.id) == article:
                    new = msgspec.structs.replace(article, story_links=links)
                    _write_next_revision(connection, new)

    def get_by_story(self, story_id: str, limit: int) -> list[Article]:
        rows = self._db.select(
            "SELECT record FROM article_stories JOIN articles ON id = article_id "
            "WHERE story_id = ? ORDER BY born DESC LIMIT ?",
            story_id,
            limit,
        )
        return [_decode_article(record) for (record,) in rows]

    def get_many(self, ids: Collection[str]) -> dict[str, Article]:
        rows = self._db.select_in("SELECT id, record FROM articles WHERE id IN (…)", ids)
        return {id: _decode_article(record) for id, record in rows}

    def scan(self, since: float | None = None) -> Iterator[Article]:
        rows = self._db.stream_rows(
            "articles INDEXED BY articles_by_age",
            "record",
            ("born", "id"),
            "max(born, coalesce(expires_at, 0)) >= ?",
            -math.inf if since is None else since,
        )
        return (_decode_article(record) for (record,) in rows)

    def search(
        self, text: str, limit: int, offset: int = 0, *, withdrawn_only: bool = False
    ) -> list[Article]:
        query = ArticleQuery.parse(text)
        in_title = " AND ".join(["1", *["instr(title, ?)"] * len(query.words)])
        in_url = "instr(url, ?)" if query.is_url_partial else "url = ?"
        rows = self._db.select(
            "SELECT record FROM articles JOIN (SELECT seq FROM article_search_keys "
            f"WHERE withdrawn >= ? AND (id = ? OR {in_url} OR {in_title}) "
            "ORDER BY born DESC, id LIMIT ? OFFSET ?) USING (seq) ORDER BY born DESC, id",
            *(withdrawn_only, text, query.url or None, *query.words, limit, offset),
        )
        return [_decode_article(record) for (record,) in rows]

    def update_search_index(self) -> None:
        index_existing_articles(self._db)

    def search_by_words(
        self, weights_by_word: Mapping[str, float], filters: Filters, now: float, limit: int
    ) -> list[Article]:
        def iter_matches() -> Iterator[Article]:
            for seqs in sliced(
                search_terms(self._db, weights_by_word, _MAX_FILTERED_MATCHES), limit
            ):
                rows = self._db.select(
                    "SELECT record FROM json_each(?) JOIN articles ON seq = value "
                    "WHERE born >= ? ORDER BY key",
                    str(seqs),
                    filters.get_min_published_at(now),
                )
                yield from (_decode_article(record) for (record,) in rows)

        return take(
            limit,
            (
                item
                for item in iter_matches()
                if is_public(item, now) and filters.matches(item, now)
            ),
        )

    def get_changes(self, cursor: str, limit: int) -> ChangePage[Article]:
        return self._changes.get_changes("record", cursor, limit, lambda row: _decode_article(*row))

    def get_latest_cursor(self) -> str:
        return self._changes.get_latest_cursor()

    def count(self) -> int:
        return self._db.count_rows("articles")

    def update_first_event_times(self, connection: Connection, times: dict[str, float]) -> None:
        """Store the `times` that precede the stored ones, in the transaction of `connection`."""
        stored = self._get_first_event_times(times)
        earlier = {id: time for id, time in times.items() if time < stored.get(id, math.inf)}
        connection.executemany("REPLACE INTO sightings VALUES (?, ?)", earlier.items())
        for article in self.get_many(earlier).values():
            if (updated := article.with_first_event_time(earlier[article.id])) != article:
                _write_next_revision(connection, updated)
        if earlier:
            index_new_articles(connection)

    @contextmanager
    def _write_articles(self) -> Iterator[Connection]:
        """Yield a connection in a transaction that also indexes the articles written in it."""
        with self._db.transaction() as connection:
            yield connection
            index_new_articles(connection)

    def _get_first_event_times(self, ids: Collection[str]) -> dict[str, float]:
        return dict(self._db.select_in("SELECT * FROM sightings WHERE article_id IN (…)", ids))


def _write_next_revision(connection: Connection, article: Article) -> Article:
    new = msgspec.structs.replace(article, revision=article.revision + 1)
    if article.revision:
        connection.execute(
            "DELETE FROM article_terms WHERE rowid = (SELECT seq FROM articles WHERE id = ?)",
            (new.id,),
        )
    connection.execute(
        "REPLACE INTO articles VALUES (NULL, ?, ?, ?, '', ?)",
        (new.id, new.effective_published_at, new.expires_at, msgspec.msgpack.encode(new)),
    )
    connection.execute(
        "REPLACE INTO article_stories VALUES (?, ?)", (new.id, new.effective_story_id)
    )
    return new
