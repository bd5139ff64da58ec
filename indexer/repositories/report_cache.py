"""Stored results of log scans, shared by every serving process."""

from typing import Generic, TypeVar

from msgspec import Struct, field

from indexer.store import RecordCounts
from indexer.store.collection import DocumentCollection
from newsstand.experiments.exposure import ExposureReport
from newsstand.experiments.report import ExperimentReport
from newsstand.experiments.surfaces import SurfaceReport
from newsstand.experiments.traffic import TrafficSummary

T = TypeVar("T")


class CachedReport(Struct, Generic[T]):
    """A report with its creation time and the duration of its computation."""

    value: T
    created_at: float = field(name="made_at")
    duration_seconds: float = field(name="seconds")


TRAFFIC_REPORTS = DocumentCollection(
    "traffic_digest", CachedReport[tuple[TrafficSummary, RecordCounts]]
)


EXPERIMENT_REPORTS = DocumentCollection("report_digest", CachedReport[ExperimentReport])
EXPOSURE_REPORTS = DocumentCollection("exposure_report", CachedReport[ExposureReport])
SURFACE_REPORTS = DocumentCollection("surface_report", CachedReport[SurfaceReport])
