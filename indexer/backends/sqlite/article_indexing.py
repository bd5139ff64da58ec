"""Updating the search tables, which are derived from `articles` and keyed by its `seq`."""

from sqlite3 import Connection

import msgspec

from indexer.backends.sqlite.article_terms import format_terms
from indexer.backends.sqlite.database import Database, Row
from newsstand.data.records import Article
from newsstand.text.folding import SearchKeys

_BATCH_SIZE = 5000

_decode_article = msgspec.msgpack.Decoder(Article).decode


def _format_terms_row(article: Article) -> Row:
    return (format_terms(article),)


def _format_keys_row(article: Article) -> Row:
    keys = SearchKeys.from_article(article)
    return article.id, article.effective_published_at, article.withdrawn, *keys


_INSERTS_BY_TABLE = {
    "article_terms": (
        "INSERT INTO article_terms (rowid, terms) VALUES (?, ?)",
        _format_terms_row,
    ),
    "article_search_keys": (
        "REPLACE INTO article_search_keys VALUES (?, ?, ?, ?, ?, ?)",
        _format_keys_row,
    ),
}


def index_new_articles(connection: Connection) -> None:
    """Index the `articles` rows that follow the last indexed one, in the open transaction."""
    for table in _INSERTS_BY_TABLE:
        while _index_batch(connection, table) == _BATCH_SIZE:
            pass


def index_existing_articles(database: Database) -> None:
    """Index the articles of an earlier version or a repaired file, in short transactions."""
    for table in _INSERTS_BY_TABLE:
        while database.select(f"SELECT 1 {_select_unindexed(table)} LIMIT 1"):
            with database.transaction(_BATCH_SIZE) as connection:
                _index_batch(connection, table)


def _select_unindexed(table: str) -> str:
    last_seq = f"SELECT rowid FROM {table} ORDER BY rowid DESC LIMIT 1"
    return f"FROM articles WHERE seq > coalesce(({last_seq}), 0)"


def _index_batch(connection: Connection, table: str) -> int:
    statement, format_row = _INSERTS_BY_TABLE[table]
    rows = connection.execute(
        f"SELECT seq, record {_select_unindexed(table)} ORDER BY seq LIMIT {_BATCH_SIZE}"
    ).fetchall()
    connection.executemany(
        statement, [(seq, *format_row(_decode_or_blank(record))) for seq, record in rows]
    )
    return len(rows)


def _decode_or_blank(record: bytes) -> Article:
    try:
        return _decode_article(record)
    except (msgspec.DecodeError, ValueError, TypeError):
        return Article("", "")  # The store must open, so that `doctor` can report the damaged row.
