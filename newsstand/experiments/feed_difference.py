"""How much the feeds of different users differ, from consecutive pairs of served lists."""

from collections.abc import Iterable

from msgspec import Struct

from newsstand.data.records import ServedList
from newsstand.timestamps import HOUR

COMPARED_ARTICLE_COUNT = 10
MAX_PAIR_INTERVAL_SECONDS = HOUR

_FEED_STRATEGIES = ("personal", "popular", "fallback")
_MAX_SURFACES = 1000


class FeedDifference(Struct, frozen=True):
    """A histogram of pairs of first pages, served to two users on one surface within an hour."""

    pair_counts: list[int]
    """Index `n` counts the pairs that differ in `n` of their first ten articles."""

    @property
    def mean(self) -> float | None:
        """The mean number of differing articles out of ten, or None if there is no pair."""
        pair_count = sum(self.pair_counts)
        weighted_sum = sum(index * count for index, count in enumerate(self.pair_counts))
        return weighted_sum / pair_count if pair_count else None


def measure_feed_difference(served_lists: Iterable[ServedList]) -> FeedDifference:
    """Compare each first page in the time-ordered `served_lists` with its surface's previous one.

    Consecutive pages drew on nearly the same articles, so the news cycle adds little difference.
    A pair of shorter pages is scaled to ten articles.
    """
    pair_counts, latest_by_surface = [0] * (COMPARED_ARTICLE_COUNT + 1), dict[str, ServedList]()
    for served in served_lists:
        # Position 1 is the first article's if an ad slot precedes it.
        is_first_page = served.positions and served.positions[0] <= 1
        if not (is_first_page and served.strategy in _FEED_STRATEGIES):
            continue
        previous = latest_by_surface.get(served.surface)
        if previous or len(latest_by_surface) < _MAX_SURFACES:
            latest_by_surface[served.surface] = served
        if (
            previous
            and previous.user_id != served.user_id
            and served.time - previous.time <= MAX_PAIR_INTERVAL_SECONDS
        ):
            length = min(len(previous.article_ids), len(served.article_ids), COMPARED_ARTICLE_COUNT)
            different_ids = set(served.article_ids[:length]) - set(previous.article_ids[:length])
            pair_counts[round(COMPARED_ARTICLE_COUNT * len(different_ids) / length)] += 1
    return FeedDifference(pair_counts)
