"""The articles that are eligible for a feed at one timestamp."""

import weakref
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from newsstand.catalogue.catalogue import Catalogue
from newsstand.counters.table import (
    DAILY_SCALE_INDEX,
    DECAY_RATES,
    HOURLY_SCALE_INDEX,
    IMPRESSIONS,
    READS,
)
from newsstand.data.requests import Filters
from newsstand.numeric.arrays import BoolArray, FloatArray, IntArray, StructuredArray, top_k_sorted
from newsstand.numeric.jit import jit_compile
from newsstand.timestamps import DAY

POOL_TTL_SECONDS = 1.0

_MAX_CACHED_FILTERS = 64
_MAX_ROWS_PER_TOPIC = 8
_MIN_INHERITING_FRACTION = 0.9
"""A pool with this much of its parent derives its topic index and cell sizes from the parent's."""
_PARENT_COUNT_FACTOR = 4
_TRENDING_IMPRESSION_WEIGHT = 0.1


class CandidatePool:
    """Eligible catalogue rows. Top-k lists are computed lazily and shared between requests."""

    def __init__(
        self,
        catalogue: Catalogue,
        now: float,
        mask: BoolArray,
        filters: Filters,
        parent: "CandidatePool | None" = None,
        *,
        is_live: bool = True,
    ) -> None:
        """`parent` is a pool that contains this one, and whose top-k lists it may reuse."""
        self.catalogue, self.now, self.filters, self.is_live = catalogue, now, filters, is_live
        self.mask = mask
        """Whether each catalogue row is in the pool. Later rows are not."""
        self._size = int(np.count_nonzero(mask))
        self.unfiltered_size = len(self if parent is None else parent)
        # A weak reference, so that reference counting frees a pool and its filtered pools.
        self._get_parent = weakref.ref(parent) if parent is not None else lambda: None
        self._top_rows: dict[tuple[Callable[..., FloatArray], int], list[int]] = {}
        self._decayed_counts: dict[int, FloatArray] = {}
        self._filtered_pools: dict[Filters, CandidatePool] = {}

    @classmethod
    def from_catalogue(cls, catalogue: Catalogue, now: float) -> "CandidatePool":
        """Return the pool of the articles that are live at `now`."""
        mask = _compute_time_mask(catalogue.columns[: len(catalogue)], float(now), True)
        return cls(catalogue, now, mask, Filters())

    def __len__(self) -> int:
        return self._size

    @cached_property
    def rows(self) -> IntArray:
        """Return the catalogue rows in ascending order, shape (pool_size,)."""
        return np.flatnonzero(self.mask)

    def renew(self, now: float, ttl_seconds: float = POOL_TTL_SECONDS) -> "CandidatePool":
        """Return this unfiltered pool, or a new one if it has expired or lacks new rows."""
        if abs(now - self.now) < ttl_seconds and len(self.mask) == len(self.catalogue):
            return self
        return CandidatePool.from_catalogue(self.catalogue, now)

    def intersect_rows(self, rows: Iterable[int | None]) -> list[int]:
        """Return those of `rows` that are in the pool, in input order."""
        mask = self.mask.data
        return [row for row in rows if row is not None and row < len(mask) and mask[row]]

    def filter(self, filters: Filters) -> "CandidatePool":
        """Return the part of this unfiltered pool that matches `filters`."""
        if filters == self.filters:
            return self
        pool = self._filtered_pools.get(filters)
        if pool is None:
            mask = self._apply_filters(self.mask, filters)
            pool = CandidatePool(self.catalogue, self.now, mask, filters, self)
            # Each user's mutes are another filter, which must not keep a common one uncached.
            if len(self._filtered_pools) >= _MAX_CACHED_FILTERS:
                self._filtered_pools.clear()
            self._filtered_pools[filters] = pool
        return pool

    @cached_property
    def backfill_pool(self) -> "CandidatePool":
        """Return the pool of the articles that are past their lifetime but still usable."""
        mask = _compute_time_mask(self.catalogue.columns[: len(self.mask)], float(self.now), False)
        mask = self._apply_filters(mask, self.filters)
        return CandidatePool(self.catalogue, self.now, mask, self.filters, is_live=False)

    @cached_property
    def ages(self) -> FloatArray:
        """Return the seconds since publication, shape (pool_size,)."""
        return np.asarray(self.now - self.catalogue.columns["published_at"][self.rows])

    @cached_property
    def evergreen_rows(self) -> IntArray:
        """Return the live rows that are older than the default lifetime."""
        if parent := self._get_parent():
            return np.asarray(parent.evergreen_rows[self.mask[parent.evergreen_rows]])
        return np.asarray(
            self.rows[self.is_live & (self.ages > self.catalogue.settings.get_lifetime())]
        )

    @cached_property
    def topic_index(self) -> IntArray:
        """Return each topic's rows with the most reads for their age, padded with -1.

        The shape is (topic_count, rows_per_topic). An article is under its likeliest topic.
        """
        if parent := self._get_similar_parent():
            return np.where(self.mask[parent.topic_index], parent.topic_index, -1)
        codes, model = self.catalogue.get_topic_codes(), self.catalogue.generation.topic_model
        assert model, "the generation has no topic model"
        priorities = (1 + self.get_decayed_counts(HOURLY_SCALE_INDEX)) / (DAY + self.ages)
        return _build_topic_index(codes, self.rows, priorities, len(model.prior))

    @cached_property
    def main_topics(self) -> IntArray:
        """Return each row's likeliest topic, shape (pool_size,)."""
        return np.asarray(self.catalogue.get_topic_codes()["topics"][self.rows, 0])

    @cached_property
    def cell_sizes(self) -> IntArray:
        """Return about how many rows are in each cell of the projection, shape (cell_count,)."""
        if parent := self._get_similar_parent():
            return parent.cell_sizes
        assert self.catalogue.projection_table, "the generation has no projection"
        return self.catalogue.projection_table.count_by_cell(self.rows)

    def get_newest_rows(self, count: int) -> list[int]:
        """Return the `count` most recently published rows, newest first."""
        return self._get_top_rows(_score_newest, count)

    def get_trending_rows(self, count: int) -> list[int]:
        """Return the `count` most read rows at the 1-hour time scale; ties go to the newer."""
        return self._get_top_rows(_score_trending, count)

    def get_cold_start_rows(self, count: int) -> list[int]:
        """Return the `count` rows with the lowest sum of reads, impressions and age in days."""
        return self._get_top_rows(_score_cold_start, count)

    def get_decayed_counts(self, scale: int, impression_weight: float = 0.0) -> FloatArray:
        """Return reads + `impression_weight` * impressions at `scale`, shape (pool_size,)."""
        if scale not in self._decayed_counts:
            columns, table = self.catalogue.columns, self.catalogue.counters.array
            self._decayed_counts[scale] = _compute_decayed_counts(
                columns, table, self.rows, float(self.now), scale
            )
        reads, impressions = self._decayed_counts[scale]
        return np.asarray(reads + impression_weight * impressions)

    def _get_similar_parent(self) -> "CandidatePool | None":
        parent = self._get_parent()
        return parent if parent and len(self) > _MIN_INHERITING_FRACTION * len(parent) else None

    def _apply_filters(self, mask: BoolArray, filters: Filters) -> BoolArray:
        if filters.max_age_hours is not None:
            published_at = self.catalogue.columns["published_at"][: len(mask)]
            mask = mask & (published_at >= filters.get_min_published_at(self.now))
        for selector in filters.selectors:
            mask = mask & self.catalogue.label_index.compute_mask(selector, len(mask))
        return mask

    def _get_top_rows(
        self, compute_scores: Callable[["CandidatePool"], FloatArray], count: int
    ) -> list[int]:
        """Each user's mutes make another pool, which must not cost a pass over all articles."""
        if (rows := self._top_rows.get((compute_scores, count))) is None:
            rows = []
            if (parent := self._get_parent()) and _PARENT_COUNT_FACTOR * len(self) > len(parent):
                parent_rows = parent._get_top_rows(compute_scores, _PARENT_COUNT_FACTOR * count)
                rows = self.intersect_rows(parent_rows)[:count]
            if len(rows) < count:
                rows = self.rows[top_k_sorted(compute_scores(self), count)].tolist()
            self._top_rows[compute_scores, count] = rows
        return rows


