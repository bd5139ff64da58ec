"""The read side of the counters: time-decayed impressions, clicks and reads of each article."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from newsstand.counters.impression_samples import IMPRESSION_SAMPLE_DTYPE
from newsstand.numeric.arrays import FloatArray, IntArray, StructuredArray, ensure_capacity
from newsstand.numeric.jit import jit_compile
from newsstand.timestamps import DAY, HOUR, MINUTE

DECAY_TIME_CONSTANTS = {
    "5m": 5 * MINUTE,
    "20m": 20 * MINUTE,
    "1h": HOUR,
    "6h": 6 * HOUR,
    "24h": DAY,
}
"""Seconds in which a count decays by a factor of e, for each time scale."""
HOURLY_SCALE_INDEX, DAILY_SCALE_INDEX = 2, 4
"""Indices of the time scales "1h" and "24h"."""
IMPRESSIONS, CLICKS, READS, EXPECTED_CLICKS = range(4)
"""Counter types. An impression adds 1 / list_length expected clicks: those of a random choice."""
COUNTER_WINDOW_SECONDS = 7 * DAY
"""Counters rebuilt from this window of the log are within 0.1% of those from the full log."""

DECAY_RATES = 1 / np.array(list(DECAY_TIME_CONSTANTS.values()))
COVISITED_ARTICLE_COUNT = 16

_MAX_SAMPLED_ARTICLES = 10_000

PackedCounters = Mapping[str, bytes]
"""By article id: one `COUNTER_DTYPE` record, followed by `IMPRESSION_SAMPLE_DTYPE` records."""

COUNTER_DTYPE = np.dtype(
    [
        ("as_of", "<f8"),  # the timestamp that `counts` are decayed to
        ("counts", "<f8", (4, len(DECAY_TIME_CONSTANTS))),
        ("last_times", "<f8", (3,)),  # of an impression, a click and a read
        ("user_count", "<f8"),  # distinct users who read the article, weighted by trust
        ("covisited_keys", "<i8", (COVISITED_ARTICLE_COUNT,)),  # articles most often read next
        ("covisitation_counts", "<f4", (COVISITED_ARTICLE_COUNT,)),
    ]
)


@jit_compile()
def compute_decayed_counts(counters: StructuredArray, now: float) -> FloatArray:
    """Return the counts at `now`, shape (article_count, counter_type_count, scale_count)."""
    counts = np.empty((len(counters), EXPECTED_CLICKS + 1, len(DECAY_RATES)))
    for index, article in enumerate(counters):
        for scale, rate in enumerate(DECAY_RATES):
            decay = np.exp(min(article.as_of - now, 0) * rate)
            for counter_type in range(EXPECTED_CLICKS + 1):
                counts[index, counter_type, scale] = article.counts[counter_type, scale] * decay
    return counts


class CounterTable:
    """One `COUNTER_DTYPE` row per article."""

    def __init__(self) -> None:
        self.array: StructuredArray = np.zeros(0, COUNTER_DTYPE)
        self._rows: dict[str, int] = {}
        self._samples: dict[int, bytes] = {}

    def get_or_add_row(self, article_id: str) -> int:
        """Return the article's row index, appending a zeroed row if it has none."""
        row = self._rows.get(article_id)
        if row is None:
            row = len(self._rows)
            self.array = ensure_capacity(self.array, row + 1)
            self._rows[article_id] = row
        return row

    def __contains__(self, article_id: str) -> bool:
        return article_id in self._rows

    def load(self, packed: PackedCounters) -> None:
        """Overwrite the counters of the articles in `packed`, and their samples if tracked."""
        rows = [self.get_or_add_row(article_id) for article_id in packed]
        row_size = COUNTER_DTYPE.itemsize
        self.array[rows] = np.frombuffer(
            b"".join(data[:row_size] for data in packed.values()), COUNTER_DTYPE
        )
        self._samples.update(
            {
                row: data[row_size:]
                for row, data in zip(rows, packed.values(), strict=True)
                if row in self._samples
            }
        )

    def track_impression_samples(
        self, article_ids: Iterable[str], fetch_counters: Callable[[list[str]], PackedCounters]
    ) -> None:
        """Fetch these articles' impression samples, and have `load` update them from now on.

        Samples are loaded on demand because they are large and few articles are ever ranked.
        """
        if len(self._samples) > _MAX_SAMPLED_ARTICLES:
            self._samples = {}
        rows = self._rows
        if new_ids := [id for id in article_ids if id in rows and rows[id] not in self._samples]:
            packed = fetch_counters(new_ids)
            self._samples.update(
                {rows[id]: packed.get(id, b"")[COUNTER_DTYPE.itemsize :] for id in new_ids}
            )

    def get_impression_samples(self, rows: IntArray) -> tuple[StructuredArray, IntArray]:
        """Return the rows' concatenated samples, oldest first, and each row's number of them.

        They are `IMPRESSION_SAMPLE_DTYPE` records. An untracked row has none.
        """
        packed = [self._samples.get(row, b"") for row in rows.tolist()]
        samples = np.frombuffer(bytearray().join(packed), IMPRESSION_SAMPLE_DTYPE)
        return samples, np.array([len(data) // samples.itemsize for data in packed], np.int64)
