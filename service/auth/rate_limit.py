"""Fixed-window rate limiting, per serving process."""

import time
from collections import Counter

from werkzeug.exceptions import TooManyRequests


class RateLimiter:
    """Allows each client `limit` requests in each window of the monotonic clock."""

    def __init__(self, limit: int, window_seconds: int = 1) -> None:
        self._limit, self._window_seconds = limit, window_seconds
        self._window, self._counts = 0, Counter[str]()

    def is_exhausted(self, client_id: str) -> bool:
        """Return whether the next request of `client_id` would exceed the limit."""
        return self._get_counts()[client_id] >= self._limit

    def try_acquire(self, client_id: str = "") -> bool:
        """Count one request of `client_id`, and return whether it is within the limit."""
        counts = self._get_counts()  # Another thread may replace the attribute.
        counts[client_id] += 1
        return counts[client_id] <= self._limit

    def enforce_limit(self, client_id: str, setting_name: str) -> None:
        """Count one request. Over the limit, raise a 429 error that names `setting_name`."""
        if not self.try_acquire(client_id):
            raise TooManyRequests(
                f"Over {self._limit} requests in a second; retry later, or raise {setting_name}",
                retry_after=1,
            )

    def _get_counts(self) -> Counter[str]:
        if (window := int(time.monotonic()) // self._window_seconds) != self._window:
            self._window, self._counts = window, Counter()
        return self._counts
