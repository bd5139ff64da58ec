"""Reports that scan the event log. They run in the background, throttled in favour of feeds."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct

from indexer.repositories.experiments import build_experiment_report
from indexer.repositories.report_cache import (
    EXPERIMENT_REPORTS,
    EXPOSURE_REPORTS,
    SURFACE_REPORTS,
    TRAFFIC_REPORTS,
    CachedReport,
)
from indexer.store import RecordCounts, Store
from indexer.store.collection import DocumentCollection
from newsstand.errors import NewsstandError
from newsstand.experiments.assignment import Experiment
from newsstand.experiments.exposure import ExposureCounter, ExposureReport
from newsstand.experiments.feed_difference import measure_feed_difference
from newsstand.experiments.report import ExperimentReport
from newsstand.experiments.surfaces import SurfaceReport, compute_surface_report
from newsstand.experiments.traffic import TrafficSummary, count_traffic
from newsstand.settings import Settings
from newsstand.timestamps import DAY, HOUR

T = TypeVar("T")

WAIT_TIMEOUT_SECONDS = 2.0
"""How long a request waits for a background job, which continues after the timeout."""

_TRAFFIC_WINDOW_HOURS = 24
_TTL_PER_COMPUTE_SECOND = 20
_EVENTS_PER_YIELD, _YIELD_SECONDS = 200, 0.0002

logger = logging.getLogger(__name__)


class ReportParameters(Struct, forbid_unknown_fields=True):
    """The parameters of an experiment report."""

    from_day: Annotated[int, Meta(ge=1, le=10_000, description="Exclude earlier days.")] = 1


class PeriodParameters(Struct, forbid_unknown_fields=True):
    """The parameters of the surface and exposure reports."""

    days: Annotated[int, Meta(ge=1, le=30, description="The period, which ends now.")] = 7


class ReportCache:
    """Caches the latest reports in the store, where all processes share them."""

    def __init__(self, store: Store, settings: Settings, on_error: Callable[[str], None]) -> None:
        self._store, self._settings, self._on_error = store, settings, on_error
        self._pending_futures: dict[tuple[str, str], Future[Any]] = {}
        self._lock = threading.Lock()

    def get_traffic_report(self) -> CachedReport[tuple[TrafficSummary, RecordCounts]] | None:
        """Return the last day's traffic and the record counts; None until first computed."""

        def compute_traffic() -> tuple[TrafficSummary, RecordCounts]:
            now = time.time()
            since = now - _TRAFFIC_WINDOW_HOURS * HOUR
            events = _throttle_events(self._store.events.scan(since, now))
            return count_traffic(events, since, _TRAFFIC_WINDOW_HOURS), self._store.count_records()

        return self._get_or_compute(TRAFFIC_REPORTS, "day", compute_traffic)

    def get_surface_report(self, day_count: int) -> CachedReport[SurfaceReport] | None:
        """Return the report of the last `day_count` days; None until first computed."""

        def compute_report() -> SurfaceReport:
            store, now = self._store, time.time()
            since = now - day_count * DAY
            events = _throttle_events(store.events.scan(since, now))
            sends = _throttle_events(store.sends.scan(since))
            return compute_surface_report(events, sends, store.events.get_by_user, since, now)

        return self._get_or_compute(SURFACE_REPORTS, str(day_count), compute_report)

    def get_exposure_report(self, day_count: int) -> CachedReport[ExposureReport] | None:
        """Return the report of the last `day_count` days; None until first computed."""

        def compute_report() -> ExposureReport:
            store, feed_settings, now = self._store, self._settings.feed, time.time()
            since, counter = now - day_count * DAY, ExposureCounter(store.articles.get_many)
            has_impressions = counter.add_events(_throttle_events(store.events.scan(since, now)))
            if not has_impressions:
                counter.add_lists(_throttle_events(store.served_lists.scan(since)))
            counter.add_lists(_throttle_events(store.sends.scan(since)))
            return counter.build_report(
                _throttle_events(store.articles.scan(since - feed_settings.max_servable_age)),
                feed_settings,
                since,
                now,
                "impressions" if has_impressions else "served",
                measure_feed_difference(_throttle_events(store.served_lists.scan(since))),
            )

        return self._get_or_compute(EXPOSURE_REPORTS, str(day_count), compute_report)

    def get_experiment_report(
        self, experiment: Experiment, from_day: int
    ) -> CachedReport[ExperimentReport] | None:
        """Return the report from day `from_day` on; None until first computed."""
        return self._get_or_compute(
            EXPERIMENT_REPORTS,
            f"{experiment.name} {from_day} {'ended' if experiment.stopped_at else 'running'}",
            lambda: build_experiment_report(
                self._store, self._settings, experiment, from_day, _throttle_events
            ),
        )

    def _get_or_compute(
        self,
        collection: DocumentCollection[CachedReport[T]],
        report_id: str,
        compute: Callable[[], T],
    ) -> CachedReport[T] | None:
        cached = collection.get(self._store, report_id)
        if (
            cached
            and abs(time.time() - cached.created_at)
            < _TTL_PER_COMPUTE_SECOND * cached.duration_seconds
        ):
            return cached

        def refresh_report() -> CachedReport[T]:
            start_time = time.time()
            report = CachedReport(compute(), start_time, time.time() - start_time)
            collection.put(self._store, report_id, report)
            return report

        with self._lock:
            self._pending_futures = {
                key: future for key, future in self._pending_futures.items() if not future.done()
            }
            future = self._pending_futures.get((collection.kind, report_id)) or run_in_background(
                refresh_report, lambda _: self._on_error("report")
            )
            self._pending_futures[collection.kind, report_id] = future
        timeout_seconds = (
            0 if cached and cached.duration_seconds > WAIT_TIMEOUT_SECONDS else WAIT_TIMEOUT_SECONDS
        )
        return future.result() if wait([future], timeout_seconds).done else cached


def run_in_background(
    function: Callable[[], T], on_error: Callable[[Exception], None]
) -> Future[T]:
    """Return a future for `function`. An exception is logged, and `on_error` is called.

    The thread is a daemon: unlike an executor's, it does not delay the server's shutdown.
    """
    future: Future[T] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            on_error(error)
            logger.warning("%s", error, exc_info=not isinstance(error, NewsstandError))
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    return future


def _throttle_events(events: Iterable[T]) -> Iterator[T]:
    """Yield `events`, releasing the GIL often so that feed requests do not wait for it."""
    for index, event in enumerate(events):
        if not index % _EVENTS_PER_YIELD:
            time.sleep(_YIELD_SECONDS)
        yield event
