"""One interface per kind of stored data, and `Store`, which holds one implementation of each.

Writes are idempotent and durable on return, except those of served lists. Any call may raise
`StoreUnavailable`. Implementations are thread-safe and reconnect after a fork. Reads see every
completed write, except in `VectorSearch`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from newsstand.data.partitions import ALL_USERS, Partition
from newsstand.data.records import Article, Event, ServedList, StoryLinks
from newsstand.data.requests import Filters
from newsstand.models.encoding import ArticleEncoding
from newsstand.models.projection import LowRankProjection
from newsstand.numeric.arrays import FloatArray, IntArray
from newsstand.settings.feed import FeedSettings

FORMAT_VERSION = 1

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class ChangePage(Generic[T]):
    """One page of a change stream. Following the cursors yields every write at least once."""

    items: list[T]
    cursor: str
    has_more: bool
    is_restart: bool = False
    """Whether a repair invalidated the requested cursor, so that this is the first page."""


class Document(NamedTuple):
    body: bytes
    """Encoded JSON."""
    version: str


class Fence(NamedTuple):
    """Identifies one process's tenure as `writer`. A successor has a higher `token`."""

    writer: str
    token: int


class StoredUser(NamedTuple):
    state: bytes | None
    """The serialized state last written for this generation."""
    pending_events: list[Event]
    """The events that `state` does not cover, in arrival order; all events if it is None."""
    version_token: object
    """Identifies this read, for the conditional write in `UserStore.put_states`."""
    document: bytes | None = None
    """The body of the document that was requested with this user, if it exists."""


EMPTY_USER = StoredUser(None, [], None)
DocumentKey = tuple[str, str]
"""A document's kind and id."""


class StateUpdate(NamedTuple):
    user_id: str
    state: bytes
    """Covers every event of the read that returned `version_token`."""
    version_token: object
    read_count: int = 0
    """Indexed for dashboards only."""


class RecordCounts(NamedTuple):
    articles: int
    events: int
    served_lists: int


class Repair(NamedTuple):
    path: Path
    incomplete_tables: list[str]
    """The tables that had unreadable rows, which are now missing."""


class SearchScope(NamedTuple):
    """Selects the articles that are live at `now`, are not withdrawn, and pass `filters`."""

    generation: str
    now: float
    feed_settings: FeedSettings
    filters: Filters


class ChangeStream(ABC, Generic[T]):
    """Records that can be read incrementally, by cursor."""

    @abstractmethod
    def get_changes(self, cursor: str, limit: int) -> ChangePage[T]:
        """Return the current form of the records written after `cursor`; "" is the start."""

    @abstractmethod
    def get_latest_cursor(self) -> str:
        """Return a cursor that precedes every later write."""


class ArticleStore(ChangeStream[Article]):
    @abstractmethod
    def put_many(self, articles: Sequence[Article], *, is_live: bool = False) -> int:
        """Merge each article with its stored version. Return how many were new or changed.

        `is_live` means that they are being published now, so that stored events, such as previews
        of a draft, do not date them.
        """

    @abstractmethod
    def set_withdrawn(self, article_id: str, withdrawn: bool) -> bool:
        """Withdraw or restore an article. Return whether it exists."""

    @abstractmethod
    def set_story_links(self, linked: Sequence[tuple[Article, StoryLinks]]) -> None:
        """Store each article's links, unless the article has a later revision by now."""

    @abstractmethod
    def get_by_story(self, story_id: str, limit: int) -> list[Article]:
        """Return a story's `limit` newest articles. A search engine lags by up to five seconds."""

    @abstractmethod
    def get_many(self, ids: Collection[str]) -> dict[str, Article]:
        """Return the articles by id, omitting unknown ids."""

    @abstractmethod
    def scan(self, since: float | None = None) -> Iterator[Article]:
        """Yield all articles, or those published or expiring at `since` or later, oldest first."""

    @abstractmethod
    def search(
        self, text: str, limit: int, offset: int = 0, *, withdrawn_only: bool = False
    ) -> list[Article]:
        """Return the matches of `ArticleQuery.parse(text)`, newest first. "" matches all."""

    @abstractmethod
    def update_search_index(self) -> None:
        """Index the articles that an earlier version stored, without changing their revision."""

    @abstractmethod
    def search_by_words(
        self, weights_by_word: Mapping[str, float], filters: Filters, now: float, limit: int
    ) -> list[Article]:
        """Return the articles whose title or lead best matches the words, of any age.

        They are public at `now` and pass `filters`. The words are from `split_search_words`.
        A search engine lags by up to five seconds.
        """

    @abstractmethod
    def count(self) -> int:
        """Return the number of articles."""


