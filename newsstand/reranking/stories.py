"""De-duplication by story links: a duplicate is omitted, and a repeated story is deferred."""

from array import array
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from newsstand.catalogue import CandidatePool, Catalogue
from newsstand.catalogue.story_table import NO_ROW, count_sources, list_latest_rows
from newsstand.numeric.arrays import BoolArray, StructuredArray
from newsstand.numeric.jit import jit_compile
from newsstand.reranking.deduplication import Deduplicator, SkippedItem, SkipReason
from newsstand.reranking.similarity import DuplicateIndex, make_duplicate_index
from newsstand.reranking.story_rules import is_development, is_duplicate, is_own, is_superseding
from newsstand.text.hashed_tfidf import LEXICAL_TERM_COUNT
from newsstand.users.profile import UserProfile

_MAX_DEVELOPMENT_CANDIDATES = 6
# Clustering misses some angles of a much-reported story, so its articles defer similar ones too.
_MIN_MAJOR_STORY_COVERAGE, _MIN_KEY_TERM_WEIGHT = 4, 0.3

_REASONS: tuple[SkipReason, ...] = "duplicate", "same_story", "similar"
_DUPLICATE, _SAME_STORY, _SIMILAR = range(3)

_SeenRows: TypeAlias = tuple[Sequence[int], int, int, int]
"""The rows disliked, read, shown elsewhere and on this page, and where the last three start."""


class StoryDeduplicator(Deduplicator):
    """Compares candidates with the shown articles, and with all that the user read or disliked."""

    def __init__(
        self,
        catalogue: Catalogue,
        now: float,
        shown_keys: Iterable[int],
        profile: UserProfile,
    ) -> None:
        self._rows, ends = array("q"), []
        for keys in profile.recent_dislikes, profile.read_times, shown_keys:
            self._rows.extend(catalogue.get_known_rows(keys))
            ends.append(len(self._rows))
        self._seen: _SeenRows = self._rows, ends[0], ends[1], ends[2]
        # The kernels check no bounds, and these arrays may lack the rows added after this count.
        self._row_count, self._now = len(catalogue), float(now)
        self._records, self._index = catalogue.stories.records, make_duplicate_index(catalogue)

    def add(self, row: int) -> None:
        self._rows.append(row)

    def find_conflict(self, row: int) -> SkippedItem | None:
        other_row, reason = _find_conflict(self._records, self._index, self._seen, row, self._now)
        return None if other_row == NO_ROW else SkippedItem(row, other_row, _REASONS[reason])

    def filter_updates(self, rows: list[int]) -> list[int]:
        return _filter_updates(self._records, self._seen, array("q", rows))

    def find_developments(self, row: int, pool: CandidatePool) -> list[int]:
        if row >= self._row_count:
            return []
        return _find_developments(self._records, self._index, pool.mask, row, self._now)


@jit_compile()
def _find_conflict(
    records: StructuredArray, index: DuplicateIndex, seen: _SeenRows, row: int, now: float
) -> tuple[int, int]:
    """Return the seen row that `row` conflicts with, or `NO_ROW`, and the reason."""
    seen_rows, _, shown_start, page_start = seen
    article, shown_row, read_row = records[row], NO_ROW, NO_ROW
    for position in range(len(seen_rows)):
        other_row = seen_rows[position]
        other = records[other_row]
        # A withdrawn report must not hide its correction.
        if other.withdrawn or other.published_at > now:
            continue
        if is_duplicate(article, other):
            return other_row, _DUPLICATE
        if other.story != article.story or shown_row != NO_ROW:
            continue
        if position < shown_start:
            read_row = other_row
        # A report that is pinned, excluded or on an earlier page must not hide its own update.
        elif position >= page_start or not (
            is_own(article, other) and is_superseding(records, index, row, other_row)
        ):
            shown_row = other_row
    if shown_row != NO_ROW:
        return shown_row, _SAME_STORY
    if read_row != NO_ROW and not _is_update(records, seen, row):
        return read_row, _SAME_STORY
    for position in range(page_start, len(seen_rows)):
        other_row = seen_rows[position]
        if (
            _shares_key_term(index[0], row, other_row)
            and count_sources(records, other_row, now) >= _MIN_MAJOR_STORY_COVERAGE
        ):
            return other_row, _SIMILAR
    return NO_ROW, _SIMILAR


@jit_compile()
def _shares_key_term(lexical_vectors: StructuredArray, row: int, other_row: int) -> bool:
    """Return whether one term makes up much of both vectors, whose weights are descending."""
    first, second = lexical_vectors[row], lexical_vectors[other_row]
    for index in range(LEXICAL_TERM_COUNT):
        if first.weights[index] <= _MIN_KEY_TERM_WEIGHT:
            break
        for other_index in range(LEXICAL_TERM_COUNT):
            if second.weights[other_index] <= _MIN_KEY_TERM_WEIGHT:
                break
            if first.terms[index] == second.terms[other_index]:
                return True
    return False


@jit_compile()
def _is_update(records: StructuredArray, seen: _SeenRows, row: int) -> bool:
    """Return whether `row` develops the latest read of its story, none of which was disliked."""
    seen_rows, read_start, shown_start, _ = seen
    latest_row = NO_ROW
    for position in range(shown_start):
        other = records[seen_rows[position]]
        if other.story == records[row].story:
            if position < read_start:
                return False
            if latest_row == NO_ROW or other.published_at > records[latest_row].published_at:
                latest_row = seen_rows[position]
    return latest_row != NO_ROW and is_development(records[row], records[latest_row])


@jit_compile()
def _filter_updates(records: StructuredArray, seen: _SeenRows, rows: Sequence[int]) -> list[int]:
    return [row for row in rows if _is_update(records, seen, row)]


@jit_compile()
def _find_developments(
    records: StructuredArray, index: DuplicateIndex, pool_mask: BoolArray, row: int, now: float
) -> list[int]:
    story = records[row].story
    return [
        later_row
        for later_row in list_latest_rows(records, story, now, _MAX_DEVELOPMENT_CANDIDATES)
        if later_row < len(pool_mask)
        and pool_mask[later_row]
        and is_superseding(records, index, later_row, row)
    ]
