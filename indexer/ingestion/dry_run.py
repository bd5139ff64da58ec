"""`--dry-run`: a view of a store that reads as usual and discards writes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from indexer.store import Document, Store
from newsstand.data.records import Article, Event

_PREVIEW_SIZE = 5
_READ_METHOD_PREFIXES = ("get", "scan", "count")


class DryRun:
    """Collects the first records that an import writes to `store`, which stores nothing."""

    def __init__(self, store: Store) -> None:
        self.articles: list[Article] = []
        self.events: list[Event] = []
        self._store = store
        # In memory, because an import updates the index of article URLs and then reads it.
        self._documents: dict[str, dict[str, Document]] = defaultdict(dict)
        self.store = replace(
            store,
            articles=_make_proxy(
                store.articles, put_many=self._put_articles, set_withdrawn=_accept_write
            ),
            events=_make_proxy(store.events, add_many=self._add_events, replace_many=_accept_write),
            documents=_make_proxy(
                store.documents,
                get_many=self._get_documents,
                put=self._put_document,
                add_many=self._add_documents,
                delete=_accept_write,
            ),
            users=_make_proxy(store.users),
        )

    def _put_articles(self, articles: Sequence[Article]) -> int:
        previewed = articles[: _PREVIEW_SIZE - len(self.articles)]
        stored = self._store.articles.get_many({article.id for article in previewed})
        self.articles += [
            article.merge_with_stored(stored[article.id]) if article.id in stored else article
            for article in previewed
        ]
        return len(articles)

    def _add_events(self, events: Sequence[Event], *, is_live: bool = False) -> int:
        self.events += events[: _PREVIEW_SIZE - len(self.events)]
        return len(events)

    def _get_documents(self, kind: str, ids: Collection[str] | None = None) -> dict[str, Document]:
        written = self._documents[kind]
        return self._store.documents.get_many(kind, ids) | {
            id: written[id] for id in (written if ids is None else ids) if id in written
        }

    def _put_document(self, kind: str, id: str, body: bytes, version: str | None = None) -> bool:
        self._documents[kind][id] = Document(body, "")
        return True

    def _add_documents(self, kind: str, bodies: Mapping[str, bytes]) -> None:
        for id in bodies.keys() - self._get_documents(kind, bodies).keys():
            self._put_document(kind, id, bodies[id])


def _make_proxy(target: object, **write_methods: Callable[..., object]) -> Any:
    """Return an object with the read methods of `target`, so that any other call fails."""
    read_methods = {
        name: getattr(target, name)
        for name in dir(target)
        if name.startswith(_READ_METHOD_PREFIXES)
    }
    return SimpleNamespace(**read_methods | write_methods)


def _accept_write(*_: object, **__: object) -> bool:
    return True