class EventStore(ChangeStream[Event]):
    @abstractmethod
    def add_many(self, events: Sequence[Event], *, is_live: bool = False) -> int:
        """Store the events whose id is new, and return their number.

        Also sets `first_event_at` on undated articles, whether they are stored before or after.
        Only events that were received long after their time do so: see `FirstEventTimeCache`.
        With `is_live`, none does, and nothing but the events is stored for an unknown id.
        """

    @abstractmethod
    def replace_many(self, events: Sequence[Event], *, is_live: bool = False) -> None:
        """Give stored events the `article_ids` of `events`, as new writes. See `add_many`."""

    @abstractmethod
    def get_latest(self, limit: int) -> list[Event]:
        """Return the `limit` events with the latest times; at most 10,000."""

    @abstractmethod
    def get_many(self, ids: Collection[str]) -> dict[str, Event]:
        """Return the events by id, omitting unknown ids."""

    @abstractmethod
    def get_by_user(self, user_ids: Collection[str]) -> dict[str, list[Event]]:
        """Return each user's events sorted by time and id, omitting users with no events."""

    @abstractmethod
    def scan(
        self,
        since: float = 0,
        until: float | None = None,
        partitions: Collection[Partition] = (ALL_USERS,),
    ) -> Iterator[Event]:
        """Yield the events of `partitions` with `since <= time < until`, sorted by time and id."""

    @abstractmethod
    def get_time_range(self) -> tuple[float, float] | None:
        """Return the earliest and the latest event time, or None if there are no events."""

    @abstractmethod
    def get_partition_changes(
        self, cursors: Mapping[Partition, str], limit: int, until: str = ""
    ) -> dict[Partition, ChangePage[Event]]:
        """Return each partition's next page of up to `limit` events. Any cursor suits any one.

        The stream ends at the cursor `until`, if that is given.
        """

    @abstractmethod
    def get_user_changes(
        self, cursors: Mapping[Partition, str], limit: int
    ) -> dict[Partition, ChangePage[str]]:
        """Return the pages of `get_partition_changes`, with each event reduced to its user id."""

    @abstractmethod
    def get_active_users(self, since: float, partition: Partition = ALL_USERS) -> list[str]:
        """Return the users with an event at `since` or later, in the order fastest to load."""

    @abstractmethod
    def get_users_by_article(self, article_ids: Collection[str]) -> set[str]:
        """Return the users with a view, click or dislike of any of `article_ids`."""

    @abstractmethod
    def delete_expired(self, received_before: float) -> int:
        """Delete old events and the states of users left with none. Return the event count."""

    @abstractmethod
    def count(self) -> int:
        """Return the number of events."""


class UserStore(ABC):
    """User states, and the operations that span all of a user's data."""

    @abstractmethod
    def load_states(
        self,
        generation: str,
        user_ids: Collection[str],
        document_keys: Mapping[str, DocumentKey] = {},
    ) -> dict[str, StoredUser]:
        """Return each user's state, pending events and document, in one round trip.

        `document_keys` is by user id. Users with neither events nor a document are omitted.
        """

    @abstractmethod
    def put_states(self, generation: str, updates: Sequence[StateUpdate]) -> list[str]:
        """Write each state unless its user was updated, reassigned or deleted since the read.

        Return the ids of the users whose state was not written.
        """

    @abstractmethod
    def reassign(self, user_id: str, target_user_id: str) -> None:
        """Transfer a user's events and served lists to `target_user_id`, as new writes."""

    @abstractmethod
    def delete(self, user_id: str, until: float = math.inf) -> None:
        """Delete a user's states, and their events, served lists and sends with `time <= until`."""


