"""Filling a page from ranked candidates, with no story twice and within the caps."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from newsstand.catalogue import Catalogue
from newsstand.data.requests import Caps, FeedRequest
from newsstand.reranking.caps import CapCounter
from newsstand.reranking.deduplication import (
    CosineDeduplicator,
    Deduplicator,
    SkippedItem,
    SkipReason,
)
from newsstand.reranking.stories import StoryDeduplicator
from newsstand.timestamps import DAY
from newsstand.users.profile import UserProfile

_RECENT_READ_WINDOW_SECONDS = DAY


class ScoredItem(NamedTuple):
    row: int
    """In the catalogue."""
    score: float


class PageBuilder:
    """Selects up to `size` items. `find_development` returns the row that supersedes a row.

    With `shown_story_ids`, the page is left short instead of repeating those stories or its own.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        size: int,
        deduplicator: Deduplicator,
        caps: Caps,
        find_development: Callable[[int], int | None] = lambda _: None,
        shown_story_ids: Collection[str] | None = None,
    ) -> None:
        self.items: list[ScoredItem] = []
        self.skipped: dict[int, SkippedItem] = {}
        self.superseding_rows: list[int] = []
        self.rows_promoted_by_caps: list[int] = []
        """The items added after a cap excluded a higher-ranked article."""
        self._has_capped = False
        self._catalogue, self._size = catalogue, size
        self._caps = CapCounter(catalogue, caps) if caps else None
        self._deduplicator, self._find_development = deduplicator, find_development
        self._added_rows: set[int] = set()
        self._story_ids = None if shown_story_ids is None else set(shown_story_ids)
        self._deferred_items: dict[SkipReason, list[ScoredItem]] = defaultdict(list)

    @property
    def remaining_capacity(self) -> int:
        """The number of items that the page still needs."""
        return self._size - len(self.items)

    @property
    def deferred_count(self) -> int:
        """The number of rows that wait for `add_deferred`."""
        return sum(map(len, self._deferred_items.values()))

    def add_ranked(self, rows: Iterable[int], scores: Sequence[float]) -> None:
        """Add `rows` in order until the page is full, deferring those that repeat a story."""
        for row, score in zip(rows, scores, strict=True):
            if len(self.items) == self._size:
                break
            if not self._has_room_for(row):
                continue
            if conflict := self._deduplicator.find_conflict(row):
                self._skip(conflict, score)
            elif (later := self._find_development(row)) is not None and self._is_admissible(later):
                self._skip(SkippedItem(row, later, "superseded"), score)
                self._append(later, score)
                self.superseding_rows.append(later)
            else:
                self._append(row, score)

    def add_deferred(self, reason: SkipReason) -> None:
        """Fill the page with the rows that were deferred for `reason`."""
        for row, score in self._deferred_items.pop(reason, ()):
            if self.remaining_capacity and self._is_admissible(row):
                self._append(row, min([score, *(item.score for item in self.items[-1:])]))

    def filter_uncapped(self, rows: list[int]) -> list[int]:
        """Return the `rows` that would exceed no cap."""
        return [row for row in rows if not self._caps.is_capped(row)] if self._caps else rows

    def _has_room_for(self, row: int) -> bool:
        """Return whether `row` is new to the page and within the caps."""
        if row in self._added_rows:
            return False
        is_capped = self._caps is not None and self._caps.is_capped(row)
        self._has_capped |= is_capped
        return not is_capped

    def _is_admissible(self, row: int) -> bool:
        """Return whether the page has room for `row`, and it is no duplicate."""
        if not self._has_room_for(row):
            return False
        if (conflict := self._deduplicator.find_conflict(row)) and conflict.reason == "duplicate":
            self.skipped[row] = conflict
            return False
        return True

    def _skip(self, skipped: SkippedItem, score: float) -> None:
        self.skipped[skipped.row] = skipped
        if skipped.reason != "duplicate":
            self._deferred_items[skipped.reason].append(ScoredItem(skipped.row, score))

    def _append(self, row: int, score: float) -> None:
        if self._story_ids is not None:
            if (story_id := self._catalogue.stories.ids[row]) in self._story_ids:
                return
            self._story_ids.add(story_id)
        self.items.append(ScoredItem(row, score))
        self.skipped.pop(row, None)
        self._added_rows.add(row)
        self._deduplicator.add(row)
        if self._caps:
            self._caps.add(row)
            if self._has_capped:
                self.rows_promoted_by_caps.append(row)


def create_deduplicator(
    catalogue: Catalogue, profile: UserProfile, request: FeedRequest
) -> Deduplicator:
    """Return the de-duplicator that the policy, the settings or the generation's preset select."""
    policy, now = request.policy, request.now
    threshold = (
        (policy.duplicate_threshold or catalogue.duplicate_threshold) if policy.deduplicate else 1
    )
    if threshold is None:
        return StoryDeduplicator(catalogue, now, request.context_keys, profile)
    recent_keys = [
        key
        for key in profile.recent_reads
        if now - profile.read_times[key] < _RECENT_READ_WINDOW_SECONDS
    ]
    recent_rows = catalogue.get_recent_rows(recent_keys + profile.recent_dislikes, now)
    shown_keys = [*(catalogue.keys[row] for row in recent_rows), *request.context_keys]
    return CosineDeduplicator(catalogue, threshold, catalogue.get_published_rows(shown_keys, now))
