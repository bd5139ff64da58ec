"""`--shift-to-now`: one time offset per installation, which makes an old log end now.

The first event log finalizes the offset. Articles imported before it use a provisional offset,
derived from the newest article, and are shifted again when the log is imported.
"""

import math
import time
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct, field, structs
from xxhash import xxh3_128_hexdigest

from indexer.store import Store
from indexer.store.collection import DocumentCollection
from newsstand.data.records import Article
from newsstand.errors import ConflictError
from newsstand.timestamps import DAY, HOUR, MAX_TIMESTAMP


class TimeOffset(Struct, frozen=True):
    """The seconds added to imported timestamps. Provisional until `is_final`."""

    seconds: int
    is_final: bool = field(name="settled")


class ProvisionalOffset(Struct, frozen=True):
    """A provisional offset, and the shifted (published_at, expires_at) of a batch by article id."""

    seconds: int
    times: dict[str, tuple[float | None, float | None]]


TIME_OFFSETS = DocumentCollection("shift", TimeOffset)
PROVISIONAL_OFFSETS = DocumentCollection("provisional-shift", ProvisionalOffset)
_OFFSET_KEY = "offset"


def get_latest_publication_time(articles: Iterable[Article]) -> float | None:
    """Return the latest `published_at` that is not in the future, or None."""
    now = time.time()
    timestamps = (article.published_at for article in articles)
    return max(
        (timestamp for timestamp in timestamps if timestamp is not None and timestamp <= now),
        default=None,
    )


def get_offset_for_articles(store: Store, latest_time: float | None) -> TimeOffset | None:
    """Return the stored offset, creating a provisional one from `latest_time` if there is none.

    Returns None if there is neither a stored offset nor a `latest_time`.
    """
    if latest_time is None:
        return TIME_OFFSETS.get(store, _OFFSET_KEY)
    return TIME_OFFSETS.update(
        store,
        _OFFSET_KEY,
        lambda stored_offset: (
            stored_offset or TimeOffset(_compute_offset_seconds(latest_time), is_final=False)
        ),
    )


def get_offset_for_events(
    store: Store, last_event_time: float, allow_future: bool = False
) -> TimeOffset:
    """Return the final offset for a log ending at `last_event_time`.

    Finalizes the offset if necessary, and re-shifts provisionally shifted articles.
    """

    def finalize_offset(stored_offset: TimeOffset | None) -> TimeOffset:
        if stored_offset and stored_offset.is_final:
            return stored_offset
        if any(
            True for _ in store.events.scan(since=last_event_time, until=last_event_time + 0.0005)
        ):
            raise ConflictError(
                "This log was imported without --shift-to-now, and stored events are immutable; "
                "import it into an empty NEWSSTAND_HOME"
            )
        return TimeOffset(_compute_offset_seconds(last_event_time), is_final=True)

    offset = TIME_OFFSETS.update(store, _OFFSET_KEY, finalize_offset)
    lead_seconds = last_event_time + offset.seconds - time.time()
    if lead_seconds > HOUR and not allow_future:
        raise ConflictError(
            "An earlier import fixed the time offset, with which this log ends "
            f"{lead_seconds / DAY:.1f} days from now; "
            "import the whole log in one command into an empty NEWSSTAND_HOME"
        )
    _reshift_provisional_articles(store, offset.seconds)
    return offset


def shift_articles(store: Store, articles: Sequence[Article], offset: TimeOffset) -> list[Article]:
    """Return the shifted articles, and record the batch if `offset` is provisional.

    `received_at` and `first_event_at` are reset, so the import time and the shifted events
    determine the age of articles without `published_at`.
    """
    shifted_articles = [
        structs.replace(_shift_article(article, offset.seconds), received_at=0, first_event_at=None)
        for article in articles
    ]
    if not offset.is_final:
        batch = ProvisionalOffset(
            offset.seconds, {article.id: _get_times(article) for article in shifted_articles}
        )
        PROVISIONAL_OFFSETS.put(store, xxh3_128_hexdigest(msgspec.json.encode(batch)), batch)
    return shifted_articles


def _reshift_provisional_articles(store: Store, seconds: int) -> None:
    for key, batch in PROVISIONAL_OFFSETS.get_many(store).items():
        # Different times mean a later edit, or that an interrupted run already shifted the article.
        store.articles.put_many(
            [
                _shift_article(article, seconds - batch.seconds)
                for article in store.articles.get_many(batch.times).values()
                if _get_times(article) == batch.times[article.id]
            ]
        )
        PROVISIONAL_OFFSETS.delete(store, key)


def _shift_article(article: Article, seconds: int) -> Article:
    published_at, expires_at = (
        None if timestamp is None else add_offset(timestamp, seconds)
        for timestamp in _get_times(article)
    )
    return structs.replace(article, published_at=published_at, expires_at=expires_at)


def add_offset(timestamp: float, seconds: int) -> float:
    """Return `timestamp + seconds`, rounded to milliseconds and clamped to the valid range."""
    return min(max(round(timestamp + seconds, 3), 0), MAX_TIMESTAMP)


def _get_times(article: Article) -> tuple[float | None, float | None]:
    return article.published_at, article.expires_at


def _compute_offset_seconds(timestamp: float) -> int:
    return math.floor(time.time() - timestamp)