class ServedListStore(ABC):
    """A log with its own retention period. A power failure may lose its latest entries."""

    @abstractmethod
    def add_many(self, served_lists: Sequence[ServedList]) -> None:
        """Append `served_lists` to the log."""

    @abstractmethod
    def scan(self, since: float = 0, user_id: str | None = None) -> Iterator[ServedList]:
        """Yield the lists served at `since` or later, to `user_id` if given, sorted by time."""

    @abstractmethod
    def get_by_users(self, user_ids: Collection[str]) -> list[ServedList]:
        """Return the lists of all of `user_ids` from one read, sorted by time."""

    @abstractmethod
    def trim(self, before: float, max_count: int) -> None:
        """Delete the lists older than `before`, and the oldest in excess of `max_count`."""

    @abstractmethod
    def count(self) -> int:
        """Return the number of served lists."""


class DocumentStore(ABC):
    """Small versioned JSON documents: API keys, rules, experiments, erasures, leases, pointers."""

    @abstractmethod
    def get_many(self, kind: str, ids: Collection[str] | None = None) -> dict[str, Document]:
        """Return the documents of `kind` by id; all of them if `ids` is None."""

    @abstractmethod
    def get_page(self, kind: str, before_id: str, limit: int) -> list[tuple[str, bytes]]:
        """Return (id, body) pairs by descending id, below `before_id` unless that is empty."""

    @abstractmethod
    def put(self, kind: str, id: str, body: bytes, version: str | None = None) -> bool:
        """Write a document, and return whether it was written.

        If `version` is given, the stored version must equal it; "" requires that there is none.
        """

    @abstractmethod
    def add_many(self, kind: str, bodies: Mapping[str, bytes]) -> None:
        """Write the documents whose id is new, in one batch."""

    @abstractmethod
    def delete(self, kind: str, id: str) -> None:
        """Delete a document if it exists."""

    @abstractmethod
    def get_kinds(self) -> set[str]:
        """Return the kinds that have at least one document."""


class CounterStore(ChangeStream[tuple[str, bytes]]):
    """Opaque rows by key."""

    @abstractmethod
    def get_changes(
        self, cursor: str, limit: int, groups: Collection[str] = ()
    ) -> ChangePage[tuple[str, bytes]]:
        """Return (key, row) pairs; with `groups`, only those whose key's first word is in it."""

    @abstractmethod
    def put_many(self, rows: Mapping[str, bytes], fence: Fence | None = None) -> None:
        """Insert or replace `rows`. A row that a successor of `fence` has written is retained."""

    @abstractmethod
    def get_many(self, keys: Collection[str]) -> dict[str, bytes]:
        """Return the rows by key, omitting keys that have none."""

    @abstractmethod
    def delete_expired(self, written_before: float) -> None:
        """Delete the rows last written before `written_before`."""


class BlobStore(ABC):
    """Large values of derived data, by name."""

    @abstractmethod
    def put(self, name: str, version: int, data: bytes) -> None:
        """Replace a value atomically, unless a higher `version` is stored."""

    @abstractmethod
    def get(self, name: str) -> bytes | None:
        """Return a value, or None if it is missing or incomplete."""

    @abstractmethod
    def get_names(self) -> set[str]:
        """Return the names that have any data."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Delete a value if it exists."""


