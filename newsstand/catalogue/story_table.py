"""The story links of each catalogue row, as records that compiled code reads.

A story's articles form a linked list, newest first, which omits withdrawn and replaced rows.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from newsstand.data.records import MAX_DUPLICATE_IDS, Article, hash_article_id
from newsstand.numeric.arrays import FloatArray, IntArray, StructuredArray, ensure_capacity
from newsstand.numeric.jit import jit_compile

NO_ROW = -1

StoryRecord: TypeAlias = Any
"""One element of an array of `_RECORD_DTYPE`."""

# Strings are stored as their `hash`, which is 0 for an empty one.
_RECORD_DTYPE = np.dtype(
    [
        ("key", "i8"),
        ("published_at", "f8"),
        ("source", "i8"),
        ("publisher_story", "i8"),
        ("report_ids", "i8", (1 + MAX_DUPLICATE_IDS,)),  # padded with the first, the text id
        ("is_first", "?"),  # whether the story is named after this text
        ("is_retelling", "?"),
        ("withdrawn", "?"),
        ("story", "i4"),  # the first row that was added to the story
        ("latest_row", "i4"),  # in that row, the head of the story's list
        ("earlier_row", "i4"),
        ("retelling_count", "i4"),  # from this row to the end of the list
    ],
    align=True,
)


class StoryTable:
    """One thread may change it while others read, since the kernels hold the GIL."""

    def __init__(self) -> None:
        self.records: StructuredArray = np.zeros(0, _RECORD_DTYPE)
        self.ids: list[str] = []
        """The story id of each row."""
        self._first_rows: dict[str, int] = {}

    def append(self, articles: Sequence[Article]) -> None:
        """Append a record for each of `articles`. It joins its story's list with `link`."""
        start, end = len(self.ids), len(self.ids) + len(articles)
        self.ids += [article.effective_story_id for article in articles]
        self.records = ensure_capacity(self.records, end)
        self.records[start:end] = make_story_records(articles)
        self.records["story"][start:end] = [
            self._first_rows.setdefault(self.ids[row], row) for row in range(start, end)
        ]

    def link(self, row: int, replaced_row: int | None) -> None:
        """Insert `row` in its story's list, and remove the article's previous row from its own."""
        _replace_row(self.records, NO_ROW if replaced_row is None else replaced_row, row)

    def get_latest_rows(self, story_id: str, now: float, count: int) -> list[int]:
        """Return the story's last `count` rows that were published before `now`, newest first."""
        story = self._first_rows.get(story_id)
        return [] if story is None else list_latest_rows(self.records, story, float(now), count)

    def count_coverage(self, rows: IntArray, now: float) -> FloatArray:
        """Return `count_sources` for each of `rows`, shape (row_count,)."""
        return _count_coverage(self.records, rows, float(now))


def make_story_records(articles: Sequence[Article]) -> StructuredArray:
    """Return the records of `articles`, in no list and with `story` unset."""
    return np.array(list(map(_make_record, articles)), _RECORD_DTYPE)


def _make_record(article: Article) -> tuple[object, ...]:
    links = article.get_story_links()
    return (
        hash_article_id(article.id),
        article.effective_published_at,
        hash(article.source),
        hash(article.story_id),
        [hash(id) for id in (links.report_ids * (1 + MAX_DUPLICATE_IDS))[: 1 + MAX_DUPLICATE_IDS]],
        links.story_id == links.text_id,
        links.is_retelling,
        article.withdrawn,
        *(0, NO_ROW, NO_ROW, 0),
    )


@jit_compile()
def list_latest_rows(records: StructuredArray, story: int, now: float, count: int) -> list[int]:
    """Return the last `count` rows of `story` that were published before `now`, newest first."""
    rows, row = [], _find_latest_row(records, story, now)
    for _ in range(count):
        if row != NO_ROW:
            rows.append(row)
            row = records[row].earlier_row
    return rows


@jit_compile()
def count_sources(records: StructuredArray, row: int, now: float) -> int:
    """Return 1 + the number of other sources that reported the story of `row` before `now`."""
    latest_row = _find_latest_row(records, records[row].story, now)
    return 1 if latest_row == NO_ROW else 1 + int(records[latest_row].retelling_count)


@jit_compile()
def _count_coverage(records: StructuredArray, rows: IntArray, now: float) -> FloatArray:
    counts = np.empty(len(rows))
    for index, row in enumerate(rows):
        counts[index] = count_sources(records, row, now)
    return counts


@jit_compile(inline="always")
def _find_latest_row(records: StructuredArray, story: int, now: float) -> int:
    row: int = records[story].latest_row
    while row != NO_ROW and records[row].published_at >= now:
        row = records[row].earlier_row
    return row


@jit_compile()
def _replace_row(records: StructuredArray, old_row: int, row: int) -> None:
    if old_row != NO_ROW and not records[old_row].withdrawn:
        old = records[old_row]
        later_row, _ = _find_neighbours(records, old, -np.int64(old.is_retelling))
        _set_successor(records, old.story, later_row, old.earlier_row)
    new = records[row]
    if not new.withdrawn:
        later_row, new.earlier_row = _find_neighbours(records, new, np.int64(new.is_retelling))
        earlier_count = 0 if new.earlier_row == NO_ROW else records[new.earlier_row].retelling_count
        new.retelling_count = earlier_count + new.is_retelling
        _set_successor(records, new.story, later_row, row)


@jit_compile(inline="always")
def _find_neighbours(
    records: StructuredArray, record: StoryRecord, retelling_change: np.int64
) -> tuple[int, int]:
    """Return the last row later than `record`, and the next. Adjust the counts of all later."""
    later_row, row = NO_ROW, records[record.story].latest_row
    position = record.published_at, record.key
    while row != NO_ROW and (records[row].published_at, records[row].key) > position:
        records[row].retelling_count += retelling_change
        later_row, row = row, records[row].earlier_row
    return later_row, row


@jit_compile(inline="always")
def _set_successor(records: StructuredArray, story: int, row: int, earlier_row: int) -> None:
    if row == NO_ROW:
        records[story].latest_row = earlier_row
    else:
        records[row].earlier_row = earlier_row