def _score_newest(pool: CandidatePool) -> FloatArray:
    return -pool.ages


def _score_trending(pool: CandidatePool) -> FloatArray:
    counts = pool.get_decayed_counts(HOURLY_SCALE_INDEX, _TRENDING_IMPRESSION_WEIGHT)
    return counts - 1e-12 * pool.ages


def _score_cold_start(pool: CandidatePool) -> FloatArray:
    return -pool.get_decayed_counts(DAILY_SCALE_INDEX, 1.0) - pool.ages / DAY


@jit_compile(nogil=True)
def _compute_time_mask(columns: StructuredArray, now: float, is_live: bool) -> BoolArray:
    mask = np.empty(len(columns), np.bool_)
    for row in range(len(columns)):
        article = columns[row]
        mask[row] = (
            article.published_at < now < article.usable_until
            and (article.live_until > now) == is_live
        )
    return mask


@jit_compile(nogil=True)
def _compute_decayed_counts(
    columns: StructuredArray, table: StructuredArray, rows: IntArray, now: float, scale: int
) -> FloatArray:
    """Return the reads and the impressions, shape (2, row_count)."""
    counts = np.zeros((2, len(rows)))
    for index, row in enumerate(rows):
        counters = table[columns[row].counter_row]
        if counters.as_of:
            decay = np.exp(min(counters.as_of - now, 0) * DECAY_RATES[scale])
            counts[0, index] = counters.counts[READS, scale] * decay
            counts[1, index] = counters.counts[IMPRESSIONS, scale] * decay
    return counts


@jit_compile(nogil=True)
def _build_topic_index(
    codes: StructuredArray, rows: IntArray, priorities: FloatArray, topic_count: int
) -> IntArray:
    """Keep each topic's top rows by insertion, which is linear in the pool's size."""
    top_rows = np.full((topic_count, _MAX_ROWS_PER_TOPIC), -1)
    top_priorities = np.zeros(top_rows.shape)
    # Newest first, so that most rows are rejected by one comparison.
    for index in range(len(rows) - 1, -1, -1):
        topic, rank = codes[rows[index]].topics[0], _MAX_ROWS_PER_TOPIC - 1
        if codes[rows[index]].weights[0] and priorities[index] > top_priorities[topic, rank]:
            while rank and priorities[index] > top_priorities[topic, rank - 1]:
                top_rows[topic, rank] = top_rows[topic, rank - 1]
                top_priorities[topic, rank] = top_priorities[topic, rank - 1]
                rank -= 1
            top_rows[topic, rank], top_priorities[topic, rank] = rows[index], priorities[index]
    return top_rows
