"""Developments: they replace stale reports, and are offered to those who read the story."""

import numpy as np

from newsstand.catalogue import CandidatePool
from newsstand.data.requests import FeedRequest
from newsstand.numeric.arrays import IntArray
from newsstand.reranking.deduplication import Deduplicator
from newsstand.users.impression_history import get_impression_counts
from newsstand.users.profile import UserProfile

_POSITIONS_PER_UPDATE = 10
_FIRST_UPDATE_POSITION = 2
_MAX_UPDATE_IMPRESSIONS = 2


class DevelopmentFinder:
    """Finds the developments that one request may serve from `pool`."""

    def __init__(
        self,
        pool: CandidatePool,
        profile: UserProfile,
        request: FeedRequest,
        deduplicator: Deduplicator,
    ) -> None:
        self._pool, self._profile, self._request = pool, profile, request
        self._deduplicator = deduplicator

    def find_replacement(self, row: int) -> int | None:
        """Return the development to serve instead of `row`, unless the editors prefer `row`."""
        later_row = self._find_development(row)
        if later_row is None:
            return None
        boosts, keys = self._request.boosts, self._pool.catalogue.keys
        return later_row if boosts.get(keys[later_row], 1) >= boosts.get(keys[row], 1) else None

    def _find_development(self, row: int) -> int | None:
        """Return the newest development of `row` that the user has not read, if any."""
        catalogue, request = self._pool.catalogue, self._request
        if request.policy.is_reranked:
            for later_row in self._deduplicator.find_developments(row, self._pool):
                key = catalogue.keys[later_row]
                if (
                    catalogue.columns["usable_until"][later_row] > request.now
                    and key not in self._profile.read_times
                    and key not in request.blocked_keys
                    and key not in request.context_keys
                    and request.boosts.get(key, 1) >= 1
                ):
                    return later_row
        return None

    def find_updates(self) -> list[int]:
        """Return the developments of recent reads that get a position on this page."""
        catalogue, request = self._pool.catalogue, self._request
        read_rows = catalogue.get_recent_rows(reversed(self._profile.recent_reads), request.now)
        developments = dict.fromkeys(map(self._find_development, read_rows))
        rows = self._deduplicator.filter_updates([row for row in developments if row is not None])
        if not rows:
            return []
        counts, _ = get_impression_counts(
            self._profile.impression_history, catalogue.columns["key"][rows], float(request.now)
        )
        unseen_rows = [
            row for row, count in zip(rows, counts, strict=True) if count < _MAX_UPDATE_IMPRESSIONS
        ]
        return unseen_rows[: -(-request.limit // _POSITIONS_PER_UPDATE)]


def promote_updates(order: IntArray, rows: IntArray, update_rows: list[int]) -> IntArray:
    """Return `order`, an ordering of `rows`, with `update_rows` right after the leading rows."""
    leading, remaining = order[:_FIRST_UPDATE_POSITION], order[_FIRST_UPDATE_POSITION:]
    is_update = np.array([row in update_rows for row in rows[remaining].tolist()], bool)
    return np.concatenate([leading, remaining[is_update], remaining[~is_update]])
