"""The storage interfaces, which every backend implements."""

from indexer.store.interfaces import (
    FORMAT_VERSION,
    ArticleStore,
    ChangePage,
    CounterStore,
    Document,
    DocumentStore,
    EventStore,
    GenerationStore,
    RecordCounts,
    SearchScope,
    ServedListStore,
    StateUpdate,
    Store,
    StoredUser,
    UserStore,
    VectorSearch,
)

__all__ = [
    "FORMAT_VERSION",
    "ArticleStore",
    "ChangePage",
    "CounterStore",
    "Document",
    "DocumentStore",
    "EventStore",
    "GenerationStore",
    "RecordCounts",
    "SearchScope",
    "ServedListStore",
    "StateUpdate",
    "Store",
    "StoredUser",
    "UserStore",
    "VectorSearch",
]
