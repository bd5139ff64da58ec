"""Prometheus metrics, summed over the serving processes of one server."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from time import time
from typing import NamedTuple

import numpy as np
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from indexer.repositories.event_matching import EventMatcher
from indexer.repositories.job_state import DEAD_LETTERS, JOB_ERROR_COUNTS, get_processing_lag
from indexer.repositories.model_registry import GENERATION_RECORDS
from newsstand.errors import StoreUnavailableError
from service.cache.serving_cache import ServingCache
from service.metrics.shared_histograms import BUCKET_BOUNDS, Histogram, Labels, SharedHistograms

_BUCKET_LABELS = [*map(floatToGoString, (*BUCKET_BOUNDS, np.inf))]
_FEED_SUCCESS_LABELS = ("/v1/feed", "200")
# Old and new workers overlap during a reload, and gunicorn can be signalled to add more.
_SLOTS_PER_WORKER = 4


class RequestStats(NamedTuple):
    """Request totals since the server started."""

    request_count: int
    error_count: int
    """Responses with status 500 or above."""
    feed_count: int
    fallback_fraction: float
    feed_seconds: dict[float, float]
    """The quantiles 0.5, 0.95 and 0.99, estimated from buckets. Empty before the first feed."""


class Metrics:
    """Records metrics in shared memory, and exposes them as a Prometheus collector."""

    def __init__(
        self, cache: ServingCache, worker_count: int, on_error: Callable[[str, str], None]
    ) -> None:
        self._on_error, self._matcher = on_error, EventMatcher(cache.store)
        self._cache, slot_count = cache, _SLOTS_PER_WORKER * worker_count
        self._requests, self._stages, self._feeds, self._errors = (
            SharedHistograms(slot_count) for _ in range(4)
        )

    def bind_worker(self, worker_index: int) -> None:
        """Select this process's slot, after the fork. No other live worker may use it."""
        for histograms in self._requests, self._stages, self._feeds, self._errors:
            histograms.bind_worker(worker_index)

    def record_request(self, method: str, route: str, status: int, seconds: float) -> None:
        """Record the duration of one request."""
        self._requests.observe((method, route, str(status)), seconds)

    def record_feed(self, strategy: str, stage_seconds: Mapping[str, float]) -> None:
        """Count one feed, and record the duration of each of its stages."""
        self._feeds.observe((strategy,), sum(stage_seconds.values()))
        for stage, elapsed_seconds in stage_seconds.items():
            self._stages.observe((stage,), elapsed_seconds)

    def record_error(self, stage: str, cause: str = "see the server's log") -> None:
        """Count an error that a fallback or a background loop suppressed, and call `on_error`."""
        self._on_error(stage, cause)
        self._errors.observe((stage,), 0)

    def get_request_stats(self) -> RequestStats:
        """Return the totals of all workers, without accessing the store."""
        requests, feeds = self._requests.sum_workers(), self._feeds.sum_workers()
        feed_count = sum(histogram.total for histogram in feeds.values())
        fallbacks = feeds.get(("fallback",))
        return RequestStats(
            sum(histogram.total for histogram in requests.values()),
            sum(
                histogram.total
                for (*_, status), histogram in requests.items()
                if int(status) >= 500
            ),
            feed_count,
            fallbacks.total / (feed_count or 1) if fallbacks else 0.0,
            _estimate_quantiles(
                [
                    histogram
                    for labels, histogram in requests.items()
                    if labels[1:] == _FEED_SUCCESS_LABELS
                ]
            ),
        )

    def collect(self) -> Iterator[Metric]:
        """Yield every metric family."""
        requests, stages = self._requests.sum_workers(), self._stages.sum_workers()
        yield _build_histogram_family(
            "request_seconds", "Request duration.", ("method", "route", "status"), requests
        )
        yield _build_histogram_family(
            "feed_stage_seconds", "Duration of each feed stage.", ("stage",), stages
        )
        for name, description, label, histograms in (
            ("feeds", "Feeds served.", "strategy", self._feeds),
            (
                "errors",
                "Exceptions caught by a fallback or in a background thread.",
                "stage",
                self._errors,
            ),
        ):
            counter = CounterMetricFamily(f"newsstand_{name}", description, labels=[label])
            for labels, histogram in histograms.sum_workers().items():
                counter.add_metric(labels, histogram.total)
            yield counter
        for name, description, value in (
            (
                "fallback_share",
                "Fraction of feeds that were fallbacks, since the server started.",
                self.get_request_stats().fallback_fraction,
            ),
            *self._iter_health_gauges(),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"newsstand_{name}", description, value)
        if self._cache.store_is_up:
            with suppress(StoreUnavailableError):
                counter = CounterMetricFamily(
                    "newsstand_job_errors", "Errors logged by background jobs.", labels=["job"]
                )
                for job, count in JOB_ERROR_COUNTS.get_many(self._cache.store).items():
                    counter.add_metric([job], count)
                yield counter

    def _iter_health_gauges(self) -> Iterator[tuple[str, str, float | None]]:
        cache, store, generation_id = (
            self._cache,
            self._cache.store,
            self._cache.snapshot.generation.id,
        )
        yield "store_up", "Whether the store responds.", cache.store_is_up
        yield "live_articles", "Articles in the candidate pool.", len(cache.snapshot.pool)
        if not cache.store_is_up:
            return
        with suppress(StoreUnavailableError):
            yield (
                "processing_lag_seconds",
                "Upper bound on the age of unprocessed articles and events.",
                get_processing_lag(store, generation_id),
            )
            record = GENERATION_RECORDS.get(store, generation_id)
            yield (
                "model_age_seconds",
                "Time since the serving generation was trained.",
                time() - record.created_at if record else None,
            )
            yield (
                "gate_refusals",
                "Generations rejected since the last activation.",
                cache.model_registry.get_pointer().rejection_count,
            )
            yield (
                "unmatched_event_share",
                "Fraction of the latest events that match no article.",
                self._matcher.get_unmatched_share(),
            )
            yield (
                "set_aside_records",
                "Dead letters: records that made a task fail.",
                len(DEAD_LETTERS.get_many(store)),
            )


def _build_histogram_family(
    name: str, description: str, label_names: Labels, histograms: Mapping[Labels, Histogram]
) -> Metric:
    family = HistogramMetricFamily(f"newsstand_{name}", description, labels=label_names)
    for labels, (cumulative_counts, seconds) in histograms.items():
        family.add_metric(
            labels, list(zip(_BUCKET_LABELS, cumulative_counts.tolist(), strict=True)), seconds
        )
    return family


def _estimate_quantiles(histograms: list[Histogram]) -> dict[float, float]:
    if not histograms:
        return {}
    *cumulative_counts, total = np.sum(
        [histogram.cumulative_counts for histogram in histograms], axis=0
    )
    return {
        quantile: float(np.interp(quantile * total, (0, *cumulative_counts), (0, *BUCKET_BOUNDS)))
        for quantile in (0.5, 0.95, 0.99)
    }
