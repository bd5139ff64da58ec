"""The base class for public datasets: articles, plus splits of histories and impressions."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from msgspec import structs

from newsstand.data.records import Article, Event, EventType
from newsstand.data.schemas import compute_event_id
from newsstand.errors import InvalidInputError
from newsstand.formats.row_errors import RowErrorHandler, raise_row_error
from newsstand.timestamps import MILLISECOND


class DatasetLoader(ABC):
    """Streams a dataset directory. Times are unshifted, and `received_at` is unset."""

    log_filename: str

    def __init__(self, directory: Path, on_row_error: RowErrorHandler = raise_row_error) -> None:
        self.directory = directory
        self.on_row_error = on_row_error
        self.splits = self.find_splits(directory)
        if not self.splits:
            raise InvalidInputError(
                f"{directory} has no train/{self.log_filename}; specify the parent of train/"
            )

    @classmethod
    def find_splits(cls, directory: Path) -> list[Path]:
        """Return the training directory, then the test directory.

        Names may have a prefix, as in MINDsmall_train. The unlabeled test/ applies only if there is
        no validation/ or dev/.
        """
        if (directory / cls.log_filename).is_file():
            return [directory.resolve()]

        def find_directories(*patterns: str) -> list[Path]:
            return [
                log_path.parent
                for pattern in patterns
                for log_path in sorted(directory.glob(f"{pattern}/{cls.log_filename}"))
            ]

        test_splits = find_directories("*validation", "*dev") or find_directories("test", "*_test")
        return find_directories("*train") + test_splits

    @abstractmethod
    def read_articles(self) -> Iterator[Article]:
        """Yield each article once."""

    @abstractmethod
    def read_events(self, split: Path) -> Iterator[Event]:
        """Yield the events of `split`, unordered. Repeated events have the same id."""

    @abstractmethod
    def read_impression_times(self, split: Path) -> Iterable[float]:
        """Return impression times of `split`, including at least the first and the last."""

    @cached_property
    def time_range(self) -> tuple[float, float]:
        """The times of the first and the last impression."""
        times = {time for split in self.splits for time in self.read_impression_times(split)}
        if not times:
            raise InvalidInputError(
                f"{self.directory}: {self.log_filename} contains no valid impression"
            )
        return min(times), max(times)

    def mark_expired(self, article: Article) -> Article:
        """Return `article`, which no event references, set to expire before the log starts."""
        return structs.replace(article, expires_at=self.time_range[0] - 1)


def make_impression_events(
    user_id: str,
    time: float,
    request_id: str,
    article_ids: Iterable[str],
    clicked_ids: Iterable[str] | None,
) -> Iterator[Event]:
    """Yield an impression and, a millisecond later, its clicks.

    The impression is unordered, because both datasets shuffle their lists. If `clicked_ids` are
    unknown (None), it is a backfill event, which is ranked but never counted as not clicked.
    """
    is_unlabeled = clicked_ids is None
    yield _make_event("impression", user_id, time, tuple(article_ids), request_id, is_unlabeled)
    for article_id in dict.fromkeys(clicked_ids or ()):
        yield _make_event("click", user_id, round(time + MILLISECOND, 3), (article_id,), request_id)


def make_view_event(
    user_id: str,
    time: float,
    article_id: str,
    *,
    backfill: bool,
    dwell_seconds: float | None = None,
) -> Event:
    """Return a view event with a deterministic id."""
    return _make_event(
        "view", user_id, time, (article_id,), backfill=backfill, dwell_seconds=dwell_seconds
    )


def _make_event(
    type: EventType,
    user_id: str,
    time: float,
    article_ids: tuple[str, ...],
    request_id: str = "",
    backfill: bool = False,
    dwell_seconds: float | None = None,
) -> Event:
    id = compute_event_id(type, user_id, article_ids, time, request_id, dwell_seconds)
    ordered = type != "impression"
    # A dataset is held in memory, where its repeated ids would otherwise take most of the space.
    user_id, article_ids = sys.intern(user_id), tuple(map(sys.intern, article_ids))
    return Event(id, type, user_id, time, article_ids, request_id, dwell_seconds, ordered, backfill)
