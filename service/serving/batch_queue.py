"""A queue whose items are processed in batches by a background thread, off the request path."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from indexer.repositories.job_state import describe_error
from service.metrics.collector import Metrics
from service.serving.periodic_flusher import PeriodicFlusher

T = TypeVar("T")

_CAPACITY = 50_000

logger = logging.getLogger(__name__)


class BatchQueue(PeriodicFlusher, Generic[T]):
    """Lossy: a batch that fails is dropped, as is the oldest item when the queue is full.

    Each flush that lost items is counted in `newsstand_errors_total`, under `stage`.
    """

    def __init__(
        self,
        stage: str,
        handler: Callable[[list[T]], None],
        interval_seconds: float,
        metrics: Metrics,
    ) -> None:
        super().__init__(interval_seconds)
        self._stage, self._handler, self._metrics = stage, handler, metrics
        self._pending: deque[T] = deque(maxlen=_CAPACITY)
        self._flush_lock = threading.Lock()
        self._is_failing = False
        self.add, self.extend = self._pending.append, self._pending.extend

    def flush(self) -> None:
        """Pass the pending items to the handler. Of consecutive failures, the first is logged."""
        with self._flush_lock:
            if batch := [self._pending.popleft() for _ in range(len(self._pending))]:
                cause = "the queue was full" if len(batch) >= _CAPACITY else ""
                try:
                    self._handler(batch)
                except Exception as error:
                    cause = describe_error(error)
                    if not self._is_failing:
                        logger.warning("Dropping batches while %s fails: %s", self._stage, error)
                else:
                    if cause and not self._is_failing:
                        logger.warning("Dropping the oldest items of %s: %s", self._stage, cause)
                if cause:
                    self._metrics.record_error(self._stage, cause)
                self._is_failing = bool(cause)
