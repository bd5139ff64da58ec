"""The cluster backend: indices in Elasticsearch or OpenSearch."""

from contextlib import suppress

from indexer.backends.search.articles import SearchArticleStore
from indexer.backends.search.blobs import SearchBlobStore
from indexer.backends.search.counters import SearchCounterStore
from indexer.backends.search.documents import SearchDocumentStore
from indexer.backends.search.event_buffer import EventBufferIndex
from indexer.backends.search.event_log import EventLog
from indexer.backends.search.events import SearchEventStore
from indexer.backends.search.generations import SearchGenerationStore
from indexer.backends.search.index import Index
from indexer.backends.search.served_lists import SearchServedListStore
from indexer.backends.search.transport import SearchTransport
from indexer.backends.search.users import SearchUserStore
from indexer.backends.search.vector_search import ScriptScoreVectorSearch
from indexer.store import Store
from newsstand.data.partitions import make_partitions
from newsstand.errors import StoreUnavailableError
from newsstand.settings.deployment import StoreSettings


def open_search_store(settings: StoreSettings) -> Store:
    """Return a store on the search engine at `settings.url`, even if it is unreachable now."""
    transport = SearchTransport(settings)
    # Connect now to reject a newer data format early; an unreachable engine is retried on use.
    with suppress(StoreUnavailableError):
        transport.get_connection()
    log, served_index = EventLog(transport), Index(transport, "served")
    sends_index = Index(transport, "sends", template="served")
    buffers, all_states = EventBufferIndex(transport, log), Index(transport, "states-*")
    articles = SearchArticleStore(transport)
    document_index = Index(transport, "documents")
    documents = SearchDocumentStore(document_index)
    generations = SearchGenerationStore(transport, documents)
    return Store(
        articles=articles,
        events=SearchEventStore(log, buffers, all_states, articles),
        users=SearchUserStore(
            log, buffers, all_states, [served_index, sends_index], generations, document_index
        ),
        served_lists=SearchServedListStore(served_index),
        sends=SearchServedListStore(sends_index),
        documents=documents,
        counters=SearchCounterStore(Index(transport, "counters"), "article_id"),
        partial_counters=SearchCounterStore(Index(transport, "partial-counters", "rows")),
        counter_removals=SearchCounterStore(Index(transport, "counter-removals", "rows")),
        blobs=SearchBlobStore(Index(transport, "blobs")),
        generations=generations,
        vector_search=ScriptScoreVectorSearch(generations),
        get_server_version=transport.get_server_version,
        partitions=make_partitions(settings.partitions),
    )
