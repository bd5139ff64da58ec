"""Rate limiting of counter writes."""

import math
import time


class WriteThrottle:
    """Pauses in proportion to the rows written, so that later changes to a row share a write.

    The cost of counter rows then depends on the number of active articles, not on the traffic.
    """

    def __init__(self, rows_per_second: float, max_pause_seconds: float) -> None:
        self._rows_per_second, self._max_pause_seconds = rows_per_second, max_pause_seconds
        self._resume_time = -math.inf

    def is_paused(self) -> bool:
        """Return whether the next write must wait."""
        return time.monotonic() < self._resume_time

    def record_write(self, row_count: int) -> None:
        """Start the pause for `row_count` rows."""
        pause_seconds = min(row_count / self._rows_per_second, self._max_pause_seconds)
        self._resume_time = time.monotonic() + pause_seconds