class GenerationStore(ABC):
    """The lifecycle of each generation's derived data, and its article encodings."""

    @abstractmethod
    def create(
        self, generation: str, dimensions: int, projection: LowRankProjection | None = None
    ) -> None:
        """Create storage for encodings and states. `dimensions` is 0 if it is untrained."""

    @abstractmethod
    def update_aliases(self, generation: str) -> None:
        """Point the index aliases that dashboards use at `generation`."""

    @abstractmethod
    def drop(self, generation: str) -> None:
        """Delete the generation's encodings and states. Later reads return none."""

    @abstractmethod
    def put_encodings(
        self,
        generation: str,
        encoded: Sequence[tuple[Article, ArticleEncoding]],
        projection: LowRankProjection | None = None,
    ) -> None:
        """Write each encoding unless one from a later revision of its article is stored.

        `projection` is the generation's, as passed to `create`, for `VectorSearch` to shortlist by.
        """

    @abstractmethod
    def get_encodings(self, generation: str, ids: Collection[str]) -> dict[str, ArticleEncoding]:
        """Return the encodings by article id, omitting articles that have none."""


class VectorSearch(ABC):
    """Inner-product top-k search in the backend. Its index may lag by a second."""

    @abstractmethod
    def search_by_vector(
        self,
        scope: SearchScope,
        vector: FloatArray,
        limit: int,
        projection: LowRankProjection | None = None,
        cells: IntArray | None = None,
    ) -> list[tuple[str, float]]:
        """Return (article id, inner product with `vector`) pairs, highest first.

        With the generation's `projection`, only a shortlist of `scope` may be scored exactly.
        It is drawn from `cells` of the projection's quantizer, or from all if that is None.
        """

    @abstractmethod
    def search_by_words(
        self, scope: SearchScope, words: IntArray, weights: FloatArray, limit: int
    ) -> list[tuple[str, float]]:
        """Return (article id, inner product) pairs for a sparse vector, highest first.

        `words` holds vocabulary indices and `weights` their signed values; both have shape (n,).
        """


class StoreFiles(ABC):
    """The files of a store that has no server to maintain them.

    Once any process finds a file damaged, all writes to it raise `StoreDamagedError`.
    """

    @abstractmethod
    def require_undamaged(self) -> None:
        """Raise `StoreDamagedError` if source data is known to be damaged. This reads no data."""

    @abstractmethod
    def find_damage(self) -> list[str]:
        """Read every file in full, and return an error message for each damaged one."""

    @abstractmethod
    def repair(self, *, include_source_data: bool = False) -> list[Repair]:
        """Rebuild the files known to be damaged from their readable rows.

        Derived data is discarded instead. That restarts every change stream, so that the
        background jobs derive it again.
        """

    @abstractmethod
    def purge_deleted(self) -> bool:
        """Remove every copy of deleted rows from the files. Return False if it must be retried."""


@dataclass(frozen=True, eq=False)
class Store:
    """One backend's implementation of each interface."""

    articles: ArticleStore
    events: EventStore
    users: UserStore
    served_lists: ServedListStore
    sends: ServedListStore
    """The lists that were sent, as by email. Training never reads them."""
    documents: DocumentStore
    counters: CounterStore
    """Each article's popularity counters, by article id."""
    partial_counters: CounterStore
    """Each partition's terms of `counters`, if there are several partitions."""
    counter_removals: CounterStore
    """The erased and merged users that aggregators must remove."""
    blobs: BlobStore
    generations: GenerationStore
    vector_search: VectorSearch | None
    """None if the backend cannot compute inner products."""
    get_server_version: Callable[[], str]
    """Returns the server's name and version. Raises `StoreUnavailable` if it is unsupported."""
    files: StoreFiles | None = None
    """None if a server owns the files."""
    partitions: tuple[Partition, ...] = (ALL_USERS,)
    """The division of the users among which background work is shared."""

    def count_records(self) -> RecordCounts:
        """Return the numbers of articles, events and served lists."""
        return RecordCounts(self.articles.count(), self.events.count(), self.served_lists.count())
